import os
from importlib.resources import files

from postman.cli.call import Call
from postman.cli.verb import CONFIG, HOME, JSON, Flag, verb
from postman.errors import BadInput
from postman.office import place, trust
from postman.office.office import Office
from postman.templates import NAMES


@verb(
    "Running",
    Flag("--template", "team (the default), pair or pipeline.", "NAME"),
    common=(CONFIG, HOME, JSON),
)
def init(call: Call, template: str | None) -> None:
    """Write a postman.md to start from. It never overwrites one."""
    if (template := template or NAMES[0]) not in NAMES:
        raise BadInput("unknown_template", f"there is no template {template}; choose {', '.join(NAMES)}")
    path = os.path.expanduser(call.values["config"] or place.CHART)
    path = os.path.join(path, place.CHART) if os.path.isdir(path) else path
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    content = files("postman").joinpath(f"templates/{template}.md").read_bytes()
    try:
        with open(path, "xb") as file:
            file.write(content)
    except FileExistsError:
        raise BadInput(
            "chart_exists", f"{path} exists already, and was left alone; see `postman check`"
        ) from None
    with Office(place.find(path, call.values["home"]), door="cli") as office:
        if os.path.samefile(office.place.chart, path):  # in a linked worktree it may be the main one's
            trust.approve(office.place, trust.wanted(office.chart, office.place))
        names = list(office.chart.nodes)
    advice = "Start the team with `postman up --agent claude` (or codex, gemini, opencode)."
    call.result(
        {"chart": os.path.abspath(path), "nodes": names}, f"wrote {path}: {', '.join(names)}\n{advice}"
    )
