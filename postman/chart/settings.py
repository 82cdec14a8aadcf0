"""The office's settings, from the front matter."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from postman.chart.fields import MOST_PROBLEMS, Fields, in_ticks, suggestion
from postman.chart.model import OUTSIDE, ApprovalRule, Chart, CronJob, Settings, bare_name
from postman.chart.profile import command_line, read_hooks

KEYS = (
    *("ui_node", "due", "retention", "notify", "cron", "hooks", "approval", "doors", "relay"),
    *("reply_command", "skill_path"),
)
DOORS = ("mcp", "a2a", "slack", "line")
MODES = ("blocking", "advisory", "warn-only")
MOST_JOBS = 1000
_JOB_KEYS = ("name", "schedule", "timezone", "to", "message", "reply_required", "team")
_JOB_SPELLINGS = {"time_zone": "timezone", "tz": "timezone", "zone": "timezone", "body": "message"}
_SCHEDULES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def read_settings(fields: Fields, chart: Chart, approvers: Mapping[str, int]) -> Settings:
    """`chart` has its nodes and groups; `approvers` are those that a class marks, with their lines."""
    approval = fields.inner("approval").expect(("approver", "expires", "rules"))
    approver = _approver(approval, chart, approvers)
    return Settings(
        due=fields.duration("due", endless=True),
        retention=fields.duration("retention", endless=True),
        notify=command_line(fields, "notify"),
        hooks=read_hooks(fields),
        cron=_jobs(fields, chart),
        approver=approver,
        approval=_rules(approval, chart, approver),
        doors=_doors(fields),
        relay=fields.mapping("relay"),
        lines=fields.lines,
        reply_command=fields.text("reply_command"),
    )


def names_in(chart: Chart) -> set[str]:
    """Every name that stands for a node, with its team and without."""
    return {*chart.nodes, *(bare_name(name) for name in chart.nodes)}


def check_node(fields: Fields, key: str, name: str, known: Collection[str]) -> bool:
    if name not in known and len(fields.problems) < MOST_PROBLEMS:
        fix = suggestion(name, known, "draw it, or name one that is drawn")
        fields.fault(key, f"names {in_ticks(name)}, which is not in the chart; {fix}")
    return name in known


def _doors(fields: Fields) -> dict[str, Any]:
    doors = fields.inner("doors").expect(DOORS)
    return {name: doors.mapping(name) for name in doors.values}


def _approver(approval: Fields, chart: Chart, marked: Mapping[str, int]) -> str:
    named = approval.text("approver").lower()
    if named:
        check_node(approval, "approver", named, {"human", *names_in(chart)})
    first = named or next(iter(marked), "")
    if other := next((name for name in marked if name != first), ""):
        message = f"both `{first}` and `{other}` are named as the approver; there can be only one"
        approval.report("error", marked[other], message)
    return first


def _rules(approval: Fields, chart: Chart, approver: str) -> list[ApprovalRule]:
    everything = ApprovalRule(expires=approval.duration("expires") or ApprovalRule().expires)
    known = {"human", *names_in(chart)}
    rules = []
    for fields in approval.each("rules", "an approval rule", short="match"):
        fields.expect(ApprovalRule._fields, {"command": "match"})
        requester = fields.text("requester").lower()
        if requester not in ("", "*"):
            check_node(fields, "requester", requester, known)
        rules.append(
            ApprovalRule(
                match=fields.text("match"),
                requester=or_anything(requester),
                label=or_anything(fields.text("label")),
                category=or_anything(fields.text("category")),
                mode=fields.choice("mode", MODES),
                expires=fields.duration("expires") or everything.expires,
            )
        )
    if rules and not approver:
        approval.fault("rules", "has nobody to decide; add `approver: NODE` or `approver: human`")
    return [everything] if approver and approval.get("rules") is None else rules


def or_anything(value: str) -> str:
    return "" if value == "*" else value


def _jobs(settings: Fields, chart: Chart) -> list[CronJob]:
    entries = settings.each("cron", "a cron job")
    if len(entries) > MOST_JOBS:
        settings.fault("cron", f"has more jobs than the limit of {MOST_JOBS:,}")
        return []
    known = {*OUTSIDE, *names_in(chart), "@all", *(f"@{group}" for group in chart.groups)}
    jobs: dict[str, CronJob] = {}
    for fields in entries:
        job = _job(fields.expect(_JOB_KEYS, _JOB_SPELLINGS), chart, known)
        if job.name and job.name in jobs:
            fields.fault("name", "is taken by an earlier job; give each its own")
        jobs.setdefault(job.name, job)
    return list(jobs.values())


def _job(fields: Fields, chart: Chart, known: Collection[str]) -> CronJob:
    name = fields.required("name").strip()
    if name:
        fields.where = f"cron job {in_ticks(name)}"
    if len(name) > 64 or not name.isprintable() or set(name) & set("/,:#@"):
        fields.fault("name", "must be one line of 64 characters at most, with none of / , : # @")
    to = _recipients(fields, chart, known)
    return CronJob(
        name=name,
        schedule=_schedule(fields),
        to=to,
        message=fields.required("message"),
        timezone=_zone(fields),
        reply_required=fields.flag("reply_required"),
        team=fields.text("team").lower() or to.partition(",")[0].rpartition(":")[0] or "main",
    )


def _schedule(fields: Fields) -> str:
    written = " ".join(fields.required("schedule").split())
    schedule = _SCHEDULES.get(written.lower(), written)
    example = 'write minute, hour, day, month and weekday, such as "0 9 * * mon-fri"'
    try:
        if schedule:
            next(CronSim(schedule, datetime(2000, 1, 1)))
    except (CronSimError, ValueError) as fault:
        fields.fault("schedule", f"is not a cron schedule ({str(fault).lower()[:60]}); {example}")
    except StopIteration:
        fields.fault("schedule", f"never comes; {example}")
    return schedule


def _zone(fields: Fields) -> str:
    zone = fields.text("timezone")[:100]  # zoneinfo recurses once for each `/`
    try:
        return ZoneInfo(zone).key if zone else ""
    except (KeyError, ValueError, OSError):
        if len(fields.problems) < MOST_PROBLEMS:
            zones = available_timezones()
            city = [
                name for name in sorted(zones) if zone.lower() in (name.lower(), name.lower().split("/")[-1])
            ]
            fix = suggestion(city[0] if city else zone, zones, "write one such as UTC or Asia/Tokyo")
            fields.fault("timezone", f"names no time zone on this machine: {in_ticks(zone)}; {fix}")
        return ""


def _recipients(fields: Fields, chart: Chart, known: Collection[str]) -> str:
    addresses = [address.lower() for address in fields.texts("to")]
    if not addresses:
        fields.report("error", fields.line("to"), f"{fields.where} has no `to`; name a node")
    for address in addresses:
        name = bare_name(address).partition("#")[0]
        check_node(fields, "to", name, known)
        if name in chart.nodes and chart.nodes[name].profile.archived:
            fields.fault("to", f"names `{name}`, which is archived, so its mail is refused", "warning")
    return ",".join(addresses)
