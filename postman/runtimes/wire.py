"""What each CLI sends to a hook and takes back. Every hook call loads this, so it imports nothing slow."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    pass

WAIT = "Wait"  # not a CLI's event: Claude Code runs it in the background, and wakes when it exits 2

# Each CLI's event names, and the moment of a turn that each stands for.
_COMMON = {
    "SessionStart": "session_start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before_tool",
    "PermissionRequest": "permission",
    "PostToolUse": "after_tool",
    "Stop": "turn_end",
    "SessionEnd": "session_end",
}
EVENTS = {
    "claude": _COMMON | {"PostToolUseFailure": "after_tool"},
    "codex": _COMMON,
    "gemini": {
        "SessionStart": "session_start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before_tool",
        "Notification": "permission",
        "AfterTool": "after_tool",
        "AfterModel": "model_output",
        "AfterAgent": "turn_end",
        "SessionEnd": "session_end",
    },
    "opencode": _COMMON | {"ModelOutput": "model_output"},  # as opencode.js names them
}
