"""Codex: its screen, its submit key, its launch, and the settings that get in postman's way."""

from __future__ import annotations

import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import count, pairwise, takewhile
from pathlib import Path
from typing import Any

from postman.runtimes import failures
from postman.runtimes.base import (
    ASIDE,
    NO_COMPOSER,
    PERMISSION_SECONDS,
    SHELL_MODE,
    ConfigProblem,
    Environ,
    Launch,
    LaunchOptions,
    Reading,
    Runtime,
    Screen,
    at_composer,
    home_of,
    squeezed,
)
from postman.runtimes.failures import ANSWERED, Failure
from postman.runtimes.hook_formats import CLIS
from postman.runtimes.transcripts import Counter, Entry, ModelCall, field, numbers, time_of
from postman.text import columns

RULE = "─+"
PROMPTS = ("›", "»")
STARS = re.compile(r"(\x1b\[38;2;[\d;]+m(?:\x1b\[[\d;]*m)*)([⠁⠂⠄⠈⠐⠠⡀⢀]+)")
TIMER = r"\((\d+[hm] )*\d+[hms]"
DIALOG_KEYS = r"(?i)enter(to)?(confirm|continue|submit|select)"  # with the white space taken out
# It holds its dialog back while this hook runs, and shows these words instead.
WAITS_FOR_A_PERSON = f',timeout={PERMISSION_SECONDS},statusMessage="Permission: answer in postman top"'
THREAD = r"(?!Main\b|Plan\b)[A-Z][\w ]*(\[[\w-]+\])?"  # the label of one that is not the main thread
# One word, as a subagent's name is. The words for the run state are not meant.
NICKNAME = (
    r"(?!(Main|Plan|Ready|Working|Thinking|Waiting|Starting)\b)"
    r"[A-Z][a-z][A-Za-z]*( the \d+\w\w)?( \[[\w-]+\])?"
)
MAYBE_ASIDE = Reading(
    "not-ready", why="its status line may end in a subagent's name; with colours on, postman could tell"
)

SYSTEM_CONFIG = Path("/etc/codex/config.toml")
LAUNCH_SETTINGS = {
    "tui.terminal_title": "[]",
    # Menus that wait for a person. The first opens in every pane of the account, at 90% of a quota.
    "notice.hide_rate_limit_model_nudge": "true",
    "check_for_update_on_startup": "false",
}
IDENTITY = ("POSTMAN_CONFIG", "POSTMAN_HOME", "POSTMAN_TEAM", "POSTMAN_NODE", "POSTMAN_AGENT")

Config = dict[str, Any]
# Of `codex_error_info`. `usage_limit_exceeded` is not here, as it also stands for an empty account.
CAUSES = {"context_window_exceeded": "context_full", "unauthorized": "login"}


def read(screen: Screen) -> Reading:
    # With some models, stars twinkle in the blank cells of the composer.
    screen = replace(screen, capture=STARS.sub(lambda stars: stars[1] + " " * len(stars[2]), screen.capture))
    # On a terminal that tells its background colour, the composer is shaded and has no rules.
    box = screen.box(2, RULE)
    if not screen.cursor_shown or not box or not screen.row(box.start).startswith((*PROMPTS, "!")):
        return Reading("dialog") if _asks(screen) else NO_COMPOSER
    if screen.row(box.start).startswith("!"):
        return SHELL_MODE
    # A composer is drawn before the trust dialog too, with nothing under it but the key for help.
    if re.fullmatch(r"  \?( \S+){0,2}", "\n".join(screen.filled(box.stop + 1))):
        return Reading("not-ready", why="it has not finished starting")
    if _shows_other_thread(screen, box):
        return ASIDE
    if _may_show_subagent(screen, box):
        return MAYBE_ASIDE
    hint = {cell.dim for cell in screen.ink(box.start, 2)} == {True}
    working = _working(screen, box.start - 1)
    return at_composer(
        None if hint and len(box) == 1 and screen.cursor_x == 2 else screen.text(box, 2),
        working=working,
        failure="" if working else _failure(screen.paragraph(box.start - 1)),
    )


def _shows_other_thread(screen: Screen, box: range) -> bool:
    """Whether a side chat or a subagent has the composer.

    A side chat has its own hint, and a tab. The footer labels either: last and uncoloured in a coloured
    status line, or before the context gauge when there is no status line.
    """
    hinted = screen.cursor_x == 2 and screen.row(box.start)[2:].startswith("Ask a foll")
    tabbed = re.search(r"×.* \+ +›$", screen.row(0)) and any(cell.inverse for cell in screen.ink(0))
    footer = [y for y in range(box.stop + 1, len(screen.rows)) if screen.row(y)]
    status = [cell for y in footer[:-1] for cell in screen.cells(y)]
    coloured = [index for index, cell in enumerate(status) if cell.colour and not cell.char.isspace()]
    label = "".join(cell.char for cell in status[coloured[-1] + 1 :]) if coloured else ""
    gauge = rf"  {THREAD} · \d+% context left|Side (\d+/\d+ )?from main"
    named = re.fullmatch(f" *· +{THREAD}", label) or (footer and re.search(gauge, screen.row(footer[-1])))
    return bool(hinted or tabbed or named)


def _may_show_subagent(screen: Screen, box: range) -> bool:
    """Whether a status line with no colours ends in what may be a subagent's name, or a one-word title."""
    footer = [y for y in range(box.stop + 1, len(screen.rows)) if screen.row(y)]
    if any(cell.colour for y in footer[:-1] for cell in screen.ink(y)):
        return False
    return bool(re.search(f"· +{NICKNAME}$", " ".join(screen.row(y).strip() for y in footer[:-1])))


def _asks(screen: Screen) -> bool:
    """Whether a list has a highlighted choice, or the screen ends in a dialog's keys."""
    choices = [y for y, row in enumerate(screen.rows) if re.match(r" *› \d+\. ", row)]
    chosen = any(screen.ink(y)[0].inverse for y in choices)
    keys = screen.filled()[-2 - 60 // screen.width :]  # a line of up to 60 letters, however it is wrapped
    return chosen or bool(re.search(DIALOG_KEYS, squeezed(*keys)))


def _working(screen: Screen, stop: int) -> bool:
    """Whether the last row at the margin is the status row: it has a dim timer, or is cut off before that."""
    y = screen.outdented(stop)
    while y > 0 and _lists_queue(screen, y):
        y = screen.outdented(y)
    row, cells = screen.row(y), screen.cells(y)
    if not row or row.startswith((*PROMPTS, "■")) or (cells[0].dim and row[0] != "◦"):
        return False  # the transcript's bullets are dim
    timed = any(cells[timer.start()].dim for timer in re.finditer(TIMER, row))
    return timed or (row.endswith("…") and columns(row) >= screen.width - 1)


def _lists_queue(screen: Screen, y: int) -> bool:
    """Whether the entry at row `y` lists queued messages, which are drawn under the status row."""
    rows = takewhile(lambda below: screen.row(below).startswith(" "), count(y + 1))
    return any(screen.row(below).startswith("  ↳") and screen.ink(below)[0].dim for below in rows)


def _failure(last: list[str]) -> str:
    """Return the last entry if it is an error. Its square also marks an interruption by a person."""
    failed = last[0].startswith("■") and "interrupted" not in squeezed(*last)
    return " ".join(last)[1:].strip() if failed else ""


def outcome(entry: Entry, at: float) -> Failure | None:
    """Return what a transcript's entry says of the model. No hook reports a failed turn."""
    payload = entry.get("payload")
    if field(payload, "type") == "task_complete" and (words := field(payload, "error", "message")):
        return failures.from_words(
            str(words), at, CAUSES.get(str(field(payload, "error", "codex_error_info")), "")
        )
    spoke = field(payload, "type") == "reasoning" or field(payload, "role") == "assistant"
    return ANSWERED if entry.get("type") == "response_item" and spoke else None


def model_call(entry: Entry, memo: Entry) -> ModelCall | None:
    """Return the call that an entry records.

    The running total names the call, as a failed turn repeats the last count and a fork copies them all.
    """
    payload = entry.get("payload")
    kind, info = field(payload, "type"), field(payload, "info")
    if entry.get("type") == "session_meta":
        memo["origin"] = str(field(payload, "forked_from_id") or field(payload, "id"))[:100]
    elif kind in ("function_call", "custom_tool_call"):  # the count may come only once the tool has run
        memo.setdefault("called_at", time_of(entry))
    if kind != "token_count" or info is None:
        return None
    keys = ("input_tokens", "output_tokens")
    last = numbers(field(info, "last_token_usage"), *keys, optional=["cached_input_tokens"])
    if last and not any(last):  # only an estimate of the context's size
        return None
    running = [field(info, "total_token_usage", key) for key in keys]
    at = memo.pop("called_at", None) or time_of(entry)
    if not last or None in running:
        return ModelCall(f"{memo.get('origin')} {at}", at, None)
    given, output, read = last
    return ModelCall(f"{memo.get('origin')} {running}", at, (max(0, given - read), output, read, 0))


def submit_keys(environ: Environ) -> list[str]:
    """Return the keys that queue, then those that submit, which would abandon a request in flight."""
    keymap = _table(_table(_merged(_layers(environ)), "tui"), "keymap")
    bound = {"queue": "tab", "submit": "enter"} | _table(keymap, "global") | _table(keymap, "composer")
    each = [bound["queue"], bound["submit"]]
    return [key for keys in each for key in ([keys] if isinstance(keys, str) else keys)]


def launch(options: LaunchOptions) -> Launch:
    """Launch it with -c, which overrides every file, so what the person has set is carried along."""
    layers = _layers(options.environ, options.args, options.cwd)
    own = _merged(layers)
    settings = _shell_settings(own, options.environ) | _sandbox_settings(layers, options.writable)
    instructions = f"{own.get('developer_instructions', '')}\n\n{options.briefing}".lstrip()
    settings["developer_instructions"] = _toml(instructions)
    for event in CLIS["codex"].events:
        command = _toml(options.hook(event, "codex"))
        more = WAITS_FOR_A_PERSON if event == "PermissionRequest" else ""
        settings[f"hooks.{event}"] = f'[{{hooks=[{{type="command",command={command}{more}}}]}}]'
    if options.allowed_mcp is not None:
        servers = set(_table(own, "mcp_servers"))
        settings |= {
            f"mcp_servers.{name}.enabled": "false" for name in sorted(servers - {*options.allowed_mcp})
        }
    # The last -c for a key wins: the node's own `args` beat our defaults, but not what already holds them.
    end = options.args.index("--") if "--" in options.args else len(options.args)
    words = [*_flags(LAUNCH_SETTINGS), *options.args[:end], *_flags(settings), *options.args[end:]]
    # The shared background server would give every pane the first one's identity.
    return Launch(["codex", *(["resume", options.resume] if options.resume else []), "--no-daemon", *words])


def _shell_settings(own: Config, environ: Environ) -> dict[str, str]:
    """Return the settings by which its commands find postman, and know whose they are."""
    path = environ.get("PATH", os.defpath)
    own_path = _table(_table(own, "shell_environment_policy"), "set").get("PATH")
    if own_path and (postman := shutil.which("postman", path=path)):
        path = f"{own_path}{os.pathsep}{os.path.dirname(postman)}"
    variables = {name: value for name, value in environ.items() if name in IDENTITY} | {"PATH": path}
    settings = {f"shell_environment_policy.set.{name}": _toml(value) for name, value in variables.items()}
    # A login shell's profile may reset PATH. Only the shell's snapshot would put ours back, and of several
    # Codex that start together, only the last keeps its snapshot.
    return settings | {"allow_login_shell": "false"}


def _sandbox_settings(layers: Sequence[Config], writable: Sequence[str]) -> dict[str, str]:
    """Return the settings that add these folders to its sandbox. The first of them is the store's.

    --add-dir would do, but it is fatal together with a read-only sandbox.
    """
    roots = _table(_merged(layers), "sandbox_workspace_write").get("writable_roots", [])
    settings = {"sandbox_workspace_write.writable_roots": _toml([*roots, *writable])}
    key, profile = _sandbox(layers)
    if key == "default_permissions" and profile not in (":read-only", ":danger-full-access"):
        if profile.startswith(":"):  # one that is built in can only be extended
            settings |= {"permissions.postman.extends": _toml(profile), key: '"postman"'}
            profile = "postman"
        more = ",".join(f"{_toml(folder)}=true" for folder in writable[1:])
        # Tables, unlike lists, are merged with the person's own.
        settings[f"permissions.{profile}.filesystem"] = f'{{{_toml(writable[0])}="write"}}'
        settings[f"permissions.{profile}.workspace_roots"] = f"{{{more}}}"
    return settings


def _sandbox(layers: Sequence[Config]) -> tuple[str, str]:
    """Return which of its two kinds of sandbox setting is in force, and its value."""
    keys = ("default_permissions", "sandbox_mode")
    return next(
        ((key, str(layer[key])) for layer in reversed(layers) for key in keys if key in layer), ("", "")
    )


def _flags(settings: dict[str, str]) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]


def queue(conversation: str, nudge: str) -> list[str]:
    """Return the command that queues a nudge. The id comes from the store, so only a UUID will do."""
    known = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", conversation)
    return ["codex", "queue", "--thread", conversation, "--message", nudge] if known else []


def config_problems(environ: Environ, args: Sequence[str]) -> Iterator[ConfigProblem]:
    layers = _layers(environ, args)
    own = _merged(layers)
    if _sandbox(layers)[1].lstrip(":") == "read-only":
        fix = "set args: [--sandbox, workspace-write]; a pre_tool_call hook can still forbid edits"
        yield ConfigProblem(
            "sandbox", "in Codex's read-only sandbox, mail can be neither popped nor sent", fix
        )
    if _table(own, "features").get("hooks") is False:
        yield ConfigProblem("hooks", "Codex's hooks are turned off", "codex features enable hooks")


def _layers(environ: Environ, args: Sequence[str] = (), cwd: Path | None = None) -> list[Config]:
    """Return its settings from each source, weakest first: system, user, profile, project, flags."""
    folder = Path(environ.get("CODEX_HOME") or home_of(environ) / ".codex")
    profiles = [folder / f"{name}.config.toml" for name in _values(args, "-p", "--profile")]
    files = [_read(file) for file in (SYSTEM_CONFIG, folder / "config.toml", *profiles)]
    flags = [_override(each) for each in _values(args, "-c", "--config")]
    flags += [{"features": {name: False}} for name in _values(args, "--disable")]
    flags += [{"sandbox_mode": mode} for mode in _values(args, "-s", "--sandbox")]
    projects = _trusted_folders(_merged([*files, *flags]), cwd) if cwd else []
    return [
        *files,
        *(_read(each / ".codex/config.toml") for each in projects if each / ".codex" != folder),
        *flags,
    ]


def _trusted_folders(own: Config, cwd: Path) -> list[Path]:
    """Return the folders from the project's root down to `cwd` whose settings Codex trusts."""
    chain, markers = [cwd, *cwd.parents], own.get("project_root_markers", [".git"])
    root = next((each for each in chain if any((each / name).exists() for name in markers)), cwd)
    main = root
    with suppress(OSError, ValueError, IndexError):  # a worktree is trusted if its repository is
        main = (root / (root / ".git").read_text().removeprefix("gitdir:").strip()).resolve().parents[2]

    def is_trusted(folder: Path) -> bool:
        levels = (
            _table(_table(own, "projects"), str(each)).get("trust_level") for each in (folder, root, main)
        )
        return next(filter(None, levels), "") == "trusted"

    return list(filter(is_trusted, chain[chain.index(root) :: -1]))


def _read(file: Path) -> Config:
    try:
        config = tomllib.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}  # Codex will say what is wrong with it
    sandbox = _table(config, "sandbox_workspace_write")
    if isinstance(roots := sandbox.get("writable_roots"), list):  # a relative one starts from its own file
        sandbox["writable_roots"] = [
            root if root.startswith("~") else os.path.normpath(file.parent / root) for root in map(str, roots)
        ]
    return config


def _values(args: Sequence[str], *flags: str) -> Iterator[str]:
    """Yield each value that the command line gives one of these flags."""
    joined = "|".join(f"{flag}=" if flag.startswith("--") else f"{flag}=?" for flag in flags)
    for before, word in pairwise(["", *takewhile(lambda word: word != "--", args)]):
        if before in flags:
            yield word
        elif word not in flags and (flag := re.match(joined, word)):
            yield word[flag.end() :]


def _override(setting: str) -> Config:
    """Return what `-c KEY=VALUE` sets. A value that is not TOML is a string."""
    key, _, value = setting.partition("=")
    for text in (value, _toml(value)):
        with suppress(ValueError):
            return tomllib.loads(f"{key}={text}")
    return {}


def _merged(layers: Sequence[Config]) -> Config:
    """Return the settings in force: tables are merged, and any other value is replaced."""

    def over(low: Config, high: Config) -> Config:
        tables = {key: over(_table(low, key), each) for key, each in high.items() if isinstance(each, dict)}
        return low | high | tables

    return reduce(over, layers, {})


def _table(config: Config, key: str) -> Config:
    return table if isinstance(table := config.get(key), dict) else {}


def _toml(value: str | list[str]) -> str:
    """Return the value as TOML: JSON, but with neither surrogate pairs nor a bare DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


RUNTIME = Runtime(
    "codex",
    "@openai/codex",
    read,
    launch,
    config_problems,
    submit_keys,
    harmless_key="\t",
    queue=queue,
    outcome=outcome,
    counter=Counter(model_call, [b'"token_count"', b'"session_meta"', b'_call"']),
    tested="0.177.3",
)
