import pytest

from tests.fuzz import run


@pytest.mark.parametrize("parser", run.PARSERS)
def test_a_few_spoiled_inputs_cause_no_traceback(parser):
    assert run.fuzz(parser, seed=0, more=lambda count: count < 20) == (20, [])


def spin(*_):
    while True:
        pass


@pytest.mark.parametrize(
    ("parser", "patience", "fault"), [(spin, 0.05, run.Hang), (lambda *_: [][0], run.HANG, IndexError)]
)
def test_the_fuzzer_notices_a_hang_and_a_traceback(monkeypatch, parser, patience, fault):
    monkeypatch.setitem(run.PARSERS, "faulty", (parser, "text"))
    monkeypatch.setattr(run, "HANG", patience)
    _, [(_, found)] = run.fuzz("faulty", seed=0, more=lambda count: count < 1)
    assert isinstance(found, fault)
