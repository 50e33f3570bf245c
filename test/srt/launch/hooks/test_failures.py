"""Which error a failed rank's report names."""

import queue

import pytest
from sglang_guards.launch.hooks.failures import describe


def raised_while_handling(inner, outer, **cause):
    outer.__context__ = inner
    for name, value in cause.items():
        setattr(outer, f"__{name}__", value)
    return describe(outer, simulated=False).message


@pytest.mark.parametrize(
    ("inner", "outer", "named"),
    [
        (KeyError("IDLE"), Exception("Capture failed: 'IDLE'"), "KeyError: 'IDLE'"),
        (AssertionError(), Exception("Capture failed: "), "AssertionError"),
        (queue.Empty(), RuntimeError("no batch"), "RuntimeError: no batch"),
        (KeyError("IDLE"), RuntimeError("no batch"), "RuntimeError: no batch"),
    ],
)
def test_only_a_quoted_error_is_taken_for_the_cause(inner, outer, named):
    assert raised_while_handling(inner, outer) == named


def test_a_cause_that_was_disowned_stays_so():
    assert raised_while_handling(AssertionError(), RuntimeError("own"), cause=None) == "RuntimeError: own"


def test_a_printed_batch_is_cut_short():
    message = describe(ValueError("rows " * 5000), simulated=False).message
    assert message.startswith("ValueError: rows") and len(message) < 1100
