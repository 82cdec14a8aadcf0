"""A lean record behaves as the standard library's named tuple does."""

from __future__ import annotations

import copy
import inspect
import pickle
import sys
import typing

import pytest

from postman import lean


class Lean(lean.NamedTuple):
    name: str
    values: tuple = ()
    count: int = 0

    @property
    def loud(self):
        return self.name.upper()


class Standard(typing.NamedTuple):
    name: str
    values: tuple = ()
    count: int = 0

    @property
    def loud(self):
        return self.name.upper()


def matched(kind):
    match kind("a", count=2):
        case kind(name, _, count=count):
            return name, count


USES = [
    "tuple(kind('a')), tuple(kind(count=1, name='b')), tuple(kind('c', (1,), 2))",
    "kind('a').loud, kind('a', count=3).count, hash(kind('a')), kind('a') == ('a', (), 0)",
    "kind._fields, kind._field_defaults, kind.__module__, list(inspect.signature(kind).parameters)",
    "repr(kind('a')._replace(count=2)).removeprefix(kind.__name__), kind._make('abc')._asdict()",
    "kind._make(iterable='abc')",
    "type(back := pickle.loads(pickle.dumps(kind('a')))) is kind, back, copy.deepcopy(kind('b')).name",
    "matched(kind)",
]
MISTAKES = [
    "kind()",
    "kind('a', (), 0, 1)",
    "kind('a', name='b')",
    "kind('a', size=1)",
    "kind._make('ab')",
    "kind('a')._replace(size=1)",
    "setattr(kind('a'), 'name', 'b')",
    "setattr(kind('a'), 'size', 1)",
]


def tried(code, kind):
    return eval(code, {"kind": kind, "matched": matched, "copy": copy, "inspect": inspect, "pickle": pickle})


@pytest.mark.parametrize("use", USES)
def test_a_use_gives_the_same(use):
    assert tried(use, Lean) == tried(use, Standard)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_the_same(mistake):
    with pytest.raises((TypeError, ValueError, AttributeError)) as standard:
        tried(mistake, Standard)
    with pytest.raises(standard.type):
        tried(mistake, Lean)


def test_a_variable_that_a_debugger_adds_is_no_field():
    def debugger(frame, event, argument):
        frame.f_locals["added"] = 5

    earlier = sys.gettrace()
    sys.settrace(debugger)
    try:
        record = Lean("a")
    finally:
        sys.settrace(earlier)
    assert record == ("a", (), 0)
