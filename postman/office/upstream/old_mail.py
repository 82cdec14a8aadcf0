"""Reading tmux-a2a-postman's mail folder: CONTEXT/SESSION/{inbox/NODE,read,dead-letter,post}/*.md."""

import os
import re
import stat
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from postman.chart.fields import Fields, in_ticks
from postman.chart.mermaid.names import fault
from postman.chart.model import Problem
from postman.chart.yaml_text import split_front_matter
from postman.errors import BadInput
from postman.mail.draft import BODY_LIMIT
from postman.store.address import fold
from postman.text import decode, one_line

# `post` holds what was sent and never delivered.
PLACES = {"inbox": "unread", "read": "read", "dead-letter": "dead", "post": "dead"}
_FILE_LIMIT = BODY_LIMIT + 2 * 1024 * 1024  # a file also holds the recipient's contract
_BOUNDARY = re.compile(r"<!-- tmux-a2a-postman:sender-body-boundary(?::[^\r\n]{0,400}?)? -->")
_RULE = re.compile(r"[ \t]*(?:\r\n|\r|\n)---[ \t]*(?:\r\n|\r|\n){0,2}")


class Party(NamedTuple):
    session: str
    node: str


class OldMessage(NamedTuple):
    file: Path
    id: str
    state: str  # unread, read or dead
    sender: Party
    recipient: Party
    sent_at: float
    reply_required: bool
    request_id: str
    reply_to: str
    fills: str
    reason: str  # why it is dead


def session_folders(root: Path) -> list[Path]:
    """`root` is the whole state folder, one context in it, or one session."""
    for pattern in (".", "*", "*/*"):
        folders = [root] if pattern == "." else sorted(root.glob(pattern))
        if found := [folder for folder in folders if _is_session(folder)]:
            return found
    return []


def _is_session(folder: Path) -> bool:
    """`post` alone is no sign: postman's own state folder has one."""
    return any(os.path.isdir(folder / place) for place in PLACES if place != "post")


def mail_files(session: Path, unreadable: dict[Path, str]) -> list[tuple[Path, str]]:
    """Each file, with the place that it lies in. A folder that cannot be listed goes into `unreadable`."""

    def listed(folder: Path) -> list[Path]:
        try:
            return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except FileNotFoundError:
            return []
        except OSError as error:
            unreadable[folder] = str(error.strerror)
            return []

    return [
        (file, place)
        for place in PLACES
        for path in listed(session / place)
        for file in (listed(path) if place == "inbox" and path.is_dir() else [path])
    ]


def read(file: Path, place: str, session: str) -> tuple[OldMessage, str]:
    """The message and the sender's own text. Raises BadInput or OSError."""
    block, rest = split_front_matter(_text(file))
    if not isinstance(block.get("params"), dict):
        raise BadInput("bad_mail", "it has no front matter with `params`")
    problems: list[Problem] = []
    params = Fields(block["params"], "`params`", problems)
    stem, _, why = file.name.removesuffix(".md").rpartition("-dl-")
    dead = PLACES[place] == "dead"
    sender = _party(params, "from", params.text("tmuxSession") or session)
    message = OldMessage(
        file=file,
        id=params.text("messageId") or (f"{stem}.md" if dead and stem else file.name),
        state=PLACES[place],
        sender=sender,
        recipient=_party(params, "to", sender.session if dead else session),
        sent_at=_moment(params),
        reply_required=params.text("replyPolicy") == "required",
        request_id=params.text("input_request_id"),
        reply_to=params.text("replyTo"),
        fills=params.text("fills_input_request_id"),
        reason=one_line(why.replace("-", " ")) if dead and stem else "",
    )
    if problems:
        raise BadInput("bad_mail", f"line {problems[0].line}: {problems[0].message}")
    return message, _senders_text(rest)


def _text(file: Path) -> str:
    found = file.stat()
    if not stat.S_ISREG(found.st_mode) or file.suffix != ".md":
        raise BadInput("bad_mail", "it is not a Markdown file")
    if found.st_size > _FILE_LIMIT:
        raise BadInput("bad_mail", "it is over the limit of 8 MiB")
    return decode(file.read_bytes(), "replace")


def _party(params: Fields, key: str, session: str) -> Party:
    written = params.required(key).strip()
    own, _, node = written.rpartition(":")
    if written and fold(node) != "postman" and fault(node):
        params.fault(key, f"is not a node's name: {in_ticks(written)}")
    return Party(own or session, fold(node))


def _moment(params: Fields) -> float:
    written = params.required("timestamp")
    try:
        moment = datetime.fromisoformat(re.sub(r"^(\d{8})-(\d{6})$", r"\1T\2", written))
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        params.fault("timestamp", f"is not a time: {in_ticks(written)}")
        return 0


def _senders_text(rest: str) -> str:
    """What follows the second boundary and its rule. The daemon's own mail has none, and is taken whole."""
    first = _BOUNDARY.search(rest)
    second = rest.find(first[0], first.end()) if first else -1
    if not first or second < 0:
        return rest.lstrip("\r\n")
    end = second + len(first[0])
    rule = _RULE.match(rest, end)
    return rest[rule.end() if rule else end :]
