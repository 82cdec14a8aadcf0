"""Showing a person the settings that need trust, and recording their answer."""

import json
import sys

from postman.chart.document import compile_chart
from postman.cli.call import Call, note
from postman.errors import BadInput, Refused
from postman.office import trust
from postman.office.loading import located
from postman.store import journal


def review(call: Call, yes: bool = False) -> list[str]:
    """Returns the names of the settings that were approved, and raises Refused if they were not."""
    office = call.office
    chart = compile_chart(office.place.chart)  # the file itself: an agent can write the cached chart
    if chart.errors:
        raise BadInput("invalid_chart", f"{located(chart, chart.errors[0])}\nMend it before you trust it")
    changes, values = trust.changes(chart, office.place), trust.wanted(chart, office.place)
    if changes:
        note(f"These settings in {office.place.chart} run as you, outside any sandbox:")
        for name, before, after in changes:
            note(
                f"  {name}: {_shown(after)}" + (f"\n    was: {_shown(before)}" if before is not None else "")
            )
        if not yes and not (sys.stdin and sys.stdin.isatty()):
            raise Refused("not_approved", "nothing was trusted, as there is no terminal to ask on; add --yes")
        if not yes and not confirmed("Trust them?"):
            raise Refused("not_approved", "nothing was trusted")
    if values != trust.approved(office.place):
        trust.approve(office.place, values)
        journal.record(office.store, office.anyone, "trusted", settings=[name for name, _, _ in changes])
    return [name for name, _, _ in changes]


def confirmed(question: str) -> bool:
    sys.stderr.write(f"{question} [y/N] ")
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _shown(value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return "(removed)" if value is None else json.dumps(value, ensure_ascii=False)
