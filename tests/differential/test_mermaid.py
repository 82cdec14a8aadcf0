"""Our parser beside Mermaid's own. `SEEDS=100000 make test-mermaid` looks further."""

import os

import pytest

from postman.chart.mermaid import parse
from tests.chart.mermaid import generate
from tests.chart.mermaid.test_cases import CASES
from tests.chart.mermaid.test_grammar import DRAWN, UNDRAWABLE
from tests.chart.mermaid.test_rewrite import edits
from tests.differential.real_mermaid import Picture, draw, ours

SEEDS = range(int(os.environ.get("SEEDS", "3000")))
pytestmark = pytest.mark.timeout(180 + len(SEEDS) / 10)


def beside(sources):
    return zip(sources, map(parse, sources), draw(sources), strict=True)


def test_a_well_formed_flowchart_is_read_as_mermaid_draws_it():
    sources = [generate.flowchart(seed) for seed in SEEDS]
    sources += [case["source"] for case in CASES if case["expect"] == "accept"]
    sources += [f"graph LR\n{body}\n" for body, _ in DRAWN]
    for source, flowchart, picture in beside(sources):
        assert not flowchart.problems, source
        assert ours(flowchart) == picture, source


def test_a_mistyped_flowchart_is_never_read_otherwise_in_silence():
    compared = 0
    for source, flowchart, picture in beside([generate.mistyped(seed) for seed in SEEDS]):
        if isinstance(picture, Picture) and not flowchart.problems:
            assert ours(flowchart) == picture, source
            compared += 1
    assert compared > len(SEEDS) / 4


def test_what_we_say_mermaid_cannot_draw_it_cannot():
    for source, _, picture in beside([f"graph LR\n{body}\n" for body, _ in UNDRAWABLE]):
        assert not isinstance(picture, Picture), source


def test_mermaid_draws_an_edited_flowchart_as_we_read_it():
    sources = [source for made in filter(None, map(edits, SEEDS[::3])) for source in made[-3:]]
    for source, flowchart, picture in beside(sources):
        assert ours(flowchart) == picture, source
