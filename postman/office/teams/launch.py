"""How a member is started: its command, environment and folder, from trusted values only."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from postman.chart.model import Profile
from postman.errors import BadInput, MachineFault, Refused
from postman.office import briefing
from postman.office.office import Office
from postman.office.teams import worktrees
from postman.runtimes import NAMES
from postman.runtimes.known import RUNTIMES
from postman.runtimes.runtime import Launch, Runtime, Wishes
from postman.store import knock, members, sessions
from postman.store.address import Address
from postman.store.folder import StateFolder
from postman.text import nearest, one_line

POSTMAN = (sys.executable, "-P", "-m", "postman")
LONGEST_BRIEFING = 30_000  # characters; Codex takes it as one argument


class Prepared(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]  # on top of the caller's own
    cwd: str


def agent_of(office: Office, member: Address, default: str = "") -> Runtime | None:
    """The profile's CLI, else `default`, else the one that it last ran. None for a `command`, or a shell."""
    profile = _profile(office, member)
    last = sessions.get(office.store, member).agent
    name = profile.agent or default.lower() or (last if last in RUNTIMES else "")
    if profile.command or not name:
        return None
    if name not in RUNTIMES:
        hint = f"did you mean {near}? " if (near := nearest(name, NAMES)) else ""
        raise BadInput(
            "unknown_agent", f"no agent CLI is called {one_line(name, 40)}; {hint}use {', '.join(NAMES)}"
        )
    return RUNTIMES[name]


def require(runtime: Runtime) -> None:
    if not shutil.which(runtime.name):
        raise MachineFault(
            "no_agent", f"{runtime.name} is not on PATH; run: npm install -g {runtime.package}"
        )


def prepare(office: Office, member: Address, agent: str = "", fresh: bool = False) -> Prepared:
    """Make what the member needs, and say what to run. `worktree_setup` runs here, so this may take long."""
    profile, runtime = _profile(office, member), agent_of(office, member, agent)
    if runtime:
        require(runtime)
    folder = Path(office.place.private, "launch", member.team, member.label(member.team))
    folder.mkdir(0o700, parents=True, exist_ok=True)
    env = {
        "POSTMAN_CONFIG": office.place.chart,
        "POSTMAN_HOME": office.place.home,
        "POSTMAN_TEAM": member.team,
        "POSTMAN_NODE": member.label(member.team),
        "PATH": _path_with_postman(Path(office.place.private, "bin")),
    }
    cwd, writable = _workplace(office, member, profile, folder, env)
    briefing.forget(office.store, member)
    knock.dismiss(office.store.folder, member)
    if not runtime:
        if not profile.command:  # a person's shell goes by its pane, so that `postman bind` can change it
            env = {"PATH": env["PATH"]}
        return Prepared(_plain(profile), env, str(cwd))
    wishes = Wishes(
        folder=folder,
        environ=os.environ | env,
        postman=POSTMAN,
        briefing=_shortened(briefing.standing(office, member)),
        writable=writable,
        args=profile.args,
        resume=_conversation(office, member, runtime, cwd, fresh),
        allowed_mcp=profile.allowed_mcp,
        turn_hooks=[hook.event for hook in (*office.trusted.settings.hooks, *profile.hooks)],
    )
    launch = runtime.launch(wishes)
    _write(launch)
    return Prepared(launch.argv, {**env, **launch.env, "POSTMAN_AGENT": runtime.name}, str(cwd))


def _profile(office: Office, member: Address) -> Profile:
    if node := office.trusted.node(member.team, member.node):
        return node.profile
    raise Refused(
        "unknown_node", f"{one_line(member.node, 70)} is not in the chart; see `postman agent list`"
    )


def _workplace(
    office: Office, member: Address, profile: Profile, folder: Path, env: Mapping[str, str]
) -> tuple[Path, list[str]]:
    """Where the member starts, and what its sandbox must let it write."""
    place, store = office.place, office.store
    # A user-level chart belongs to no project, so its agents work where `up` was run.
    project = Path.cwd() if place.user_level else Path(place.project)
    cwd = Path(os.path.normpath(place.resolve(profile.base_dir))) if profile.base_dir else project
    if not cwd.is_dir():
        raise BadInput(
            "no_base_dir", f"{member.node}'s base_dir, {cwd}, is not a folder; make it or mend the chart"
        )
    tree = worktrees.ensure(store.folder, cwd, member) if profile.worktree else None
    members.update(store, member, worktree=str(tree.path) if tree else "", branch=tree.branch if tree else "")
    if not tree:
        return cwd, [place.home]
    worktrees.set_up(tree, profile.worktree_setup, folder / "worktree-is-set-up", os.environ | {**env})
    return tree.project, [place.home, *tree.writable]


def _conversation(office: Office, member: Address, runtime: Runtime, cwd: Path, fresh: bool) -> str:
    """The id to resume, if the CLI can. It comes from the store, so it is checked for being only an id."""
    last = sessions.get(office.store, member)
    resumable = (
        not fresh
        and (last.agent, last.cwd) == (runtime.name, str(cwd))
        and re.fullmatch(r"\w[\w-]{7,63}", last.id, re.ASCII)
        and (not last.transcript or os.path.exists(last.transcript))
    )
    kept = last._replace(asking="", pushes="{}") if resumable else sessions.Session(runtime.name, str(cwd))
    kept = kept._replace(loading=kept.id if runtime.resumes_late else "")
    sessions.update(office.store, member, **kept._asdict())
    return kept.id


def _plain(profile: Profile) -> list[str]:
    if not profile.command:
        return [os.environ.get("SHELL") or "/bin/sh"]
    # Without `exec`, tmux would name the shell as the pane's command, and an agent CLI would go unrecognised.
    simple = not re.search(r"[;&|()\n]|^\s*(\w+=|exec\b)", re.sub(r"'[^']*'|\"[^\"]*\"", "", profile.command))
    line = " ".join([profile.command, *map(shlex.quote, profile.args)])
    return ["/bin/sh", "-c", f"exec {line}" if simple else line]


def _path_with_postman(spare: Path) -> str:
    """Agents call plain `postman`, which must be this one even if it was run from an inactive venv."""
    path, found = os.environ.get("PATH", os.defpath), shutil.which("postman")
    if found and Path(found).resolve().parent in (Path(sys.executable).parent.resolve(), spare.resolve()):
        return path
    spare.mkdir(exist_ok=True)
    aside = spare / f".{os.getpid()}"
    aside.write_text(f'#!/bin/sh\nexec {shlex.join(POSTMAN)} "$@"\n')
    aside.chmod(0o700)
    aside.replace(spare / "postman")
    return f"{spare}{os.pathsep}{path}"


def _shortened(text: str) -> str:
    rest = "\n\n`postman whoami` prints the rest." if text[LONGEST_BRIEFING:] else ""
    return text[:LONGEST_BRIEFING].replace("\0", "") + rest


def _write(launch: Launch) -> None:
    for path, text in launch.files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        StateFolder(str(path.parent)).write(path.name, text.encode(errors="replace"))
    for path, target in launch.links.items():
        if path.is_symlink() or (path.is_file() and target.exists()):
            path.unlink()
        if not path.exists():  # what the CLI has made here by itself stays
            target.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)
