import pytest
from sglang_guards.check.analysis import likeness
from sglang_guards.check.analysis.values import Output
from sglang_guards.launch.server.layout import Layout


def output(prompt, scenario="noise", off=0.0, dp_rank=0):
    return Output((prompt,), scenario, dp_rank, [prompt], [{prompt: -1 - off, 0: -5 - off}])


def judge(outputs, rounding, scenario=likeness.ROUNDING):
    plain = [output(1), output(2), *(output(prompt, scenario, off) for prompt, off in enumerate(rounding, 1))]
    return likeness.judge(outputs, plain, Layout(2, 2), None)


def test_a_token_that_one_does_not_list_is_at_best_as_likely_as_its_last():
    # The two chosen tokens are each at least 4 apart, and the shared one agrees.
    assert likeness.gap(output(1), output(2)) == 2


@pytest.mark.parametrize(
    ("rounding", "scenario", "tolerance"),
    [
        ((0, 0), "rounding", 0.02),
        ((0.01, 0.03), "rounding", 0.06),
        ((0, 0), "noise", 0.25),
        ((0.2, 0.2), "noise", 0.6),
    ],
)
def test_the_tolerance_follows_from_how_the_reference_takes_other_rounding(rounding, scenario, tolerance):
    assert judge([output(1)], rounding, scenario).tolerance == tolerance


def test_a_fault_that_only_one_scenario_has_is_not_averaged_away():
    outputs = [*[output(1), output(2)] * 20, output(1, "uneven", 0.1, dp_rank=1)]
    (fault,) = judge(outputs, (0.01, 0.01)).faults
    assert (fault.scenario, fault.ranks) == ("uneven", [1]) and "1 of 2 scenarios" in fault.message
