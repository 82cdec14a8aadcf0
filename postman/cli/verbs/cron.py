"""The chart's scheduled mail."""

from postman.cli.call import Call
from postman.cli.sending import post
from postman.cli.verb import Flag, verb
from postman.clock import stamp
from postman.store import locks


@verb("Running")
def cron_list(call: Call) -> None:
    """List the cron jobs, each with its next run."""
    from postman.office.post import cron

    store, chart = call.office.store, call.office.chart
    described, lines = [], []
    for job in chart.settings.cron:
        here, paused = cron.fires_here(store, chart), cron.is_paused(store, chart, job)
        at, owed = cron.next_run(store, job), [slot.id for slot in cron.open_requests(store, job)]
        fields = {"timezone": job.timezone or None, "next_run": stamp(at) if at else None}
        described.append(job._asdict() | fields | {"paused": paused, "local": here, "open": owed})
        notes = {
            "missed, so it catches up": bool(at and at <= store.now()),
            "paused": paused,
            "fired by another host": not here,
            f"still open: {', '.join(owed)}": bool(owed),
        }
        when = [cron.local_time(job, at) if at else "never", *(note for note in notes if notes[note])]
        lines += [f"{job.name}  {job.schedule}  -> {job.to}", f"  next: {'; '.join(when)}"]
    if lines and not locks.daemon_running(store.folder):
        call.warn("the daemon is not running, so no job fires; run `postman start`")
    none = "no cron jobs; add them under `cron` in postman.md's front matter"
    call.result({"jobs": described}, "\n".join(lines) or none)


@verb("Running", Flag("name", "The job.", "NAME", required=True))
def cron_run(call: Call, name: str) -> None:
    """Send a cron job's message now. Its schedule is not changed."""
    from postman.office.post import cron

    post(call, lambda: cron.fire(call.office, cron.named(call.office.chart, name)))
