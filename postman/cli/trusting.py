"""Showing a person the settings that need trust, and recording their answer."""

import json

from postman.chart.document import compile_chart
from postman.cli.call import Call, note
from postman.cli.confirming import require_yes
from postman.errors import BadInput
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
        if not yes:
            require_yes("Trust them?", "nothing was trusted")
    names = [name for name, _, _ in changes]
    if values != trust.approved(office.place):
        trust.approve(office.place, values)
        journal.record(office.store, office.anyone, "trusted", settings=names)
    return names


def _shown(value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return "(removed)" if value is None else json.dumps(value, ensure_ascii=False)
