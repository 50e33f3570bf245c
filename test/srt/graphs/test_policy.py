import pytest
from sglang_guards.check.analysis import frozen_kernels
from sglang_guards.graphs import setting
from sglang_guards.graphs.policy import Facts, GraphSetting, KnownSwitch, Mode, decide, known_switch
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


@pytest.mark.parametrize(
    "chosen", [GraphSetting.LONG_CONTEXT, GraphSetting.PIECEWISE, KnownSwitch("above", 64)]
)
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
        for backend in ("dsv4", "dsa/flashmla_kv", "dsa/trtllm"):
            assert decide(facts._replace(backend=backend), chosen).mode is Mode.PIECEWISE
        mode, warning = decide(facts._replace(backend="qsa"), chosen)
        assert mode is Mode.DISABLED and "does not support the qsa attention backend" in warning


@pytest.mark.parametrize(
    ("change", "chosen", "switch"),
    [
        ({}, GraphSetting.LONG_CONTEXT, ("above", 131072)),
        ({"backend": "trtllm_mla"}, GraphSetting.LONG_CONTEXT, None),
        ({}, GraphSetting.PIECEWISE, None),
        ({"backend": "dsv4"}, KnownSwitch("below", 64), ("below", 64)),
        ({"requested": Mode.PIECEWISE, "explicit": True}, GraphSetting.LONG_CONTEXT, None),
        ({"requested": Mode.PIECEWISE, "explicit": True}, KnownSwitch("above", 64), None),
    ],
)
def test_full_graphs_stay_only_on_the_known_side_of_a_switch(change, chosen, switch):
    facts = AT_RISK._replace(**change)
    mode, warning = decide(facts, chosen)
    assert (mode, known_switch(facts, chosen)) == (Mode.PIECEWISE, switch)
    # A rank is shown the mode that its launcher chose.
    assert known_switch(facts._replace(requested=mode), chosen) == switch
    assert switch is None or "in steps {} {} tokens".format(*switch) in warning


@pytest.mark.parametrize(("side", "in_full_graph"), [("above", [1, 63, 64]), ("below", [64, 65, 1 << 40])])
def test_the_length_that_is_set_replays_the_full_graph(side, in_full_graph):
    chosen = setting.read({setting.NAME: f"piecewise-{side}:64"})
    assert chosen.value == f"piecewise-{side}:64"
    assert [length for length in (1, 63, 64, 65, 1 << 40) if length in chosen.full_lengths] == in_full_graph


def test_the_setting():
    assert [setting.read({setting.NAME: value}) for value in ("", " Piecewise")] == [
        GraphSetting.AUTO,
        GraphSetting.PIECEWISE,
    ]
    for value in ("1", "piecewise-above", "piecewise-above:-1", "piecewise-below:4k"):
        with pytest.raises(ValueError, match="use auto, long-context, piecewise, piecewise-above:TOKENS"):
            setting.read({setting.NAME: value})


def kernels(names):
    """A kernel is a letter, and a capital one prepares the inputs."""
    return [Kernel(name, "a.py:1", name.islower()) for name in names]


def compare(*steps):
    """Each step is (eager, replayed)."""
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


@pytest.mark.parametrize(
    ("eager", "held", "nearest"),
    [
        pytest.param({10: "ns", 64: "ns", 65: "nl", 1000: "nl"}, 10, (64, 65), id="it holds the short side"),
        pytest.param({10: "ns", 64: "ns", 65: "nl", 1000: "nl"}, 1000, (65, 64), id="it holds the long side"),
        pytest.param({10: "ns", 40: "nsm", 64: "ns", 1000: "nl"}, 10, (10, 40), id="a third kernel between"),
        pytest.param({10: "ns", 100: "nm", 1000: "nl"}, 100, None, id="it holds the middle"),
    ],
)
def test_how_far_a_graph_is_known_to_be_right(eager, held, nearest):
    steps = {tokens: kernels(names) for tokens, names in eager.items()}
    compared = [frozen_kernels.Length(tokens, steps[tokens], steps[held]) for tokens in (10, 1000)]
    bounds = frozen_kernels.bounds(compared, steps, held)
    assert (bounds and (bounds.right, bounds.wrong)) == nearest
