"""Real servers whose attention backend switches kernels at a length. One card is enough."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sglang_guards.check.analysis import values
from sglang_guards.check.traffic.client import Client
from sglang_guards.check.traffic.rounds import Prompt

pytestmark = pytest.mark.usefixtures("hopper")

SMALL = "--max-total-tokens 8192 --max-running-requests 8 --cuda-graph-max-bs-decode 4 --grammar-backend none"
SMALL += " --cuda-graph-backend-prefill disabled --sampling-backend pytorch --disable-flashinfer-autotune"
PIECEWISE = "SGLANG_GUARDS_DECODE_GRAPH=piecewise"
# Below the threshold, across it, and above it.
PROMPTS = [
    Prompt(tuple(random.Random(n).choices(range(10, 1000), k=n)), None, 24, True) for n in (9, 56, 300)
]


def test_full_graphs_give_wrong_tokens_and_piecewise_ones_do_not(serve, switching):
    def outputs(mode, *settings, options=""):
        _, url = serve(
            sglang="0.5.21", on="gpu", serve_args=[*settings, *switching, *f"{SMALL} {options}".split()]
        )
        client = Client(url, None, 600)
        assert client.server_info().graph_modes["decode"] == mode

        def ask(prompt):
            facts = client.generate(prompt)
            return values.Output.read(
                prompt.tokens, mode, 0, facts.output_token_logprobs, facts.output_top_logprobs
            )

        with ThreadPoolExecutor() as threads:
            # Three at once are padded to a graph of four.
            return [*map(ask, PROMPTS)], [*threads.map(ask, PROMPTS)]

    with ThreadPoolExecutor() as threads:
        started = (
            threads.submit(outputs, "disabled", options="--cuda-graph-backend-decode disabled"),
            threads.submit(outputs, "full"),
            threads.submit(outputs, "piecewise", PIECEWISE),
        )
    (eager, _), (full, _), (piecewise, batched) = (server.result() for server in started)
    for name, found in (("full", full), ("piecewise", piecewise), ("piecewise, batched", batched)):
        equal = [sum(map(int.__eq__, a.tokens, b.tokens)) for a, b in zip(eager, found, strict=True)]
        print(f"{name}: tokens equal to eager's: {equal}; {[*map(values.distance, eager, found)]}")
    assert full[0].tokens == eager[0].tokens
    assert full[2].tokens != eager[2].tokens
    assert [each.tokens for each in piecewise] == [each.tokens for each in eager]
    assert max(map(values.distance, eager, batched)) < 0.25


def test_the_check_finds_the_switch(check, switching):
    fault = check("--sglang 0.5.21 --on gpu --", *switching, SMALL).fault
    print(fault)
    assert (fault["kind"], fault["kernel"]) == ("graph", "_fwd_grouped_kernel_stage1")
    assert PIECEWISE in fault["message"]


def test_the_check_passes_under_the_policy(check, switching):
    outcome = check("--sglang 0.5.21 --on gpu --", PIECEWISE, *switching, SMALL)
    assert outcome.status == 0, str(outcome)
    assert outcome.report["graphs"]["decode"] == "piecewise" and "lengths" in outcome.report["requests"]
