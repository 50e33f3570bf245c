"""A prefill that attention TP pads, in a graph against an eager step."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sglang_guards.check.analysis import values

pytestmark = pytest.mark.usefixtures("hopper", "graphs_on_a_shared_card")

# Without the setting, an eager step would take a dense kernel for prompts this short.
SERVE = "SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD=0 --tp 4 --ep 4 --attn-dp-size 2"
SERVE += " --kv-cache-dtype fp8_e4m3 --moe-runner-backend triton --cuda-graph-backend-decode disabled"
GRAPHS = ["--cuda-graph-backend-prefill", "breakable", "--cuda-graph-bs-prefill", "16", "64", "320"]
UNPATCHED = ["SGLANG_GUARDS_DISABLE=dsa-flashmla-padding"]


def test_flashmla_refuses_it_without_the_patch_and_answers_as_eagerly_with_it(answering):
    with ThreadPoolExecutor() as threads:
        eager, graphed, unpatched = (
            threads.submit(answering, [*settings, *SERVE.split()], preset="v3.2", overriding=graphs)
            for settings, graphs in (([], []), ([], GRAPHS), (UNPATCHED, GRAPHS))
        )
    distances = [*map(values.distance, eager.result().alone, graphed.result().alone)]
    print("logprobs differ from eager's by", distances)
    assert "num_splits must have shape" in str(unpatched.exception()) and max(distances) <= 0.125
