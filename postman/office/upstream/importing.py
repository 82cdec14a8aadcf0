"""Bringing tmux-a2a-postman's mail into the store.

This is history, not new mail: it keeps its times and states, and no route, contract or hook applies to it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from postman.errors import BadInput
from postman.mail import copies, dead, inbox, slots
from postman.mail import message as messages
from postman.mail.draft import Draft, checked
from postman.mail.message import Message
from postman.office.caller import team_for_session
from postman.office.office import Office
from postman.office.upstream import old_mail
from postman.office.upstream.old_mail import OldMessage, Party
from postman.store import journal
from postman.store.address import Actor, Address, fold, new_id
from postman.store.database import Store

BATCH = 100  # messages in one commit; senders wait for the lock meanwhile


@dataclass
class Report:
    states: Counter[str] = field(default_factory=Counter)  # read, unread, dead, or earlier
    requests: list[str] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)


def import_mail(office: Office, root: Path, only: str | None) -> Report:
    report = Report()
    sessions = _sessions(office, root, only)
    # A project's chart has one team, whatever its session was called.
    teams = {} if office.place.user_level else {sessions[0].name: office.team}
    places = {
        file: (place, session.name)
        for session in sessions
        for file, place in old_mail.mail_files(session, report.unreadable)
    }

    def readable(files: list[Path]) -> Iterator[tuple[OldMessage, Draft]]:
        for file in files:
            try:
                old, body = old_mail.read(file, *places[file])
                sender = Actor(_address(old.sender, teams), "import")
                to = _address(old.recipient, teams).label(sender.address.team)
                yield old, checked(Draft(sender, body, [to], reply_required=old.reply_required))[0]
            except (BadInput, OSError) as error:
                report.unreadable[file] = str(getattr(error, "strerror", error))

    # Each file is read twice, so that only one batch of bodies is in memory at a time.
    files = [old.file for old in _in_order([old for old, _ in readable(list(places))])]
    for start in range(0, len(files), BATCH):
        with office.store.transaction():
            for old, draft in readable(files[start : start + BATCH]):
                _keep(office.store, old, draft, _address(old.recipient, teams), report)
    report.requests = [id for id in report.requests if (slot := slots.find(office.store, id)) and slot.open]
    return report


def _sessions(office: Office, root: Path, only: str | None) -> list[Path]:
    found = old_mail.session_folders(root)
    if not found:
        raise BadInput("no_mail", f"{root} holds no mail of tmux-a2a-postman; name its state folder")
    names = ", ".join(sorted({folder.name for folder in found}))
    chosen = [folder for folder in found if only is None or fold(folder.name) == fold(only)]
    if not chosen:
        raise BadInput("no_mail", f"{root} has no session {only}; its sessions are {names}")
    if not office.place.user_level and len({folder.name for folder in chosen}) > 1:
        raise BadInput("many_sessions", f"say which session was this project's, with --session: {names}")
    return chosen


def _address(party: Party, teams: Mapping[str, str]) -> Address:
    return Address(teams.get(party.session) or team_for_session(party.session), party.node)


def _in_order(found: list[OldMessage]) -> list[OldMessage]:
    """Oldest first. Times are whole seconds, so a reply is also put after what it answers."""
    by_name = {name: old for old in found for name in (old.id, old.request_id) if name}
    ordered: dict[Path, OldMessage] = {}
    # Of two files with one id, the one that got further counts.
    for old in sorted(found, key=lambda old: (old.sent_at, old.id, old.state == "dead")):
        chain: dict[Path, OldMessage] = {}
        link: OldMessage | None = old
        while link and link.file not in ordered and link.file not in chain:
            chain[link.file] = link
            link = by_name.get(link.fills) or by_name.get(link.reply_to)
        ordered.update(reversed(chain.items()))
    return list(ordered.values())


def _keep(store: Store, old: OldMessage, draft: Draft, recipient: Address, report: Report) -> None:
    if earlier := _known_as(store, old.id):
        message = messages.find(store, earlier)
        if message and message.state == "unread" and old.state == "read":  # read there since the last import
            inbox.mark_read(store, Actor(recipient, "import"), message)
        report.states["earlier"] += 1
        return
    if old.state == "dead":
        reason = "tmux-a2a-postman did not deliver it" + (f": {old.reason}" if old.reason else "")
        id = dead.keep(store, draft, reason)
        store.run("UPDATE dead_letters SET at = ? WHERE id = ?", old.sent_at, id)
    else:
        id = _post(store, old, draft, recipient).id
        if old.reply_required:
            report.requests.append(id)
    for former in filter(None, (old.id, old.request_id)):
        store.run("INSERT OR IGNORE INTO former_ids VALUES (?, ?)", former, id)
    report.states[old.state] += 1


def _known_as(store: Store, former: str) -> str:
    return str(store.value("SELECT id FROM former_ids WHERE former = ?", former) or "")


def _post(store: Store, old: OldMessage, draft: Draft, recipient: Address) -> Message:
    sender, id = draft.by.address, new_id("m")
    parent = messages.find(store, _known_as(store, old.fills) or _known_as(store, old.reply_to))
    slot = slots.find(store, parent.id) if parent else None
    # A fill that went to anyone but the asker answered nothing, whatever tmux-a2a-postman made of it.
    answers = slot and slot.open and slot.holder.includes(sender) and slot.asker.includes(recipient)
    plain_kind = "answer" if answers else "notice" if sender.node == "postman" else "mail"
    message = Message(
        seq=0,
        id=id,
        kind="request" if old.reply_required else plain_kind,
        thread=parent.thread if parent else id,
        in_reply_to=parent.id if parent else None,
        sender=sender,
        recipient=recipient,
        subject=draft.subject,
        sent_at=old.sent_at,
        urgent=False,
        quiet=sender.node == "postman",  # an old ping is no reason to wake anyone
        door="import",
        host="",
        details={"former_id": old.id} | ({"former_request_id": old.request_id} if old.request_id else {}),
        state=old.state,
    )
    message = messages.insert(store, message, draft.body)
    store.afterwards(lambda: copies.write(store, message, draft.body))
    journal.record(store, draft.by, "imported", id, recipient.node)
    if slot and answers:
        slots.update(store, slot, state="answered", stage="read", latest=id)
    if old.reply_required:
        slots.open_for(store, message, due=None)
        store.run("UPDATE slots SET stage = ? WHERE seq = ?", old.state, message.seq)
    return message
