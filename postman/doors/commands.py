"""The `!` commands of the chat doors. They call no model, and their answers fit a narrow screen."""

import re
import unicodedata
from collections.abc import Callable
from difflib import get_close_matches
from typing import NamedTuple

from postman.address import Address, parse
from postman.api import Office
from postman.doors import buttons
from postman.errors import BadInput, PostmanError
from postman.office import permissions
from postman.problems import Problem
from postman.status import current, report
from postman.team import intervene
from postman.text import amount, counted, one_line, seconds, span

STALE = 600.0  # a chat keeps messages while the daemon is down, and the team has moved on since
MOST_LISTED = 15
PEEK_LINES = 30

# What can be done about a problem from a chat, by the problem's name.
REMEDIES = {
    "needs_person": "!peek {node} shows its screen",
    "stalled": "!peek {node} or !restart {node}",
    "not_reading": "!peek {node} or !restart {node}",
    "not_woken": "!peek {node} shows its screen",
    "exited": "!restart {node} starts it again",
    "restart_limit": "!peek {node} or !restart {node}",
    "suspended": "!restart {node} starts it again",
    "limited": "!resume {node} tries it again now",
    "usage_limit": "!resume {node} tries it again now",
    "api_error": "!resume {node} tries it again now",
    "budget": "!resume {node} lets it go on now",
    "limit_dialog": "!restart {node} once the limit has ended",
    "context_full": "!restart {node} fresh starts it afresh",
    "login": "Log in at the desk, then !resume {node}",
    "billing": "Settle that, then !resume {node}",
    "permission": "Answer it with its buttons",
    "paused_with_work": "!resume goes on",
    "loop": "!pause stops the team",
    **dict.fromkeys(
        ("overdue", "blocked", "blocked_because", "unanswered"), "!cancel {subject} withdraws it"
    ),
    **dict.fromkeys(("deadlock", "queue_deadlock", "queue_blocked"), "!cancel ID ends one; see !status"),
}


class Typed(NamedTuple):
    """A command as a person typed it."""

    name: str
    words: list[str]
    slip: bool = False  # it is only near that name


class Command(NamedTuple):
    run: Callable[..., str]  # takes the office, then the words
    usage: str  # its words; those in brackets may be left out
    summary: str
    urgent: bool = False  # it is not run once it is stale


def read(text: str) -> Typed | None:
    """Return the command in a message, if it is one: `!status`, `! Status.`, `/status`, or in full width."""
    if not (
        found := re.fullmatch(r"`?([!！/])[ \u3000]?(\w+)[.,:!?。！？]*(\s.*?)?`?", text.strip(), re.DOTALL)
    ):
        return None
    name, words = unicodedata.normalize("NFKC", found[2]).lower(), (found[3] or "").split()
    if name in COMMANDS:
        return Typed(name, words)
    if found[1] == "/" and len(words) > 1:  # `/reports are empty` is a task
        return None
    # Only a slip of the thumb counts: `/release` and `!deploy` are tasks too.
    alike = [each for each in COMMANDS if each[0] == name[0]]
    meant = get_close_matches(name[:100], alike, n=1, cutoff=0.75)
    return Typed(meant[0], words, slip=True) if meant else None


def run(office: Office, typed: Typed, age: float) -> str:
    """Run a command for the admin who is the office's caller, and return the answer."""
    command = COMMANDS[typed.name]
    usage, wanted = f"!{typed.name} {command.usage}".strip(), command.usage.split()
    least = sum(not word.startswith("[") for word in wanted)
    if typed.slip:
        return f"Nothing was done. Did you mean {usage}?"
    if len(typed.words) < least or (len(typed.words) > len(wanted) and "[WORDS]" not in wanted):
        return f"Nothing was done. Write {usage}"
    if command.urgent and age > STALE:
        return f"Nothing was done, as this was written {span(age)} ago. Send it again if you still want it."
    try:
        return command.run(office, *typed.words)
    except PostmanError as error:
        return refusal(error)


def refusal(error: PostmanError) -> str:
    return f"Not done: {error.message}" if error.code != "already_decided" else f"It is {error.message}"


def describe(problem: Problem, team: str, has_admins: bool = True) -> str:
    """Return a problem with its cause, and on a second line what to do. `team` is the door's."""
    node = parse(problem.subject, problem.team or team).label(team)
    remedy = REMEDIES.get(problem.name, "").format(node=node, subject=problem.subject) if has_admins else ""
    advice = remedy or "` (at the desk)".join(problem.advice.rsplit("`", 1))
    advice = advice[:1].upper() + advice[1:]
    return "\n".join(filter(None, [headline(problem, team), advice]))


def headline(problem: Problem, team: str) -> str:
    return one_line(f"[{problem.team}] " * (problem.team not in ("", team)) + problem.description, 400)


def _status(office: Office) -> str:
    status = current.survey(office, everything=True, brief=True)
    nodes = [f"{Address(each.team, each.name).label(office.team)}: {each.state}" for each in status.nodes]
    requests = [
        f"{one_line(each.subject, 80)}\n{each.id} · {each.to} · {span(each.age_s)}"
        + f"\n{each.cause}" * bool(each.cause)
        for each in status.open
    ]
    problems = [describe(each, office.team) for each in status.problems]
    return "\n\n".join(
        [
            *_listed("problem", problems, len(problems)),
            *_listed("open request", requests, status.open_count),
            "\n".join(nodes).replace("needs_person", "needs a person").replace("no_pane", "no pane"),
        ]
    )


def _report(office: Office, since: str = "") -> str:
    window = seconds(since) if since else report.WINDOW
    found = report.gather(office, window)
    problems = [describe(each, office.team) for each in found.problems]
    jobs = sorted(found.requests, key=lambda job: (job.state != "open", -job.sent_at))  # as the list is cut
    agents = [
        f"{each.name}: worked {span(each.seconds['working'])}"
        + (f", {amount(each.usage.spent)} tokens" if each.usage else "")
        for each in found.agents
        if not each.host
    ]
    return "\n\n".join(
        [
            f"Team {found.team}, the last {span(window)}",
            *_listed("problem", problems, len(problems)),
            *_listed("job", [_job(each) for each in jobs], len(jobs)),
            "\n".join(agents),
        ]
    )


def _job(job: report.Request) -> str:
    cost = [f"{amount(job.usage.spent)}{'+' * (not job.complete)} tokens"] if job.usage else []
    figures = " · ".join([job.id, job.state, span(job.seconds), *cost])
    lines = [
        one_line(job.subject, 80),
        figures,
        one_line(job.cause or job.answer or "", 160),
        *job.branches[:3],
    ]
    return "\n".join(filter(None, lines))


def _listed(noun: str, entries: list[str], count: int) -> list[str]:
    shown = [f"• {each}" for each in entries[:MOST_LISTED]]
    more = [f"and {count - len(shown)} more"] if count > len(shown) else []
    return [f"{counted(count, noun)}:" if count else f"No {noun}s.", *shown, *more]


def _peek(office: Office, node: str) -> str:
    screens = intervene.peek(office, _name(node), PEEK_LINES)
    return "\n\n".join(f"{each.name}:\n{narrowed(each.text) or '(an empty screen)'}" for each in screens)


def narrowed(screen: str) -> str:
    """Return a screen without the rules, frames and padding that would wrap on a phone."""
    rows = (re.sub(r" {3,}", "  ", re.sub("[\u2500-\u259f]", " ", row)).strip() for row in screen.split("\n"))
    return "\n".join(filter(None, rows))


def _pause(office: Office, node: str = "") -> str:
    names = intervene.pause(office, _name(node))
    return f"Paused {', '.join(names)}.\n{f'!resume {_name(node)}'.strip()} goes on."


def _resume(office: Office, node: str = "") -> str:
    names = intervene.resume(office, _name(node))
    return f"Resumed {', '.join(names)}." if names else "Nothing was paused."


def _restart(office: Office, node: str, fresh: str = "") -> str:
    restarted = intervene.restart(office, _name(node), _is_given(fresh, "fresh"))
    return f"Restarted {', '.join(each.label(office.team) for each in restarted)}."


def _cancel(office: Office, id: str, tree: str = "") -> str:
    id = _id(office, id)
    ids = _person(office).cancel(id, tree=_is_given(tree, "tree"))
    return f"Cancelled {', '.join(ids)}." if ids else f"Nothing is open in {id}."


def _approve(office: Office, id: str) -> str:
    return buttons.decide(office, _id(office, id), allow=True)


def _deny(office: Office, id: str, *words: str) -> str:
    return buttons.decide(office, _id(office, id), allow=False, comment=" ".join(words))


def _help(_: Office) -> str:
    entries = [f"{f'!{name} {each.usage}'.strip()}\n  {each.summary}" for name, each in COMMANDS.items()]
    return "\n".join([*entries, "", "Anything else goes to the team."])


def _person(office: Office) -> Office:
    return office.acting_as(Address(office.team, "human"), office.door)


def _id(office: Office, word: str) -> str:
    """Return the whole id for a typed one. An admin sees all the mail, as the person does."""
    return _person(office).full_id(_name(word), permissions.known_ids(office.paths))


def _name(word: str) -> str:
    """Return a node or an id without what a phone's keyboard adds to it."""
    return word.strip("@.,?!`").lower() or word  # no name at all would mean the whole team


def _is_given(word: str, option: str) -> bool:
    if word and _name(word).lstrip("-–—") != option:  # a phone turns two hyphens into a dash
        raise BadInput("usage", f"the last word can only be `{option}`")
    return bool(word)


COMMANDS = {
    "status": Command(_status, "", "problems and open requests"),
    "report": Command(_report, "[DURATION]", "the last day's jobs and tokens"),
    "peek": Command(_peek, "NODE", "an agent's screen"),
    "pause": Command(_pause, "[NODE]", "wake nobody; mail is kept", urgent=True),
    "resume": Command(_resume, "[NODE]", "go on, or try again now", urgent=True),
    "restart": Command(_restart, "NODE [fresh]", "end an agent and start it again", urgent=True),
    "cancel": Command(_cancel, "ID [tree]", "withdraw a request, or a whole job"),
    "approve": Command(_approve, "ID", "allow a command, once"),
    "deny": Command(_deny, "ID [WORDS]", "refuse it, with a reason"),
    "help": Command(_help, "", "this list"),
}
