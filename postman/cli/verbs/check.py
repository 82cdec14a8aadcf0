import os
from contextlib import suppress

from postman.chart.document import compile_chart
from postman.chart.model import Chart, Problem
from postman.cli.call import Call, note
from postman.cli.verb import verb
from postman.doors import gate
from postman.errors import BadInput, PostmanError
from postman.office.hooks import turn_hooks
from postman.office.loading import located
from postman.office.office import Office
from postman.store.database import FILE
from postman.text import counted


@verb("Seeing")
def check(call: Call) -> None:
    """Validate and lint the chart. Exits 2 on errors."""
    call.on_failure = {"ok": False, "nodes": [], "routes": [], "groups": {}, "problems": []}
    place = call.place
    chart = compile_chart(place.chart)
    chart = chart._replace(
        problems=sorted([*chart.problems, *_beyond_the_parser(chart)], key=lambda each: each.line)
    )
    routes = sorted(
        [sender, recipient] for sender, recipients in chart.routes.items() for recipient in recipients
    )
    call.on_failure = data = {
        "ok": not chart.errors,
        "nodes": [
            {"name": node.name, "role": node.role, "entry": node.entry} for node in chart.nodes.values()
        ],
        "routes": routes,
        "groups": dict(chart.groups),
        "problems": [each._asdict() | {"file": each.file or chart.path} for each in chart.problems],
    }
    for problem in () if call.json else chart.problems:
        note(located(chart, problem._replace(message=f"{problem.level}: {problem.message}")))
    if chart.errors:
        summary = (
            located(chart, chart.errors[0])
            if call.json
            else f"the chart has {counted(len(chart.errors), 'error')}"
        )
        raise BadInput("invalid_chart", summary)
    if os.path.exists(f"{place.home}/{FILE}"):
        with suppress(PostmanError):
            Office(place).close()  # this is now the last good chart
    summary = f"ok: {counted(len(chart.nodes), 'node')}, {counted(len(routes), 'route')}"
    call.result(data, summary + (f", {counted(len(chart.problems), 'warning')}" if chart.problems else ""))


def _beyond_the_parser(chart: Chart) -> list[Problem]:
    """What only the higher layers know."""
    return [*gate.problems(chart), *turn_hooks.problems(chart)]
