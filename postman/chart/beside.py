"""A node in the files that tmux-a2a-postman keeps beside postman.md: postman.toml and nodes/."""

import os
import re
from pathlib import Path

from postman.chart.model import Chart
from postman.chart.outline import canonical
from postman.chart.saving import TextFile
from postman.errors import BadInput


def files(chart: Chart) -> list[Path]:
    folder = Path(chart.path).parent
    found = [folder / "postman.toml", *sorted(folder.glob("nodes/*"))]
    return [file for file in found if file.suffix in (".md", ".toml") and file.is_file()]


def own_files(chart: Chart, name: str) -> list[Path]:
    return [file for file in files(chart) if file.parent.name == "nodes" and canonical(file.stem) == name]


def check_free(chart: Chart, name: str) -> None:
    if own := own_files(chart, name):
        raise BadInput("name_taken", f"{own[0]} would become that agent's contract; move or delete it first")


def rename(chart: Chart, old: str, new: str) -> None:
    """`chart` is as it was before. Doing this twice changes nothing."""
    for file in files(chart):
        if file.suffix == ".toml" and (str(file) in chart.sources or file in own_files(chart, old)):
            toml = TextFile(str(file))
            toml.write(_renamed(toml.text, old, new))
    for file in own_files(chart, old):
        os.rename(file, file.with_stem(new))


def _renamed(toml: str, old: str, new: str) -> str:
    """Its table's heading and the keys that name a node, but nothing inside a text of several lines."""
    place = r"""^[ \t]*(?:\[[ \t]*["']?|(?:ui_node|requester|representative)[ \t]*=[ \t]*["'])"""
    pattern = rf"""(?ims)("{{3}}|'{{3}}).*?\1|({place}){re.escape(old)}(?=["']|[ \t]*\])"""
    return re.sub(pattern, lambda found: found[2] + new if found[2] else found[0], toml)
