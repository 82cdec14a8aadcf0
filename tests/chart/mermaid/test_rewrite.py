import random

import pytest

from postman.chart.mermaid import parse
from postman.chart.mermaid.rewrite import add_links, remove_links, remove_nodes, rename_nodes
from tests.chart.mermaid import generate


def drawn(body):
    return "graph LR\n" + "".join(f"  {line}\n" for line in body.split("\n"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a\nb\na --- b;", "a\nb"),
        ("x --> a[A] -->|go| b(B):::hot -.- c", "x --> a[A]\nb(B):::hot -.- c"),
        ("x --- a\na --- b\nb --- c", "x --- a\nb --- c"),
        ("a --> b & c & d", "a & b & c & d\na --> c & d"),
        ("a --> c & d & b", "a --> c & d\nb"),
        ("a & b & c & d\na & c ==> b & d", "a & b & c & d\na ==> d\nc ==> b & d"),
        ("a\nb\nb --> a; a --> c; a ~~~ b", "a\nb\na --> c; a ~~~ b"),
        ("a --> g\nsubgraph g\nb\nc\nend", "a\nsubgraph g\nb\nc\nend\na --> c"),
        (
            "a --> b --> c\nlinkStyle 0 color:red\nlinkStyle 0,1 color:tan",
            "a\nb --> c\nlinkStyle 0 color:tan",
        ),
        ("a e1@--> b\ne1@{ animate: true }\nclass e1,a hot", "a\nb\nclass a hot"),
        ("a\n%% why\n--> b --> c", "%% why\na\nb --> c"),
    ],
)
def test_unlinking_rewrites_only_what_it_must(before, after):
    assert remove_links(drawn(before), "a", "b") == drawn(after)


def test_a_removed_node_takes_its_styling_and_its_emptied_groups():
    before = (
        "a --> out\nsubgraph out\nsubgraph in [In]\ndirection TB\nb\nend\nend\nsubgraph spare\nend\n"
        'a --> b --> c[C]\nclass a,B,in hot\nstyle b fill:#eee\nclick b "x"'
    )
    assert remove_nodes(drawn(before), ["b"]) == drawn("a\nsubgraph spare\nend\nc[C]\nclass a hot")


def test_a_new_name_never_becomes_a_part_of_a_link_or_a_keyword():
    assert rename_nodes(drawn("a---b[b]"), {"b": "ops"}) == drawn("a--- ops[b]")
    assert rename_nodes(drawn("a-->b"), {"a": "x"}) == drawn("x -->b")
    assert rename_nodes(drawn("a---b"), {"a": "new-"}) == drawn("new- ---b")
    assert add_links(drawn("A\nclass A hot"), [("a", "---", "end")]) == drawn("A\nA --- End\nclass A hot")


def edits(seed):
    """A generated flowchart, two of its nodes, and its source after each kind of edit."""
    source, chance = generate.flowchart(seed), random.Random(seed)
    before = parse(source)
    if not before.routes:
        return None
    a, b = chance.choice(sorted(before.routes))
    new = chance.choice(["oak", "x", "end", "team1"])
    return (
        before,
        a,
        b,
        new,
        remove_links(source, a, b),
        remove_nodes(source, [a]),
        rename_nodes(source, {a: new}),
    )


def test_an_edit_of_any_flowchart_changes_nothing_else():
    for before, a, b, new, *sources in filter(None, map(edits, range(250))):
        unlinked, removed, renamed = map(parse, sources)
        assert unlinked.problems + removed.problems + renamed.problems == [], sources

        assert unlinked.routes == before.routes - {(a, b), (b, a)}, sources[0]
        assert list(unlinked.nodes) == list(before.nodes), sources[0]
        assert unlinked[2:5] == before[2:5], sources[0]

        assert removed.routes == {route for route in before.routes if a not in route}, sources[1]
        assert list(removed.nodes) == [node for node in before.nodes if node != a], sources[1]
        left = {group: [node for node in nodes if node != a] for group, nodes in before.groups.items()}
        assert removed.groups == {group: nodes for group, nodes in left.items() if nodes}, sources[1]

        assert renamed.routes == {tuple(new if end == a else end for end in route) for route in before.routes}
