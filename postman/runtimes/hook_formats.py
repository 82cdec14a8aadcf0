"""What each CLI sends to a hook and takes back. A row in `CLIS`, at the end, registers a CLI.

Claude Code's JSON is the standard, and a CLI that departs from it has a function for each direction.
Every hook call loads this file, so it imports nothing slow.
"""

from __future__ import annotations

import os
import time

from postman.lean import NamedTuple, dumps, loads
from postman.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Json = dict[str, Any]

WAIT = "Wait"  # not a CLI's event: the listener, which runs in the background and exits 2 to start a turn

# A launch sets this to the fingerprint of the briefing that it has put in the CLI's instructions.
BRIEFED = "POSTMAN_BRIEFED"

# The nudges: harmless in a shell, and with no word from a sender.
MAIL = "You have mail. Read it with: postman pop"
CARRY_ON = "Carry on. See what you owe with: postman whoami"

_MAIN_ARGUMENTS = (
    *("command", "cmd", "file_path", "filePath", "pattern", "url", "query"),
    *("path", "dir_path", "description", "prompt"),
)
_MODELS_WORDS = ("last_assistant_message", "prompt_response", "text")

# The tags in which the CLIs wrap a hook's words.
WRAPPERS = ("system-reminder", "system_reminder", "task-notification", "hook_context", "hook_prompt")
QUESTIONS = ("AskUserQuestion",)  # they come as a permission, but want words and not a yes

_CODEX_SIDE_CHAT = b'"thread_source":"tui_side_chat"'
_TAIL = 1 << 18  # bytes of a transcript in which its last answer is looked for
_LOOKS, _BETWEEN_LOOKS = 100, 0.02  # two seconds in all, for that answer to be written


class Cli(NamedTuple):
    """What a hook or a quick command must know of one CLI. The file of its name has its `Runtime`."""

    events: Mapping[str, str]  # its own names, each with the moment of a turn that it stands for
    # Variables in the environment of the commands that it runs.
    variables: tuple[str, ...]  # any of these shows that a command is an agent's
    in_a_command: tuple[str, ...] = ()  # its hooks lack these, so they tell a CLI that an agent started
    misleading: tuple[str, ...] = ()  # others that a team must not inherit from whoever runs `up`
    incoming: Callable[[str, Json], Json] | None = None  # given an event and its JSON, what to lay over that
    outgoing: Callable[[Call, Answer], Json] | None = None  # in place of `_standard`
    unsupported: tuple[str, ...] = ()  # the chart's turn hooks that it has no event for
    answers_permission: bool = False  # it takes the answer from its hook
    keeps_permission_hook: bool = False  # running, after a yes in its own dialog
    listener_carries_mail: bool = False  # the model gets the listener's words as a hook's, not as the user's
    tells_compaction: bool = True  # if not, each prompt repeats what the agent owes
    tells_end_late: bool = False  # only once it shows as idle, when the daemon may be typing a nudge
    failed_turn: str | None = None  # if it reports a failed turn's end like any other, the text that it gives


class Call(NamedTuple):
    """One hook call, in the same terms for every CLI."""

    agent: str
    event: str
    moment: str
    session: str
    transcript: str
    source: str  # why a session starts: startup, resume, clear or compact
    subagent: bool  # or a side chat: in the member's CLI, but not its own conversation
    continued: bool  # this turn was already kept from ending
    tool: str
    tool_input: Any
    tool_result: Any
    text: str  # the prompt, or the model's words
    raw: dict[str, Any]


class Answer(NamedTuple):
    """What postman answers to a hook call, in the same terms for every CLI."""

    context: str = ""  # for the model to read
    block: str = ""  # why the tool may not run, or the turn may not end
    tool_input: Any = None
    tool_result: str | None = None
    text: str | None = None


def parse(agent: str, event: str, raw: dict[str, Any]) -> Call:
    def text(*keys: str) -> str:
        return next((raw[key] for key in keys if isinstance(raw.get(key), str)), "")

    cli = CLIS[agent]
    moment, raw = cli.events[event], raw | cli.incoming(event, raw) if cli.incoming else raw
    return Call(
        agent=agent,
        event=event,
        moment=moment,
        session=text("session_id"),
        transcript=text("transcript_path"),
        source=text("source"),
        subagent=bool(raw.get("agent_id") or raw.get("side_chat")),
        continued=bool(raw.get("stop_hook_active")),
        tool=text("tool_name"),
        tool_input=raw.get("tool_input"),
        tool_result=raw.get("tool_response", raw.get("error")),
        text=text("prompt") if moment == "prompt" else text(*_MODELS_WORDS),
        raw=raw,
    )


def doing(call: Call) -> str:
    """Return the call's tool and its main argument, such as `Bash: make test`."""
    given = call.tool_input if isinstance(call.tool_input, dict) else {}
    argument = next((given[key] for key in _MAIN_ARGUMENTS if isinstance(given.get(key), str)), "")
    return ": ".join(filter(None, (call.tool, argument)))


def is_nested(agent: str | None, environ: Mapping[str, str]) -> bool:
    """Whether a hook comes from a CLI that a launched agent ran as a command, and so has its environment."""
    launched = environ.get("POSTMAN_AGENT")
    return bool(launched) and (
        agent not in (None, launched)
        or any(name in environ for cli in CLIS.values() for name in cli.in_a_command)
        or environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "0"  # `claude -p`
    )


def inert(text: str) -> str:
    """Return the text with no control code, and no tag that would end or open a CLI's wrapping of it."""
    first, *rest = visible(text).split("<")
    return first + "".join(
        ("&lt;" if piece.lstrip("/ \t\n")[:40].lower().startswith(WRAPPERS) else "<") + piece
        for piece in rest
    )


def result_text(call: Call) -> str:
    """A tool's result as text, whatever the CLI wraps it in."""
    result = call.tool_result
    if isinstance(result, dict) and "stdout" in result:
        return "\n".join(filter(None, (result["stdout"], result.get("stderr"))))
    if isinstance(result, dict):
        result = result.get("llmContent", result)
    return result if isinstance(result, str) else dumps(result)


def render(call: Call, answer: Answer) -> dict[str, Any]:
    """Return the answer as the JSON object that this CLI takes, empty if the answer is."""
    # To replace a chunk that has no words would drop its tool call.
    if answer.text == call.text or not call.text:
        answer = answer._replace(text=None)
    return (CLIS[call.agent].outgoing or _standard)(call, answer)


def render_permission(call: Call, refusal: str) -> dict[str, Any]:
    """Return the JSON object that allows this one call, or with a `refusal`, denies it."""
    decision = {"behavior": "deny", "message": refusal} if refusal else {"behavior": "allow"}
    return {"hookSpecificOutput": {"hookEventName": call.event, "decision": decision}}


def _standard(call: Call, answer: Answer, **more: Any) -> Json:
    top: Json = {}
    inner: Json = {"additionalContext": answer.context} if answer.context else {}
    if answer.block and call.event == "PreToolUse":
        inner |= {"permissionDecision": "deny", "permissionDecisionReason": answer.block}
    elif answer.block:
        top = {"decision": "block", "reason": answer.block}
    elif more:
        inner |= more
    elif answer.tool_input is not None:
        inner["updatedInput"] = answer.tool_input
    elif answer.tool_result is not None:
        inner["updatedToolOutput"] = _reshaped(call.tool_result, answer.tool_result)
    elif answer.text is not None:
        top = {"text": answer.text}
    return top | ({"hookSpecificOutput": {"hookEventName": call.event, **inner}} if inner else {})


def _reshaped(original: Any, text: str) -> Any:
    """Return a new result in the shape of the tool's own, as Claude Code requires."""
    if isinstance(original, dict) and "stdout" in original:
        return original | {"stdout": text, "stderr": ""}
    try:
        return text if isinstance(original, str) else loads(text)
    except ValueError:
        return text


def _result_as_refusal(answer: Answer) -> Json:
    """For a CLI that can change a tool's result only by showing the model a refusal's reason in its place."""
    return {"decision": "block", "reason": f"{answer.tool_result}\n\n{answer.context}".strip() or "(empty)"}


def _bytes_of(path: object, count: int) -> bytes:
    """Return a transcript's first bytes, or for a negative count, its last. Empty if it cannot be read."""
    if not (isinstance(path, str) and os.path.isfile(path)):  # a pipe would never answer
        return b""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) + count) if count < 0 else 0)
            return file.read(abs(count))
    except (OSError, ValueError):
        return b""


def _from_codex(event: str, raw: Json) -> Json:
    """Only a transcript's first line tells a side chat from a `/fork`."""
    first = _bytes_of(raw.get("transcript_path"), 1 << 16).partition(b"\n")[0]
    return {"side_chat": _CODEX_SIDE_CHAT in first}


def _to_codex(call: Call, answer: Answer) -> Json:
    if answer.tool_input is not None:  # it takes a rewrite only with "allow", and still asks as it would have
        return _standard(call, answer, updatedInput=answer.tool_input, permissionDecision="allow")
    return _standard(call, answer) if answer.tool_result is None else _result_as_refusal(answer)


def _from_gemini(event: str, raw: Json) -> Json:
    if event == "Notification" and isinstance(asked := raw.get("details"), dict) and "command" in asked:
        return {"tool_name": "run_shell_command", "tool_input": asked} | raw
    return {"text": raw["llm_response"].get("text", "")} if event == "AfterModel" else {}


def _to_gemini(call: Call, answer: Answer) -> Json:
    if answer.tool_input is not None:
        return _standard(call, answer, tool_input=answer.tool_input)
    if answer.text is not None:
        response = call.raw["llm_response"]
        first = response["candidates"][0] | {"content": {"role": "model", "parts": [answer.text]}}
        return _standard(call, answer, llm_response=response | {"text": answer.text, "candidates": [first]})
    return _standard(call, answer) if answer.tool_result is None else _result_as_refusal(answer)


def _from_copilot(event: str, raw: Json) -> Json:
    """Few of its events name the transcript, and only that has the model's last words."""
    home = os.environ.get("COPILOT_HOME") or os.path.expanduser("~/.copilot")
    session = raw.get("parent_agent_id") or raw.get("session_id")
    known = raw.get("transcript_path") or (session and f"{home}/session-state/{session}/events.jsonl")
    more = {"transcript_path": "" if raw.get("agent_id") else known}  # a subagent writes to its parent's
    if isinstance(result := raw.get("tool_result"), dict):
        more["tool_response"] = result.get("text_result_for_llm")
    if event == "Stop":
        more["text"] = _copilots_last_words(known, raw.get("timestamp", ""))
    return more


def _copilots_last_words(transcript: object, ended_at: str) -> str:
    """Return what its model said in the turn that ended then, or nothing if that is not written in time.

    It writes its transcript some 100 ms late, so a quick hook would find the turn before this one.
    """
    for _ in range(_LOOKS):
        written = False
        for line in reversed(_bytes_of(transcript, -_TAIL).split(b"\n")[:-1]):
            try:
                entry = loads(line.decode())
                written = written or entry.get("timestamp", "") >= ended_at  # it records this hook's start
                if not written:
                    break
                if entry["type"] in ("user.message", "assistant.message") and not entry.get("agentId"):
                    return str(entry["data"]["content"] or "") if entry["type"] == "assistant.message" else ""
            except (ValueError, LookupError, TypeError, AttributeError):
                continue  # the tail can begin in the middle of a line
        if written:
            break
        time.sleep(_BETWEEN_LOOKS)
    return ""


def _to_copilot(call: Call, answer: Answer) -> Json:
    """It takes the standard's fields at the top, and a new input or result under names of its own."""
    said = _standard(call, answer._replace(tool_input=None, tool_result=None))
    said |= said.pop("hookSpecificOutput", {})
    if answer.tool_input is not None:
        said["modifiedArgs"] = answer.tool_input
    if answer.tool_result is not None:
        said["modifiedResult"] = {"resultType": "success", "textResultForLlm": answer.tool_result}
    return said


_TURN = {
    "SessionStart": "session_start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before_tool",
    "PostToolUse": "after_tool",
    "Stop": "turn_end",
    "SessionEnd": "session_end",
}
_ASKING = _TURN | {"PermissionRequest": "permission"}
_SCRIPTED = {"ModelOutput": "model_output", "StopFailure": "failure"}  # from opencode.js and pi.js

CLIS = {
    "claude": Cli(
        _ASKING | {"PostToolUseFailure": "after_tool", "StopFailure": "failure"},
        variables=("CLAUDECODE", "CLAUDE_CODE_SESSION_ID"),
        misleading=("CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_CHILD_SESSION"),
        unsupported=("transform_llm_output",),
        answers_permission=True,
        keeps_permission_hook=True,
        listener_carries_mail=True,
    ),
    "codex": Cli(
        _ASKING,
        variables=("CODEX_THREAD_ID",),
        in_a_command=("CODEX_THREAD_ID",),
        incoming=_from_codex,
        outgoing=_to_codex,
        unsupported=("transform_llm_output",),
        answers_permission=True,
    ),
    "gemini": Cli(
        {
            "SessionStart": "session_start",
            "BeforeAgent": "prompt",
            "BeforeTool": "before_tool",
            "Notification": "permission",
            "AfterTool": "after_tool",
            "AfterModel": "model_output",
            "AfterAgent": "turn_end",
            "SessionEnd": "session_end",
        },
        variables=("GEMINI_CLI",),
        in_a_command=("GEMINI_CLI",),
        misleading=("GEMINI_CLI_IN_SHELL",),
        incoming=_from_gemini,
        outgoing=_to_gemini,
        tells_compaction=False,
        failed_turn="[no response text]",
    ),
    "opencode": Cli(
        _ASKING | _SCRIPTED,
        variables=("OPENCODE",),
        in_a_command=("POSTMAN_IN_COMMAND",),  # opencode.js sets it
        answers_permission=True,
        tells_end_late=True,
    ),
    "copilot": Cli(
        _ASKING | {"PostToolUseFailure": "after_tool"},
        variables=("COPILOT_CLI", "COPILOT_AGENT_SESSION_ID"),
        in_a_command=("COPILOT_AGENT_SESSION_ID",),
        incoming=_from_copilot,
        outgoing=_to_copilot,
        unsupported=("transform_llm_output",),
        answers_permission=True,
        tells_compaction=False,
    ),
    "pi": Cli(_TURN | _SCRIPTED, variables=("PI_CODING_AGENT",), in_a_command=("PI_SESSION_ID",)),
}

AGENT_VARIABLES = tuple(name for cli in CLIS.values() for name in cli.variables)
ENDS_FAILED_TURNS = {name: cli.failed_turn for name, cli in CLIS.items() if cli.failed_turn}
