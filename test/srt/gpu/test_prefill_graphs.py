"""A prefill that attention TP pads, in a graph against an eager step."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sglang_guards.check.analysis import values

pytestmark = pytest.mark.usefixtures("hopper", "graphs_on_a_shared_card")

LAYOUT = "--tp 4 --ep 4 --attn-dp-size 2 --moe-runner-backend triton --cuda-graph-backend-decode disabled"
GRAPHS = ["--cuda-graph-backend-prefill", "breakable", "--cuda-graph-bs-prefill", "16", "64", "320"]
KERNELS = {
    "dsa-flashmla-padding": ("--kv-cache-dtype fp8_e4m3", "num_splits must have shape"),
    "dsa-fa3-padding": ("--dsa-prefill-backend fa3", "batch_size must be equal to batch_size_k"),
}


@pytest.mark.parametrize("patch", KERNELS)
def test_dsa_dies_without_its_patch_and_answers_as_eagerly_with_it(answering, patch):
    kernel, error = KERNELS[patch]
    serve = f"{LAYOUT} {kernel}".split()
    with ThreadPoolExecutor() as threads:
        eager, graphed, unpatched = (
            threads.submit(answering, [*settings, *serve], preset="v3.2", overriding=graphs)
            for settings, graphs in (([], []), ([], GRAPHS), ([f"SGLANG_GUARDS_DISABLE={patch}"], GRAPHS))
        )
    print("without it:", str(unpatched.exception()).count(error), "times", error)
    distances = [*map(values.distance, eager.result().alone, graphed.result().alone)]
    print("logprobs differ from eager's by", distances)
    assert error in str(unpatched.exception()) and max(distances) <= 0.125
