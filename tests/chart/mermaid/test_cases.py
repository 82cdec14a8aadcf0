import json
from pathlib import Path

import pytest

from postman.chart.mermaid import parse

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_flowchart_gives_its_stated_result(case):
    flowchart = parse(case["source"])
    levels = {problem.level for problem in flowchart.problems}
    if case["expect"] == "refuse":
        assert "error" in levels
        return
    assert levels == ({"warning"} if case["expect"] == "accept-with-warning" else set()), flowchart.problems
    assert sorted(flowchart.nodes) == case["nodes"]
    assert sorted(map(list, flowchart.routes)) == case["routes"]
