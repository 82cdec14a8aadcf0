"""The verbs for one part of a team: its daemon, one pane or agent, a pause, and trust."""

from __future__ import annotations

import json
import os
import textwrap
from typing import TYPE_CHECKING, Any

from postman.address import Address, parse
from postman.cli.call import Call, note, require_yes
from postman.cli.verb import AS, CONFIG, HOME, TEAM, Flag, verb
from postman.errors import BadInput
from postman.office import caller, holding, trust
from postman.office.chart_cache import located
from postman.runtimes import NAMES_IN_WORDS
from postman.store import journal, locks
from postman.store.folder import StateFolder
from postman.text import counted, exact_span, quoted

if TYPE_CHECKING:
    from postman.team.binding import Bindings
    from postman.tmux.panes import Pane

DAEMON_BY_UP = "daemon_by_up"  # set in the store while `down` may stop the daemon
DURATIONS = ("retention", "per", "deny_after", "timeout")  # the trusted keys whose values are seconds


@verb(
    "Running",
    Flag("--foreground", "Stay in this terminal; Ctrl-C stops it."),
    Flag("--session", "The tmux session to serve, in place of this one.", "NAME"),
)
def start(call: Call, foreground: bool, session: str | None) -> None:
    """Start the daemon alone, for panes that you made yourself.

    A pane whose title is a node's name is bound to that node.
    """
    from postman.daemon import control
    from postman.daemon.main import serve
    from postman.team import binding

    office = call.office
    plan = binding.serve(office, session, _named_team(call))
    if foreground:
        serve(office.paths, on_ready=lambda: _report_start(call, plan, started=True))
    else:
        _report_start(call, plan, control.start(office))


@verb("Running")
def stop(call: Call) -> None:
    """Stop the daemon. Panes, agents and mail stay as they are."""
    from postman.daemon import control

    holding.wait(call.paths.home)  # with its folder just deleted, the daemon would seem not to run
    stopped = control.stop(StateFolder(call.paths.home))
    call.result({"stopped": stopped}, "daemon stopped" if stopped else "the daemon was not running")


@verb(
    "Running",
    Flag("node", "The node, a pool's member such as worker#2, or human for no role.", required=True),
    Flag("--pane", "A pane's id, such as %3, in place of this pane.", "ID"),
)
def bind(call: Call, node: str, pane: str | None) -> None:
    """Pin a pane to a node, whatever its title says."""
    from postman.team import binding

    member, bound = binding.bind(call.office, node, pane, _named_team(call))
    data = member_json(member, bound)
    if not pane and os.environ.get("POSTMAN_NODE", data["name"]) != data["name"]:
        call.warn("POSTMAN_NODE is set here and comes before the pin; run `unset POSTMAN_NODE`")
    role = "has no role now" if member.node == "human" else f"is {data['name']}, in team {member.team}"
    call.result(data, f"pane {bound.id} {role}")


@verb(
    "Running",
    Flag("node", "The node, or a member of a pool such as worker#2.", required=True),
    Flag("--agent", f"{NAMES_IN_WORDS}, unless the profile says.", "NAME"),
    Flag("--fresh", "Begin a new conversation, in place of resuming the last."),
    common=(CONFIG, HOME, TEAM, AS),
)
def exec_(call: Call, node: str, agent: str | None, fresh: bool) -> None:
    """Pin this pane to a node, and start its agent here as `up` would."""
    from postman.team import binding
    from postman.team.up import exec_agent, require_trust

    office = call.office
    member = caller.in_own_pane(office)
    if parse(node, office.team).node == "human":
        raise binding.no_such_member(office, parse(node, office.team))
    if not member or member != parse(node, office.team):
        member, _ = binding.bind(office, node, None, _named_team(call))
    require_trust(office, member)
    note(f"starting {member.label(member.team)}")  # tmux scrolls a dead pane's first line out of sight
    exec_agent(office, member, agent or "", fresh)


def _parse_lines(given: str) -> int:
    if not given.isdecimal() or len(given) > 9 or not int(given):
        raise BadInput("usage", f"--lines takes a whole number from 1 up, not {given[:20]!r}")
    return int(given)


@verb(
    "Seeing",
    Flag("node", "The node, or a member of a pool such as worker#2.", required=True),
    Flag("--lines", "The last N lines, with history, in place of the screen.", "N", read=_parse_lines),
)
def peek(call: Call, node: str, lines: int | None) -> None:
    """Print an agent's screen as plain text. No key is sent."""
    from postman.team import intervene

    screens = intervene.peek(call.office, node, lines)
    shown = [f"── {name} ──\n{text}" if name != node else text for name, text in screens]
    call.result({"screens": [each._asdict() for each in screens]}, "\n\n".join(shown))


@verb(
    "Running",
    Flag("node", "The node, or a member of a pool such as worker#2.", required=True),
    Flag("--fresh", "Begin a new conversation, in place of resuming the last."),
)
def restart(call: Call, node: str, fresh: bool) -> None:
    """End an agent and its tools, and start it again in its pane. Its requests stay open."""
    from postman.team import intervene

    office = call.office
    restarted = intervene.restart(office, node, fresh)
    names = [member.label(office.team) for member in restarted]
    if not locks.daemon_running(office.store.folder):
        call.warn("the daemon is not running, so nobody is told to carry on; run `postman start`")
    how = " afresh" if fresh else ""
    look = call.command(f"peek {quoted(node)}")
    call.result({"restarted": names}, f"restarted {', '.join(names)}{how}; `{look}` shows the screen")


@verb("Running", Flag("node", "One node, or a member such as worker#2, in place of the whole team."))
def pause(call: Call, node: str | None) -> None:
    """Pause the team or one agent. Mail is kept, and nobody is woken until `resume`."""
    from postman.team import intervene

    names = intervene.pause(call.office, node)
    undo = call.command(f"resume {quoted(node)}" if node else "resume")
    call.result({"paused": names}, f"paused {', '.join(names)}; `{undo}` goes on")


@verb("Running", Flag("node", "One node, or a member such as worker#2, in place of the whole team."))
def resume(call: Call, node: str | None) -> None:
    """End a pause, and try a limited agent again now."""
    from postman.team import intervene

    names = intervene.resume(call.office, node)
    call.result({"resumed": names}, f"resumed {', '.join(names)}" if names else "nothing was paused")


@verb("Running", Flag("--yes", "Approve without asking.", short="-y"))
def trust_(call: Call, yes: bool) -> None:
    """Review and approve the chart's commands, hooks and doors."""
    names = review(call, yes)
    call.result({"trusted": names}, "trusted" if names else "nothing new to trust")


def _named_team(call: Call) -> str | None:
    """Return the team that the caller named, or None, which means the tmux session's own."""
    return call.office.team if call.values["team"] or os.environ.get("POSTMAN_TEAM") else None


def member_json(member: Address, pane: Pane) -> dict[str, Any]:
    return {"name": member.label(member.team), "team": member.team, "pane": pane.id}


def _report_start(call: Call, plan: Bindings, started: bool) -> None:
    office = call.office
    pid = locks.daemon_pid(office.store.folder)
    if started and not any(pane.made for pane in plan.bound.values()):
        office.store.set_meta(DAEMON_BY_UP, None)
    lines = [f"daemon {'started' if started else 'already running'} (pid {pid})"]
    for team, session in {pane.team: pane.session_name for pane in plan.panes if pane.team}.items():
        seats = [f"{each.label(team)} {pane.id}" for each, pane in plan.bound.items() if each.team == team]
        lines.append(f"team {team}, in session {session}: {', '.join(seats) or 'no pane is bound yet'}")
    if len(lines) == 1 and office.paths.user_level:
        lines.append("no session has a pane titled with a node's name yet")
    elif len(lines) == 1:
        lines.append("no tmux session is served: run this inside one, or add --session NAME")
    lines += [f"pane {pane.id} is not bound: {why}" for pane, why in plan.unbound]
    if plan.unbound:
        lines.append(f"to bind one: postman bind NODE --pane {plan.unbound[0][0].id}")
    data = {
        "daemon": {"running": True, "pid": pid, "started": started},
        "bound": [member_json(member, pane) for member, pane in plan.bound.items()],
        "unbound": [{"pane": pane.id, "title": pane.title, "reason": why} for pane, why in plan.unbound],
    }
    warn_of_trust(call)
    call.result(data, "\n".join(map(wrapped, lines)))


def wrapped(line: str, indent: int = 2, used: int = 0) -> str:
    """Fold prose to fit 80 columns. A command after it gets a line of its own, to be copied whole."""
    prose, colon, command = line.partition(": postman ")
    if len(line) + used <= 80:
        return line
    rows = textwrap.wrap(
        prose + colon[:1], max(30, 80 - indent), break_long_words=False, break_on_hyphens=False
    )
    return f"\n{' ' * indent}".join([*rows, f"postman {command}"] if command else rows)


def warn_of_trust(call: Call) -> None:
    if changed := trust.changes(call.office.chart, call.office.paths):
        call.warn(
            f"{counted(len(changed), 'setting')} in the chart will not apply until you run `postman trust`"
        )


def review(call: Call, yes: bool = False) -> list[str]:
    """Show a person the settings that need trust, and record their approval.

    Returns the settings' names, and raises Refused if they were not approved.
    """
    from postman.chart.compile import compile_chart

    office = call.office
    chart = compile_chart(office.paths.chart)  # the file itself: an agent can write the cached chart
    if chart.errors:
        raise BadInput("invalid_chart", f"{located(chart, chart.errors[0])}\nMend it before you trust it")
    changes, values = trust.changes(chart, office.paths), trust.wanted(chart, office.paths)
    if changes:
        note(f"These settings in {office.paths.chart} run as you, outside any sandbox:")
        for name, before, after in changes:
            note(f"  {name}: {_printable(_with_units(name, after))}")
            if before is not None:
                note(f"    was: {_printable(_with_units(name, before))}")
        if not yes:
            require_yes("Trust them?", "nothing was trusted")
    names = [name for name, _, _ in changes]
    if values != trust.approved(office.paths):
        trust.approve(office.paths, values)
        journal.record(office.store, office.anyone, "trusted", settings=names)
    return names


def _with_units(key: str, value: object) -> object:
    """Return a setting with its durations as a chart has them. They are kept in seconds."""
    if isinstance(value, dict):
        return {name: _with_units(name, inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_units(key, inner) for inner in value]
    return exact_span(value) if key in DURATIONS and isinstance(value, float) else value


def _printable(value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return "(removed)" if value is None else json.dumps(value, ensure_ascii=False)
