"""Which error a failed rank's report names."""

import queue

import pytest
from sglang_guards import launch, patches, sim, trace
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


def kind_of_error_in(package, source, **names):
    """Raises in a file of that package's which has a name that nothing knows."""
    code = compile(source, f"{package.__path__[0]}/moved/anywhere.py", "exec")
    with pytest.raises(LookupError) as raised:
        exec(code, {"__name__": "renamed", **names})
    return describe(raised.value, simulated=False).kind


@pytest.mark.parametrize("package", [launch, sim, trace])
def test_the_checks_own_error_is_no_fault_wherever_its_file_lies(package):
    assert kind_of_error_in(package, "[][0]") == "gap"
    assert kind_of_error_in(package, "[][0]", PASSES_ON=(IndexError,)) == "exception"
    assert kind_of_error_in(package, "{}[0]", PASSES_ON=(IndexError,)) == "gap"


def test_a_patchs_error_is_a_fault():
    assert kind_of_error_in(patches, "[][0]") == "exception"
