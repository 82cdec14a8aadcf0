"""Waking agents: nudge those that have mail to hear of, with no key where the CLI allows.

`Wake` is the daemon's duty, and `Waker.round` is one pass. watch.py reads the panes, dealing.py says who is
to hear of what, and tmux/nudge.py types.
"""

import logging
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from math import inf
from typing import NamedTuple

from postman import background
from postman.address import MAIN, Address, postman_itself
from postman.api import Office
from postman.daemon.dealing import Dealer
from postman.daemon.duty import Duty
from postman.daemon.watch import CLI_START_UP, REPEAT_GAPS, PaneWatcher, WatchedPane
from postman.errors import MachineFault
from postman.mail import inbox, messages, slots
from postman.mail.messages import Message
from postman.problems import Problem
from postman.runtimes.hook_formats import CARRY_ON, MAIL
from postman.store import journal, members, problems
from postman.team.intervene import FreshStarts
from postman.team.turn import wake_listener
from postman.tmux import nudge
from postman.tmux.screen import redraw
from postman.tmux.server import NoServer, Server
from postman.tmux.status_bar import Border, Borders

log = logging.getLogger("postman")

POLL = 2.0  # seconds between listings of the panes
QUICK_POLL = 0.2  # between captures of a pane that is starting, or that fresh mail cannot reach yet
QUICK_POLL_FOR = 10.0  # for how long; after that a pane is captured only when it has new output
UNREADABLE_FOR, BLOCKED_FOR = 3.0, 60.0  # before status calls the wait a problem
REDRAW_AFTER = 10.0  # for which mail waits at a still screen, before that may be thought garbled
MIN_INTERVAL = 0.02  # between rounds, so that under a flood of mail one round serves many messages
LONGEST_ROUND = 25.0  # a longer one is reported as a fault
THREAD_TIMEOUT = 15.0  # for the first round, and for the last
TURN_TIMEOUT = 20.0  # for a turn to follow a wake without keys; Codex looks at its queue every ten seconds
QUEUE_TIMEOUT = 12.0
NO_TURN = "a wake without keys started no turn"
ARRIVED = {"submitted": "nudge", "knocked": "hook", "queued": "queue"}  # each with its name in the journal
FAILURES = {
    "not_queued": "its CLI's command did not queue the nudge; the daemon's log says why",
    "hidden": "it hides what is typed, as for a password",
    "no_key": "its key bindings leave no submit key that postman can send",
    "no_echo": "the nudge did not show in its composer",
    "unread": "the nudge is on its screen, but not alone in a composer, so it was not submitted",
    "ignored": "the nudge is in its composer, but the submit key was ignored",
}


class Wake(Duty):
    """Runs the `Waker` on its own thread, as tmux can be slow, and reports its faults."""

    def __init__(self, office: Office, request_tick: Callable[[], None]) -> None:
        super().__init__(office, request_tick)
        self._fault: BaseException | None = None
        self._round_began = inf
        self._ready = threading.Event()
        self._worker = background.Worker(
            "wake", self._round, retry=POLL, report=self._report, finish=self._finish
        )
        self._own_office = Office(office.paths, MAIN, door="daemon", clock=self.store.now)
        self._waker = Waker(self._own_office, self._worker.wake)
        self._worker.start()
        self._ready.wait(THREAD_TIMEOUT)  # so that a daemon that is ready has seen its panes

    def tick(self, now: float) -> float:
        self._worker.wake()
        if self._fault:
            raise self._fault.with_traceback(None)
        if time.monotonic() - self._round_began > LONGEST_ROUND:
            raise MachineFault(
                "daemon_fault",
                "it is held up, so nobody is woken; end any `postman up` or `bind` that is suspended, "
                "or run `postman stop` and `postman start`",
            )
        return inf

    def close(self) -> None:
        self._worker.stop()
        self._worker.join(THREAD_TIMEOUT)

    def _round(self) -> float:
        self._round_began = time.monotonic()
        self._own_office.store.check_in_place()
        return self._waker.round()

    def _report(self, fault: BaseException | None) -> None:
        changed = (fault is None) != (self._fault is None)
        self._fault, self._round_began = fault, inf
        if changed:
            self.request_tick()
        self._ready.set()
        if self._worker.woken:
            time.sleep(MIN_INTERVAL)

    def _finish(self) -> None:
        """Let the pending nudges end: one that is cut off would leave its text in a composer."""
        with self._own_office as office:
            while self._waker.pending and not self._fault:
                wait([each.outcome for each in self._waker.pending.values()], return_when=FIRST_COMPLETED)
                office.store.check_in_place()
                self._waker.record_finished(office.store.now())
            self._waker.borders.clear()


class PendingNudge(NamedTuple):
    """A nudge that is being typed or queued, on its own thread so that a slow pane delays no other."""

    watched: WatchedPane
    mail: Sequence[Message]
    outcome: Future[str]  # a key of `ARRIVED` or `FAILURES`, `held`, or the words of an error


class Waker:
    """Nudges the members that have unread mail, and reports those that cannot be woken."""

    def __init__(self, office: Office, request_round: Callable[[], object]) -> None:
        self.store, self.request_round = office.store, request_round
        self.watcher = PaneWatcher(office)
        self.pending: dict[Address, PendingNudge] = {}
        self.echo_timeout = nudge.ECHO_TIMEOUT
        self.borders = Borders()
        self._fresh = FreshStarts(office)
        self._dealer = Dealer(self.watcher, self._is_free)
        self._polled_at = -inf
        self._mail: dict[Address, list[Message]] = {}  # what each member is to be told of
        self._obstacles: dict[Address, str] = {}  # why a member is not woken
        self._redrawn_at: dict[Address, float] = {}

    def round(self, poll: bool = False) -> float:
        """Read the panes, store their states and start the nudges that are due.

        Returns the most seconds that may pass before the next round. `poll` lists the panes even if that
        is not yet due.
        """
        now = self.store.now()
        try:
            found, pause = self._poll_and_nudge(now, poll or time.monotonic() >= self._polled_at + POLL)
        except MachineFault as fault:
            if "tmux" not in fault.code:
                raise
            if isinstance(fault, NoServer):  # it has just ended, which the next poll shows
                self._polled_at = -inf
                return QUICK_POLL
            self.watcher.mark_unknown("tmux does not answer")
            found, pause = [Problem.of("nobody_woken", cause=str(fault))], POLL
        problems.report(self.store, "wake", found)
        return max(MIN_INTERVAL, min(pause, self._polled_at + POLL - time.monotonic()))

    def record_finished(self, now: float) -> None:
        """Record the outcome of each nudge that has ended."""
        for address, (watched, mail, outcome) in list(self.pending.items()):
            if outcome.done():
                self._record(watched, mail, outcome.result(), now)
                del self.pending[address]

    def _poll_and_nudge(self, now: float, poll: bool) -> tuple[list[Problem], float]:
        """Return the problems found, and the seconds until a pane needs attention."""
        watcher = self.watcher
        self.record_finished(now)
        if poll or watcher.outdated:
            self._polled_at = time.monotonic()
            watcher.poll(now)
        watcher.store_states(now)
        self._take_back_mail(now)
        self._assign_mail(now)
        followed = [each for each in watcher.watched.values() if self._needs_quick_poll(each, now)]
        if stale := [each for each in followed if time.time() - each.captured_at > QUICK_POLL * 0.9]:
            watcher.capture(stale, now)
            watcher.store_states(now)
            self._assign_mail(now)
        self._await_turns(now)
        self._redraw_blocked(now)
        self._start_afresh()
        found = [*watcher.plan.problems, *watcher.restart_exited(now), *self._problems(now)]
        pause = min([QUICK_POLL if followed or watcher.outdated else inf, *self._nudge_those_due(now)])
        ours = [each for each in watcher.watched.values() if each.pane.made]
        self.borders.show({each.pane: self._border(each) for each in ours}, now)
        return found, pause

    def _take_back_mail(self, now: float) -> None:
        """Put back handed mail whose turn has stopped with no hook to say so, as after Esc."""
        resting = {address for address, each in self.watcher.watched.items() if each.state.between_turns}
        late = [each for each in inbox.handed(self.store) if now >= each.at + TURN_TIMEOUT]
        inbox.resolve_handed(self.store, [each for each in late if each.reader in resting], got_it=False)

    def _redraw_blocked(self, now: float) -> None:
        """Redraw each CLI whose screen keeps mail out, as stray output can pass for a draft or hide the box.

        Mostly the screen is right, so this is repeated only each time that the wait has doubled.
        """
        for address, mail in self._mail.items():
            watched = self.watcher.watched[address]
            reading, runtime = watched.occupant
            if not (mail and runtime and reading.state in ("draft", "not-ready")) or watched.in_copy_mode:
                continue
            since = min(each.sent_at for each in mail)
            due = max(since, watched.changed_at) + REDRAW_AFTER
            if watched.woken_at is None and now >= max(due, 2 * self._redrawn_at.get(address, since) - since):
                self._redrawn_at[address] = now
                background.start("redraw", partial(redraw, Server(watched.pane.socket), watched.pane.id))

    def _start_afresh(self) -> None:
        """Restart each `fresh` member that is between tasks. Its next task waits for the new conversation."""
        panes = self.watcher.watched
        chosen = [address for address, each in panes.items() if each.profile.fresh and each.pane.made]
        for address in self._fresh.due(chosen):
            watched = panes[address]
            if self._is_free(watched) and watched.woken_at is None:
                self._fresh.start(address)
                watched.captured_at = -inf
            elif self._state(watched) != "working":  # as with a draft, which must not hold up its mail
                continue
            self._mail.pop(address, None)

    def _border(self, watched: WatchedPane) -> Border:
        address, state = watched.address, self._state(watched)
        owes = self._dealer.counts.get(address.whole, messages.Tally()).owes
        if owes and address.member:
            owes = messages.tally(self.store, address).owes
        why = {"needs_person": watched.state.detail, "limited": watched.state.cause.replace("_", " ")}
        return Border(state, owes, why.get(state, ""))

    def _assign_mail(self, now: float) -> None:
        being_announced = {each.seq for pending in self.pending.values() for each in pending.mail}
        self._mail = self._dealer.deal(being_announced, now)

    def _is_free(self, watched: WatchedPane) -> bool:
        return self._state(watched) == "idle" and watched.is_typable() and watched.address not in self.pending

    def _needs_quick_poll(self, watched: WatchedPane, now: float) -> bool:
        """True if the pane is uncaptured or starting, or fresh mail waits until it is safe to type into."""
        if watched.captured_at == -inf or (
            self._state(watched) == "starting" and now - watched.started_at < QUICK_POLL_FOR
        ):
            return True
        fresh = any(now - message.sent_at < QUICK_POLL_FOR for message in self._mail.get(watched.address, ()))
        return fresh and not watched.is_typable()

    def _nudge_those_due(self, now: float) -> Iterator[float]:
        """Nudge each member that is due. Yield the seconds to wait for each that is not."""
        for address, mail in self._mail.items():
            watched, row = self.watcher.watched[address], self.watcher.rows.get(address)
            if (
                not row
                or address in self.pending
                or watched.woken_at is not None
                or not (mail or row.carry_on or watched.recovery.stopped)
            ):
                continue
            remedy = watched.recovery.remedy(watched.state)
            known = watched.understood or watched.state.between_turns
            if now - watched.started_at < CLI_START_UP and members.get_session(self.store, address).loading:
                yield QUICK_POLL
            elif row.carry_on and known and not (mail or self._was_cut_short(watched)):
                members.update(self.store, address, carry_on=False)
            elif remedy.action in ("restart", "afresh") and remedy.due <= now and not row.carry_on:
                self.watcher.restart_failed(watched, remedy.action == "afresh", now)
            elif (due := max(self._due_at(watched, mail, bool(row.carry_on)), watched.retry_at)) > now:
                yield due - now
            elif known and not watched.suspended and watched.check_suspended():
                yield 0.0  # it has stopped since the last look, which the next round stores
            elif known:
                self._nudge(watched, mail, now)

    def _due_at(self, watched: WatchedPane, mail: Sequence[Message], carry_on: bool) -> float:
        """Return the time of the next nudge. `carry_on` marks an agent that is to be told to go on."""
        if watched.owed_typing and watched.is_typable():
            return -inf
        if carry_on:  # with no mail to back off by, a way that fails is tried only now and then
            return watched.backoff.last_nudge_at + REPEAT_GAPS[-1] if watched.owed_typing else -inf
        if watched.recovery.stopped:
            return watched.recovery.remedy(watched.state).due
        return watched.backoff.due_at(mail)

    def _was_cut_short(self, watched: WatchedPane) -> bool:
        """True if the agent stopped with work left: at a failure, or with a request that it had read."""
        owes = any(slot.stage == "read" for slot in slots.owed(self.store, watched.address))
        return watched.recovery.stopped or (owes and watched.state.state != "working")

    def _await_turns(self, now: float) -> None:
        """See whether each wake without keys has brought a turn, and fall back to typing if it has not."""
        for address, watched in self.watcher.watched.items():
            if watched.woken_at is None:
                continue
            if max(watched.events.progress_at, watched.working_at) >= watched.woken_at:
                watched.woken_at, watched.keyless_failure = None, ""
            elif now >= watched.woken_at + TURN_TIMEOUT:
                watched.woken_at, watched.keyless_failure, watched.owed_typing = None, NO_TURN, True
                with self.store.transaction():
                    members.update(self.store, address, carry_on=not self._mail.get(address))
                    journal.record(
                        self.store,
                        postman_itself(address.team),
                        "not_woken",
                        node=address.node,
                        reason=NO_TURN,
                    )

    def _nudge(self, watched: WatchedPane, mail: Sequence[Message], now: float) -> None:
        """Wake the agent by the best way that is open: its listener, typing, or its CLI's queue."""
        reading, runtime = watched.occupant
        urgent = any(message.urgent and message.announced_at is None for message in mail)
        typable, between_turns = watched.is_typable(urgent), watched.state.between_turns
        watched.nudged_at = now
        # A nudge that was left in the composer would stay there unless it is submitted.
        typing_first = typable and (watched.keyless_failure or reading.holds_nudge)
        if (
            between_turns
            and not typing_first
            and wake_listener(self.store.folder, watched.address, bool(mail))
        ):
            self._record(watched, mail, "knocked", now)
        elif typable:
            pane = watched.pane
            order = nudge.Nudge(pane.id, pane.pid, watched.profile.patterns, bool(mail), urgent)
            self._start(watched, mail, partial(self._type, pane.socket, order))
        elif between_turns and runtime and watched.events.state:
            conversation = members.get_session(self.store, watched.address).id
            if command := runtime.queue(conversation, MAIL if mail else CARRY_ON):
                self._start(watched, mail, partial(_queue, command))

    def _start(self, watched: WatchedPane, mail: Sequence[Message], job: Callable[[], str]) -> None:
        outcome = background.start("nudge", job)
        self.pending[watched.address] = PendingNudge(watched, mail, outcome)
        outcome.add_done_callback(lambda _: self.request_round())

    def _type(self, socket: str, order: nudge.Nudge) -> str:
        try:
            return nudge.send(Server(socket), order, self.echo_timeout)
        except MachineFault as fault:
            return fault.message
        except Exception:
            log.exception("the nudge to pane %s failed", order.pane)
            return "it could not be typed"

    def _record(self, watched: WatchedPane, mail: Sequence[Message], outcome: str, now: float) -> None:
        """Note a nudge's outcome in the back-off and in the store."""
        watched.captured_at = -inf
        if outcome == "held":
            # A stalled program goes on looking ready, so each try waits longer than the last.
            watched.blocked_tries += 1
            watched.retry_at = now + min(QUICK_POLL * (watched.blocked_tries - 1) ** 2, QUICK_POLL_FOR)
            return
        watched.blocked_tries = 0
        by, arrived = postman_itself(watched.address.team), outcome in ARRIVED
        watched.backoff.note_nudge(mail, now)
        reason = "" if arrived else FAILURES.get(outcome, outcome)
        # A busy CLI takes a paste and its Enter in one read, and drops the Enter. The next try mends that.
        watched.failure = "" if outcome == "ignored" and watched.backoff.ignored == 1 else reason
        watched.woken_at = watched.nudged_at if outcome in ("knocked", "queued") else None
        watched.owed_typing = outcome == "not_queued"
        watched.recovery.note_try(now)
        with self.store.transaction():
            members.update(self.store, watched.address, carry_on=False)
            if arrived and mail:
                inbox.mark_nudged(self.store, watched.address, mail, ARRIVED[outcome])
            else:
                event = "told_to_carry_on" if arrived else "not_woken"
                journal.record(self.store, by, event, node=watched.address.node, reason=reason)

    def _state(self, watched: WatchedPane) -> str:
        row = self.watcher.rows.get(watched.address)
        return row.state if row else "unknown"

    def _problems(self, now: float) -> Iterator[Problem]:
        """Yield a problem for each member whose mail waits because it cannot be woken."""
        known, self._obstacles = self._obstacles, {}
        for address, mail in self._mail.items():
            watched = self.watcher.watched[address]
            # Another try proves nothing until it ends, nor does a turn in which nothing is read.
            unproven = mail and watched.failure and self._state(watched) == "working"
            if address in self.pending or unproven:
                why = known.get(address, "")
            else:
                why = self._obstacle(watched, mail, now) if mail else ""
            if why:
                self._obstacles[address] = why
                name = address.label(address.team)
                yield Problem.of("not_woken", name, why, team=address.team, pane=watched.pane.id)

    def _obstacle(self, watched: WatchedPane, mail: Sequence[Message], now: float) -> str:
        """Return why this mail has reached nobody; empty if the member's state already says why."""
        row = self.watcher.rows.get(watched.address)
        waited = max([now - each.sent_at for each in mail if each.announced_at is None], default=-inf)
        if not row or row.state not in ("idle", "typing", "unknown"):
            return ""
        if watched.failure and (waited > -inf or watched.backoff.ignored):
            return watched.failure
        if watched.owed_typing and not watched.is_typable():
            return f"{NO_TURN}, and it cannot be typed to"
        if row.state == "unknown" or watched.occupant.reading.state == "not-ready":
            return row.detail if waited > UNREADABLE_FOR and watched.woken_at is None else ""
        if watched.occupant.reading.working and waited > BLOCKED_FOR:
            return "its turn has ended, but its screen still looks busy"
        if watched.blocked_tries > 3 and row.state == "idle" and not watched.in_copy_mode:
            return "its program is not reading its input"
        if waited > BLOCKED_FOR and (watched.in_copy_mode or row.state == "typing"):
            return "it is in copy mode" if watched.in_copy_mode else "its composer holds a draft"
        return ""


def _queue(command: Sequence[str]) -> str:
    """Run a CLI's command that queues a nudge, away from any project's settings, and return the outcome."""
    try:
        subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", timeout=QUEUE_TIMEOUT, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("a nudge was not queued: %s %r", error, getattr(error, "stderr", b""))
        return "not_queued"
    return "queued"
