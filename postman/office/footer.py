"""The chart's `message_footer`, with its placeholders filled in for one letter."""

from __future__ import annotations

from postman.chart.placeholders import fill
from postman.mail import message as messages
from postman.mail import routes
from postman.office.briefing import contact_lines
from postman.text import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.mail.letter import Letter
    from postman.office.office import Office

CONTEXT = "postman"  # tmux-a2a-postman has a context for each run of its daemon; a store outlives them all
UPSTREAM_REPLY = "tmux-a2a-postman send-heredoc --to <recipient>"


def footer(office: Office, letter: Letter, reply_command: str = "") -> str:
    """`reply_command` stands in when the chart sets none; with neither, it is `postman reply`."""
    chart = office.chart
    if "{" not in chart.footer:
        return chart.footer
    reader = messages.get(office.store, letter.id).recipient
    values = {
        **dict.fromkeys(("sender", "from", "from_node"), letter.sender),
        **dict.fromkeys(("recipient", "to", "node"), letter.to),
        "message_id": letter.id,
        "input_request_id": request_of(letter),
        "reply_policy": "required" if letter.reply_required else "none",
        "timestamp": letter.sent_at,
        "session_name": reader.team,
        "context_id": CONTEXT,
        "can_talk_to": ", ".join(contact.label(reader.team) for contact in routes.contacts(chart, reader)),
        "contacts_section": contact_lines(chart, reader),
        "reply_arguments": reply_arguments(letter),
    }
    if command := chart.settings.reply_command or reply_command:
        sender = quoted(letter.sender)
        senders = dict.fromkeys(("sender", "from", "from_node"), sender)
        values["reply_command"] = fill(command.replace("<recipient>", "{sender}"), values | senders)
    else:
        values["reply_command"] = f"postman reply {letter.id}"
        if "{reply_command}" in chart.footer:  # it needs no more; a command written out in the footer does
            values["reply_arguments"] = ""
    return fill(chart.footer, values)


def request_of(letter: Letter) -> str:
    """The request that an answer to this letter would close."""
    return letter.id if letter.reply_required else letter.in_reply_to or "" if letter.kind == "reject" else ""


def reply_arguments(letter: Letter) -> str:
    request = request_of(letter)
    return f" --fills-input-request-id {request}" * bool(request) + f" --reply-to {letter.id}"
