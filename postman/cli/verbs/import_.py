import os
from pathlib import Path

from postman.chart.upstream import Companions
from postman.cli.call import Call
from postman.cli.verb import CONFIG, HOME, JSON, TEAM, Flag, verb
from postman.office.upstream.importing import import_mail
from postman.text import counted


@verb(
    "Upkeep",
    Flag(
        "folder", "Its state folder, or a context or session in it. By default, where it keeps it.", "FOLDER"
    ),
    Flag("--session", "Only this tmux session's mail.", "NAME"),
    common=(CONFIG, HOME, TEAM, JSON),
)
def import_(call: Call, folder: str | None, session: str | None) -> None:
    """Bring in tmux-a2a-postman's mail. It changes nothing there, and can be run again."""
    root = Path(os.path.abspath(os.path.expanduser(folder or _usual_folder(call.place.project))))
    report = import_mail(call.office, root, session)
    for file, reason in report.unreadable.items():
        call.warn(f"{file} was not imported: {reason}")
    read, unread, dead, earlier = (report.states[state] for state in ("read", "unread", "dead", "earlier"))
    data = {
        "imported": read + unread + dead,
        "read": read,
        "unread": unread,
        "dead_letters": dead,
        "open_count": len(report.requests),
        "already_imported": earlier,
        "unreadable": [{"file": str(file), "reason": reason} for file, reason in report.unreadable.items()],
    }
    lines = [
        f"imported {counted(read + unread + dead, 'message')}: {read} read, {unread} unread, "
        f"{counted(dead, 'dead letter')}; {counted(len(report.requests), 'open request')}",
        f"{counted(earlier, 'message')} had been imported before" if earlier else "",
        f"{counted(len(report.unreadable), 'file')} could not be read" if report.unreadable else "",
    ]
    call.result(data, "\n".join(filter(None, lines)))


def _usual_folder(beside: str) -> str:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Companions(f"{beside}/postman.toml").office.text("base_dir") or f"{state}/tmux-a2a-postman"
