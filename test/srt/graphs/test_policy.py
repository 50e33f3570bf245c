import pytest
from sglang_guards.check.analysis import frozen_kernels
from sglang_guards.graphs import setting
from sglang_guards.graphs.policy import Facts, GraphSetting, Mode, decide
from sglang_guards.trace.events import Kernel

AT_RISK = Facts((10, 0), "trtllm_mha", {"sglang": "1.0.1"}, 131073, Mode.FULL, explicit=False)


@pytest.mark.parametrize(
    ("change", "mode"),
    [
        ({}, Mode.PIECEWISE),
        ({"context_length": 131072}, Mode.FULL),
        ({"capability": (9, 0)}, Mode.FULL),
        ({"capability": (10, 3)}, Mode.PIECEWISE),
        ({"capability": (12, 0)}, Mode.PIECEWISE),
        ({"capability": (13, 0)}, Mode.FULL),
        ({"capability": None}, Mode.FULL),
        ({"backend": "trtllm_mla"}, Mode.PIECEWISE),
        ({"backend": "flashinfer"}, Mode.FULL),
        ({"backend": "dsv4"}, Mode.FULL),
        ({"backend": "dsa/flashmla_kv"}, Mode.FULL),
        ({"backend": "dsa/trtllm"}, Mode.DISABLED),
        ({"obstacle": "speculative decoding"}, Mode.DISABLED),
    ],
)
def test_the_rule_steps_down_only_as_far_as_it_must(change, mode):
    decision = decide(AT_RISK._replace(**change), GraphSetting.LONG_CONTEXT)
    assert decision.mode is mode
    if mode is Mode.FULL:
        assert decision.warning is None
    else:
        assert "over 131072" in decision.warning and "--cuda-graph-backend-decode full" in decision.warning


def test_by_default_it_holds_only_for_versions_that_are_shown_to_switch():
    assert decide(AT_RISK) == (Mode.FULL, None)
    assert decide(AT_RISK, switching={("sglang", "0.5.20")}).mode is Mode.FULL
    assert decide(AT_RISK, switching={("sglang", "1.0.1")}).mode is Mode.PIECEWISE


@pytest.mark.parametrize("chosen", [GraphSetting.LONG_CONTEXT, GraphSetting.PIECEWISE])
@pytest.mark.parametrize("mode", Mode)
def test_an_explicit_choice_stands(mode, chosen):
    decision = decide(AT_RISK._replace(requested=mode, explicit=True), chosen)
    assert (decision.mode, decision.warning is not None) == (mode, mode is Mode.FULL)


def test_piecewise_can_be_had_anywhere_or_it_says_why_not():
    hopper = AT_RISK._replace(capability=(9, 0), backend="fa3", context_length=4096)
    assert decide(hopper, GraphSetting.PIECEWISE).mode is Mode.PIECEWISE
    for facts, chosen in (
        (hopper, GraphSetting.PIECEWISE),
        (hopper._replace(requested=Mode.PIECEWISE), GraphSetting.AUTO),
    ):
        mode, warning = decide(facts._replace(backend="dsv4"), chosen)
        assert mode is Mode.DISABLED and "does not support the dsv4 attention backend" in warning


def test_the_setting():
    assert [setting.read({setting.NAME: value}) for value in ("", " Piecewise")] == [
        GraphSetting.AUTO,
        GraphSetting.PIECEWISE,
    ]
    with pytest.raises(ValueError, match="use auto, long-context, piecewise"):
        setting.read({setting.NAME: "1"})


def compare(*steps):
    """Each step is (eager, replayed). A kernel is a letter, and a capital one prepares the inputs."""

    def kernels(names):
        return [Kernel(name, "a.py:1", name.islower()) for name in names]

    switch = frozen_kernels.compare(
        [frozen_kernels.Length(10**n, *map(kernels, step)) for n, step in enumerate(steps, 1)]
    )
    return switch and (switch.kernel.name, switch.is_wrong)


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        pytest.param([("ns", "ns"), ("nl", "ns")], ("l", True), id="the short kernel is frozen"),
        pytest.param([("n", "n"), ("nl", "n")], ("l", True), id="a step for long contexts is left out"),
        pytest.param([("s", "s"), ("m", "s"), ("s", "s")], ("m", False), id="only the middle differs"),
        pytest.param([("ns", "nlS"), ("nl", "nlL")], ("s", True), id="the long one, on the other's inputs"),
        pytest.param([("ns", "nlL"), ("nl", "nlL")], ("s", False), id="the long one, on its own inputs"),
        pytest.param([("ns", "ns"), ("nl", "nl")], None, id="one graph for each branch"),
        pytest.param([("n", "nl"), ("nl", "nl")], None, id="eager skips work that a graph always does"),
        pytest.param([("na", "nb"), ("na", "nb")], None, id="the graph differs, but not by length"),
        pytest.param([("nS", "n"), ("nL", "n")], None, id="only eager preparation differs"),
    ],
)
def test_which_differences_a_replay_would_get_wrong(steps, found):
    assert compare(*steps) == found
