"""A node's settings, from the YAML fence under its `profile` heading; and hooks, which the office has too."""

from __future__ import annotations

import re
import shlex
from datetime import UTC, datetime

from postman.chart.fields import Fields, in_ticks, spelled
from postman.chart.model import MAIL_EVENTS, TURN_EVENTS, Hook, Profile
from postman.clock import stamp

KEYS = (
    *("agent", "args", "command", "wake", "prompt", "count", "restart", "base_dir", "worktree"),
    *("worktree_setup", "project_context_path", "allowed_mcp", "preferences", "bounding"),
    *("reply_requires", "hooks", "host", "a2a_url", "created_at", "archived"),
)
LARGEST_POOL = 100
_TOOL_EVENTS = ("pre_tool_call", "post_tool_call", "transform_tool_result")


def read_profile(fields: Fields) -> Profile:
    fields.expect(KEYS)
    bounding = fields.inner("bounding").expect(("max_open_requests", "max_sends_per_hour"))
    return Profile(
        agent=fields.text("agent").lower(),
        args=_words(fields, "args"),
        command=command_line(fields, "command"),
        wake="off" if fields.get("wake") is False else fields.choice("wake", ("auto", "type", "off")),
        prompt=fields.pattern("prompt", fields.text("prompt")),
        size=fields.number("count", 1, LARGEST_POOL) or 1,
        restart=fields.flag("restart"),
        base_dir=fields.text("base_dir"),
        worktree=fields.flag("worktree"),
        worktree_setup=command_line(fields, "worktree_setup"),
        project_context_path=fields.text("project_context_path"),
        allowed_mcp=None if fields.get("allowed_mcp") is None else fields.texts("allowed_mcp"),
        preferences=_prose(fields.get("preferences")),
        max_open_requests=bounding.number("max_open_requests", 0, 1_000_000),
        max_sends_per_hour=bounding.number("max_sends_per_hour", 0, 1_000_000),
        reply_requires=fields.texts("reply_requires"),
        hooks=read_hooks(fields),
        host=fields.text("host"),
        a2a_url=_url(fields, "a2a_url"),
        created_at=_moment(fields, "created_at"),
        archived=_archived(fields),
    )


def read_hooks(owner: Fields) -> list[Hook]:
    events = owner.inner("hooks").expect((*MAIL_EVENTS, *TURN_EVENTS))
    return [
        _hook(event, fields)
        for event in events.values
        for fields in events.each(event, f"the `{event}` hook", short="command")
    ]


def _hook(event: str, fields: Fields) -> Hook:
    fields.expect(("command", "timeout", "tools"), {"tool": "tools", "matcher": "tools", "run": "command"})
    tools = "|".join(fields.texts("tools")) if isinstance(fields.get("tools"), list) else fields.text("tools")
    if tools and event not in _TOOL_EVENTS:
        fields.fault("tools", f"has no effect; it is for {', '.join(_TOOL_EVENTS)}", "warning")
    listed = isinstance(fields.get("command"), list) and fields.get("command")
    hook = Hook(event, command_line(fields, "command") if listed else fields.required("command"))
    timeout = fields.duration("timeout") or hook.timeout
    return hook._replace(timeout=timeout, tools=fields.pattern("tools", ".*" if tools == "*" else tools))


def command_line(fields: Fields, key: str) -> str:
    """A shell command, written as text or as a list of words."""
    return shlex.join(_words(fields, key)) if isinstance(fields.get(key), list) else fields.text(key)


def _words(fields: Fields, key: str) -> list[str]:
    value = fields.get(key)
    if isinstance(value, list):
        if any(word is None or isinstance(word, dict | list) or "\0" in str(word) for word in value):
            fields.fault(key, "must be a list of plain words; put quotes around each")
            return []
        return [spelled(word) for word in value]
    try:
        return shlex.split(fields.text(key))
    except ValueError as fault:
        fields.fault(key, f"cannot be split into words ({str(fault).lower()}); write it as a list")
        return []


def _prose(value: object) -> str:
    """Text as it is; a list or a mapping as Markdown bullets."""
    if isinstance(value, dict):
        return "\n".join(f"- {key}: {_phrase(item)}" for key, item in value.items())
    if isinstance(value, list):
        return "\n".join(f"- {_phrase(item)}" for item in value)
    return _phrase(value)


def _phrase(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_phrase(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_phrase, value))
    return "" if value is None else spelled(value).strip()


def _url(fields: Fields, key: str) -> str:
    url = fields.text(key)
    if url and not re.fullmatch(r"(?i)https?://[^\s/]\S*", url):
        fields.wrong(key, "an address that begins with http:// or https://")
        return ""
    return url


def _moment(fields: Fields, key: str, wanted: str = "a time") -> str:
    """RFC 3339 in UTC, which a time with no zone is taken to be in."""
    if not (text := fields.text(key)):
        return ""
    try:
        moment = datetime.fromisoformat(text)
        return stamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        fields.fault(key, f"must be {wanted} such as 2026-01-31T09:00:00Z, not {in_ticks(text)}")
        return ""


def _archived(fields: Fields) -> str:
    if spelled(fields.get("archived")).lower() in ("true", "yes", "false", "no"):
        return "true" if fields.flag("archived") else ""
    return _moment(fields, "archived", "true, false or a time")
