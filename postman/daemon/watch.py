"""Watching the bound panes: read each one's screen, and keep its member's state in the store.

`PaneWatcher` follows tmux. It keeps a `WatchedPane` for each member, whose `NudgeBackoff` says when the
next nudge is due. wake.py nudges.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from postman.address import Address, postman_itself
from postman.api import Office
from postman.chart.model import Chart, Profile
from postman.daemon.recovery import Recovery
from postman.daemon.state import Headway, Process, Sight, State, decide
from postman.errors import BadInput, Refused
from postman.mail import inbox
from postman.mail.messages import Message
from postman.office import causes, permissions, read
from postman.problems import Problem
from postman.runtimes.base import Reading
from postman.runtimes.hook_formats import ENDS_FAILED_TURNS
from postman.store import activity, journal, members
from postman.store.activity import Activity
from postman.store.members import Member
from postman.team import binding, intervene, up
from postman.team.binding import Bindings
from postman.text import one_line
from postman.timers import reminders
from postman.tmux import nudge, panes
from postman.tmux.panes import Pane
from postman.tmux.processes import foreground_job, is_stopped
from postman.tmux.screen import Occupant, View, capture, is_suspended, look
from postman.tmux.server import Server, script

NEW_MAIL_GAPS = (2.0, 10.0, 60.0, 300.0)  # seconds before new mail is announced, by nudges ignored
REPEAT_GAPS = (30.0, 120.0, 600.0)  # seconds before the same mail is announced again; then it stops
URGENT_GAP = 2.0
GAP_AFTER_POP = 2.0  # an agent that has just read one message is probably about to read the next
# For this long, a screen that is not understood counts as `starting`.
CLI_START_UP, PLAIN_START_UP = 30.0, 5.0
RESTARTS, RESTART_WINDOW = 3, 3600.0
# Seconds between looks at an idle agent's process. A stop mostly draws something, which is seen at once.
IDLE_PROCESS_POLL = 20.0


@dataclass
class NudgeBackoff:
    """When one member may be nudged again. Nudges merge, back off while nothing is read, and then stop."""

    ignored: int = 0  # nudges since it last read
    last_nudge_at: float = -inf
    last_read_at: float = -inf
    announced: set[int] = field(default_factory=set)  # the unread mail that it has been told of
    unheeded: bool = False  # it has had its chance to read, more than once

    def note_unread(self, unread: Sequence[Message], now: float) -> None:
        """Reset the back-off if the member has read any mail that it was told of, or has none left."""
        still_unread = self.announced & {message.seq for message in unread}
        if still_unread != self.announced or not unread:
            self.ignored, self.last_read_at, self.announced = 0, now if still_unread else -inf, still_unread
            self.unheeded = False

    def note_nudge(self, mail: Sequence[Message], now: float) -> None:
        self.ignored, self.last_nudge_at = self.ignored + 1, now
        self.announced |= {message.seq for message in mail}

    def due_at(self, mail: Sequence[Message]) -> float:
        """Return the time at which to announce this mail: -inf for at once, inf for never."""
        new = [message for message in mail if message.announced_at is None]
        if new and not self.ignored:
            return -inf
        if new:
            gap = NEW_MAIL_GAPS[min(self.ignored, len(NEW_MAIL_GAPS)) - 1]
            untried = any(message.urgent and message.seq not in self.announced for message in new)
            return self.last_nudge_at + (URGENT_GAP if untried else gap)
        if not mail or self.given_up:
            return inf
        if not self.ignored and self.last_read_at > -inf:
            return self.last_read_at + GAP_AFTER_POP
        latest = max(self.last_nudge_at, *(message.announced_at or 0 for message in mail))
        return latest + REPEAT_GAPS[max(0, self.ignored - 1)]

    def was_just_nudged(self, now: float) -> bool:
        """True if it was nudged so recently that it is probably about to read."""
        return bool(self.ignored) and now < self.last_nudge_at + REPEAT_GAPS[0]

    def note_idle(self, now: float) -> None:
        """Note a moment at which it could read, and its last nudge is known to have arrived."""
        self.unheeded |= self.ignored > 1 and not self.was_just_nudged(now)

    @property
    def given_up(self) -> bool:
        return self.ignored > len(REPEAT_GAPS)


@dataclass
class WatchedPane:
    """What the daemon knows about one bound pane and the agent in it."""

    address: Address
    pane: Pane
    profile: Profile  # as trusted
    started_at: float  # when its program was first seen
    occupant: Occupant = Occupant(Reading("not-ready"))  # noqa: RUF009  (it cannot change)
    agent_id: str = ""  # tells this agent from the next; empty until one is seen
    understood: bool = False  # whether this agent's screen has ever been read
    launching: bool = False  # `postman exec` is still starting the agent
    events: Activity = Activity()  # noqa: RUF009  (it cannot change)
    state: State = State("unknown")  # noqa: RUF009
    decided_from: tuple[object, ...] | None = None  # the evidence for a state that time alone cannot change
    stored_cause: tuple[str, float | None] | None = None  # and its end, as the timeline has them
    vacant_at: float = -inf  # when it was last captured with no agent in it
    heard_from: float = -inf  # earlier events are of the pane that the member had before
    looked_at: float = -inf  # when its screen was last known to be `screen_text`
    changed_at: float = -inf  # when that last changed
    working_at: float = -inf  # when it last showed a turn
    in_copy_mode: bool = False
    last_rows: Sequence[str] = ()  # the filled rows of its screen
    ended_after: float = 0.0  # as in `Sight`
    screen_text: str = ""
    screen_when_asked: str | None = None  # the screen when its hook reported a permission request
    captured_at: float = -inf  # by the real clock, as tmux's activity is
    agent_pid: int = 0  # of the last agent's job, which is out of sight while suspended
    let_go: bool = False  # its CLI has given up the terminal, as it does on Ctrl+Z
    suspended: bool = False
    process_seen_at: float = -inf  # when `suspended` was last worked out
    recovery: Recovery = field(default_factory=Recovery)
    progress: Headway = field(default_factory=Headway)
    stall_after: float = inf
    failure: str = ""  # why the last nudge did not arrive
    blocked_tries: int = 0  # nudges in a row that were called off, as typing was no longer safe
    retry_at: float = -inf  # no nudge before this, after one that was called off
    nudged_at: float = -inf  # when the last nudge began
    woken_at: float | None = None  # when it was woken without keys, until a turn shows that it was
    keyless_failure: str = ""  # why the last such wake brought no turn; typing then comes first
    owed_typing: bool = False  # that nudge is still to be typed
    backoff: NudgeBackoff = field(default_factory=NudgeBackoff)

    @property
    def gone(self) -> bool:
        return self.occupant.reading.state == "gone"

    def update(self, view: View, now: float) -> None:
        """Take in a new capture of the pane."""
        self.decided_from = None  # the screen is evidence too
        screen, was = view.screen, self.occupant
        job, was_launching = foreground_job(screen.pid), self.launching
        self.launching = up.is_launching(job.argv)
        self.occupant = look(view, None if self.launching else self.profile.patterns)
        self.in_copy_mode = view.held
        reading, runtime = self.occupant
        if (self.gone, runtime) != (was.reading.state == "gone", was.runtime) or was_launching:
            self.started_at, self.understood = now, False
        self.recovery.see(reading, now, first_sight=not self.understood)
        if reading.state in ("ready", "limited", "draft") or (runtime and reading.state == "busy"):
            self.understood = True
        if self.gone:
            self.agent_id, self.vacant_at = "", now
        elif runtime or self.understood or (self.pane.made and self.profile.command and not self.launching):
            self._note_agent(f"{self.pane.server},{self.pane.id},{job.pid}", bool(runtime))
        self.let_go = is_suspended(view, self.occupant)
        self.check_suspended()
        self.changed_at = self.changed_at if screen.capture == self.screen_text else now
        self.working_at = now if reading.working else self.working_at
        self.screen_text, self.looked_at = screen.capture, now
        self.last_rows = [row for row in screen.filled() if not row.startswith("Pane is dead")]
        self.progress.see(self.last_rows, now)

    def check_suspended(self) -> bool:
        stopped = bool(self.agent_pid) and is_stopped(self.agent_pid)
        self.suspended = stopped or (self.let_go and not self._is_starting(self.looked_at))
        self.process_seen_at = self.looked_at
        return self.suspended

    def _note_agent(self, agent_id: str, recognised: bool) -> None:
        # A plain program that hands the terminal to a child is still the same agent.
        if not self.agent_id or recognised or self.occupant.reading.state == "ready":
            self.agent_id, self.agent_pid = agent_id, pid_in(agent_id, self.pane)

    def still_asks(self, asking: str) -> bool:
        """True if the permission request that its hook reported is still open.

        Dismissing a dialog fires no hook. A known CLI's screen shows it; for others, a fresh prompt does.
        """
        reading, runtime = self.occupant
        if not asking:
            self.screen_when_asked = None
        elif self.screen_when_asked is None:
            self.screen_when_asked = self.screen_text
        if not asking or self.gone:
            return False
        if runtime:
            return reading.state in ("dialog", "not-ready")
        return reading.state != "ready" or self.screen_text == self.screen_when_asked

    def decide(self, now: float, asking: str, stored: Member, hook_waits: bool = False) -> None:
        """Set the member's state, from what is known of its events, its process and its screen.

        While its hook waits for a person's permission, the screen may show no dialog.
        """
        evidence = (self.events, self.suspended, asking, hook_waits, self.backoff.ignored)
        if evidence == self.decided_from:
            self.progress.rest(now)
            return
        reading, runtime = self.occupant
        unreadable = self._why_unreadable() if reading.state == "not-ready" or not self.understood else ""
        if self.suspended:
            process = Process("suspended")
        elif self.gone:
            last_line = one_line(self.last_rows[-1], 80) if self.pane.dead and self.last_rows else ""
            had_agent = bool(stored.occupant) or stored.state == "exited"
            process = Process("exited" if self.pane.dead or had_agent else "vacant", last_line)
        else:
            starting = unreadable and self._is_starting(now)
            process = Process(
                "starting" if starting else "running", "", bool(runtime and runtime.name in ENDS_FAILED_TURNS)
            )
        times = (self.looked_at, self.changed_at, self.working_at)
        sight = Sight(
            reading,
            unreadable,
            *times,
            self.in_copy_mode,
            self.still_asks(asking) or hook_waits,
            self.ended_after,
            failure=self.recovery.shown(reading, self.events, now),
        )
        self.state = decide(self.events, process, sight, asking)
        if self.state.between_turns:
            self.ended_after = self.events.progress_at
        self.recovery.note_state(self.state, self.events, now)
        if self.state.state not in ("working", "starting") or self.state.cause:
            self.progress.rest(now)
        if self.state.state == "idle" and not (self.failure or self.owed_typing):
            self.backoff.note_idle(now)
        if self.state.state in ("idle", "working") and not self.state.cause:
            self.state = self.state._replace(cause=self._silent_cause(now))
        settled = self.state.state == "idle" and not (
            self.state.cause or self.backoff.ignored or reading.working
        )
        self.decided_from = evidence if settled else None

    def is_typable(self, urgent: bool = False) -> bool:
        """True if a nudge may be typed now. A turn that the screen does not show is a turn all the same."""
        reading, runtime = self.occupant
        in_turn = self.state.state in ("working", "limited") and not self.state.between_turns
        seen = Occupant(reading._replace(working=reading.working or in_turn), runtime)
        closed = self.in_copy_mode or self.state.state == "needs_person"
        return self.understood and not closed and nudge.is_clear(seen, urgent)

    @property
    def progress_at(self) -> float:
        return self.progress.latest(self.events.progress_at)

    def _silent_cause(self, now: float) -> str:
        """Return the cause of a stop that no event and no notice tells of, if there is one."""
        if self.state.state == "working" and now - self.progress_at >= self.stall_after:
            return "stalled"
        return "not_reading" if self.backoff.unheeded else ""

    def hear(self, events: Activity) -> None:
        """Take in what the member's hooks last said, unless it was an earlier agent's."""
        self.events = events if events.progress_at >= max(self.vacant_at, self.heard_from) else Activity()

    def _is_starting(self, now: float) -> bool:
        """True if it is too early to expect a screen that can be read."""
        # A CLI that `up` starts may be behind a wrapper script, and not yet be recognised.
        cli = self.occupant.runtime or (
            self.pane.made and not self.profile.command and self.vacant_at == -inf
        )
        allowed = CLI_START_UP if cli else PLAIN_START_UP if self.profile.patterns else 0
        return self.launching or (not self.understood and now - self.started_at < allowed)

    def _why_unreadable(self) -> str:
        reading, runtime = self.occupant
        if runtime or (reading.state == "not-ready" and reading.why):
            return reading.why or "its screen is not understood"
        if self.profile.patterns and self.profile.prompt:
            return "its `prompt` has not shown"
        if self.profile.patterns:
            return "it shows no prompt such as `>`; set `prompt`"
        if self.profile.wake == "off":
            return "waking is off"
        return f"{one_line(self.pane.command, 30)} is no known agent CLI, and has no `wake: type`"


class _Synced(NamedTuple):
    """What the bindings were last worked out from. An empty one makes the next poll do it again."""

    chart: Chart | None = None
    change_mark: object = None  # commands such as `bind` change it in the store
    layout: Sequence[Pane] = ()


class PaneWatcher:
    """Keeps a `WatchedPane` for each bound pane, and the members' states in the store."""

    def __init__(self, office: Office) -> None:
        self.office, self.store = office, office.store
        self.watched: dict[Address, WatchedPane] = {}
        self.rows: dict[Address, Member] = {}
        self.plan = Bindings([])
        self._synced = _Synced()
        self._activity = activity.Follower(self.store.folder)

    @property
    def outdated(self) -> bool:
        """True if the chart, or a command such as `bind`, has changed the bindings since the last poll."""
        return self._synced.chart is not self.office.trusted or self._rebound()

    def poll(self, now: float) -> None:
        """List the panes, with one tmux call for each server, and capture those that have new output."""
        with binding.locked(self.office):
            seen, chart = binding.panes(self.office), self.office.trusted
            layout = [pane._replace(activity=0) for pane in seen]
            if self.outdated or layout != self._synced.layout:
                self.plan = binding.sync_bindings(self.office, seen)
                self._follow_plan(chart, now)
                self._synced = _Synced(chart, self.store.get_meta(binding.CHANGED), layout)
        output_at = {pane.where: pane.activity for pane in seen}
        for address, watched in self.watched.items():
            watched.looked_at = now
            resting = watched.state.state == "idle" and not watched.let_go
            if not (resting and 0 <= now - watched.process_seen_at < IDLE_PROCESS_POLL):
                watched.check_suspended()
            if watched.state.state == "working" and causes.waited_for(self.store, address):
                watched.progress.rest(now)
            if watched.events.state and (runtime := watched.occupant.runtime):
                watched.recovery.follow(self.store, address, runtime)
        self.capture(
            [each for each in self.watched.values() if output_at[each.pane.where] + 1 > each.captured_at], now
        )

    def capture(self, chosen: list[WatchedPane], now: float) -> None:
        """Read these panes' screens. If one's process has changed, the next poll binds afresh."""
        for socket in {each.pane.socket for each in chosen}:
            here, started = [each for each in chosen if each.pane.socket == socket], time.time()
            views = capture(Server(socket), [each.pane.id for each in here])
            for watched in here:
                view = views.get(watched.pane.id)
                if view and (view.screen.pid, view.screen.dead) == (watched.pane.pid, watched.pane.dead):
                    watched.update(view, now)
                    watched.captured_at = started
                else:
                    self._synced = _Synced()

    def store_states(self, now: float) -> None:
        """Store each state that has changed, and act on agents that have started or exited."""
        for address, events in self._activity.read(self.watched).items():
            self.watched[address].hear(events)
        if self._changes(now):
            with self.store.transaction():
                if not self._rebound():  # or these states may be of the wrong panes
                    for row, changes in self._changes(now):
                        self._apply(row, changes, now)

    def mark_unknown(self, cause: str) -> None:
        """Set the states to `unknown`, for when tmux does not answer."""
        self._synced = _Synced()
        for watched in self.watched.values():
            watched.captured_at = -inf
        for row in members.everyone(self.store):
            if row.pane and row.state not in ("paused", "exited") and row.detail != cause:
                members.update(self.store, row.address, state="unknown", detail=cause)

    def restart_exited(self, now: float) -> list[Problem]:
        """Restart exited agents that have `restart`. Return a problem for each that exits too often."""
        found = []
        for address, watched in self.watched.items():
            row = self.rows.get(address)
            if not (row and row.state == "exited" and watched.pane.dead and watched.profile.restart):
                continue
            name = address.label(address.team)
            if len(recent := _recent_restarts(row, now)) >= RESTARTS:
                found.append(Problem.of("restart_limit", name, team=address.team, count=RESTARTS))
                continue
            with self.store.transaction():
                members.update(self.store, address, restarts=" ".join(map(str, [*recent, int(now)])))
                journal.record(self.store, postman_itself(address.team), "restarted", node=address.node)
            respawn = panes.respawning(watched.pane.id, up.command(self.office, address))
            # Only while it is dead: `up` may have been quicker.
            Server(watched.pane.socket).run(
                ["if-shell", "-F", "-t", watched.pane.id, "#{pane_dead}", script(respawn)]
            )
            watched.pane, self._synced = watched.pane._replace(dead=False), _Synced()
        return found

    def restart_failed(self, watched: WatchedPane, fresh: bool, now: float) -> None:
        """Restart an agent whose failure no prompt can mend, if its profile allows and nothing is lost."""
        address, recent = watched.address, _recent_restarts(self.rows[watched.address], now)
        if (
            not (watched.profile.restart and watched.pane.made)
            or watched.in_copy_mode
            or len(recent) >= RESTARTS
        ):
            return
        watched.recovery.note_try(now)
        try:
            if fresh and not intervene.restart_if_idle(self.office, address):
                return
            if not fresh:
                intervene.restart(self.office, address.label(self.office.team))
        except (BadInput, Refused) as refusal:
            journal.record(
                self.store,
                postman_itself(address.team),
                "not_woken",
                node=address.node,
                reason=refusal.message,
            )
            return
        members.update(self.store, address, restarts=" ".join(map(str, [*recent, int(now)])))

    def _rebound(self) -> bool:
        return bool(self._synced.change_mark != self.store.get_meta(binding.CHANGED))

    def _follow_plan(self, chart: Chart, now: float) -> None:
        """Watch the panes that are now bound, keeping what is known of those whose process is the same."""
        before, self.watched = self.watched, {}
        for address, pane in self.plan.bound.items():
            node, watched = chart.node(address.team, address.node), before.get(address)
            if not node:
                continue
            if not watched or watched.pane.process != pane.process:
                moved = watched and watched.pane.where != pane.where  # the events were another agent's
                watched = WatchedPane(address, pane, node.profile, now, heard_from=now if moved else -inf)
                watched.agent_pid = pid_in(
                    (members.get(self.store, address) or Member(address)).occupant, pane
                )
            watched.recovery.retry = chart.settings.retry
            watched.stall_after = node.profile.stall_after or chart.settings.stall_after
            if (watched.pane._replace(activity=pane.activity), watched.profile) != (pane, node.profile):
                watched.pane, watched.profile, watched.captured_at = pane, node.profile, -inf
            self.watched[address] = watched

    def _changes(self, now: float) -> list[tuple[Member, dict[str, str]]]:
        """Return each member whose stored row is out of date, with the fields to change."""
        self.rows = {row.address: row for row in members.everyone(self.store)}
        paused, asking = members.pauses(self.store), members.asking(self.store)
        waiting = {each.member: each.asking for each in permissions.waiting(self.office.paths)}
        asking |= waiting
        found = []
        for address, row in self.rows.items():
            watched = self.watched.get(address)
            if watched and watched.captured_at == -inf:
                continue
            wanted = {"state": "no_pane", "occupant": ""}
            if watched:
                watched.decide(now, asking.get(address, ""), row, address in waiting)
                left = watched.gone and not watched.suspended
                occupant = "" if left else watched.agent_id or row.occupant
                wanted = {"state": watched.state.state, "detail": watched.state.detail, "occupant": occupant}
            if members.pause_covers(paused, address):
                wanted |= {"state": "paused", "detail": ""}
            changes = {key: value for key, value in wanted.items() if getattr(row, key) != value}
            new_cause = watched and wanted["state"] != "paused" and watched.stored_cause != _cause(watched)
            if changes or new_cause:
                found.append((row, changes))
        return found

    def _apply(self, row: Member, changes: dict[str, str], now: float) -> None:
        address, watched = row.address, self.watched.get(row.address)
        state = changes.get("state", row.state)
        cause, until = _cause(watched) if watched and state != "paused" else ("", None)
        since = watched.progress_at if watched and cause == "stalled" else None
        members.update(
            self.store, address, cause=cause, until=until, since=since, **changes | {"state": state}
        )
        if watched:
            self.store.afterwards(lambda: setattr(watched, "stored_cause", (cause, until)))
        self.rows[address] = row._replace(**changes)  # type: ignore[arg-type]
        if changes.get("state") in ("exited", "limited", "needs_person"):
            by = postman_itself(address.team)
            journal.record(self.store, by, changes["state"], node=address.node, member=address.label(""))
        if row.state == "needs_person" and "state" in changes:
            members.update_session(self.store, address, asking="")
        if "occupant" in changes and row.occupant:
            read.forget(self.store, address)
            if not changes["occupant"]:  # a new occupant's own launch or first hook sees to this
                inbox.resolve_handed(self.store, inbox.handed(self.store, address), got_it=False)
            if watched:
                watched.backoff, watched.failure = NudgeBackoff(), ""
                watched.woken_at, watched.keyless_failure, watched.owed_typing = None, "", False
        if watched and changes.get("occupant"):  # tell a new agent at once what the last one was told
            watched.backoff.last_read_at = now - GAP_AFTER_POP
        if changes.get("occupant") == "" and not self._comes_back(row, watched, now):
            screen = watched.last_rows if watched else ()
            reminders.tell_of_exit(self.store, self.office.trusted, address, screen)

    def _comes_back(self, row: Member, watched: WatchedPane | None, now: float) -> bool:
        """True if askers need no notice of this exit: the agent is restarted, or its whole team ended."""
        if watched:
            within_limit = len(_recent_restarts(row, now)) < RESTARTS
            return watched.pane.dead and watched.profile.restart and within_limit
        return not any(address.team == row.address.team for address in self.watched)


def pid_in(agent_id: str, pane: Pane) -> int:
    """Return the process id in an agent's id, or 0 if that agent was in another pane."""
    pid = agent_id.removeprefix(f"{pane.server},{pane.id},")
    return int(pid) if pid.isdecimal() and len(pid) < 10 else 0


def _cause(watched: WatchedPane) -> tuple[str, float | None]:
    return watched.state.cause, watched.state.until


def _recent_restarts(row: Member, now: float) -> list[int]:
    return [int(at) for at in row.restarts.split() if at.isdecimal() and now - int(at) < RESTART_WINDOW]
