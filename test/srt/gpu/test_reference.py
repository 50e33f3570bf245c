"""Real servers against the same random model on one rank."""

import pytest

pytestmark = pytest.mark.usefixtures("hopper")

TRITON = "--moe-runner-backend triton --attention-backend triton --sampling-backend pytorch"
TRITON += " --fp8-gemm-backend triton"
QWEN, DP2 = f"--preset qwen3-30b-a3b -- {TRITON}", "--tp 2 --attn-dp-size 2"
V4 = "SGLANG_DSV4_FP4_EXPERTS=0 --moe-runner-backend triton --mm-attention-backend sdpa"
HEALTHY = {
    "qwen3": f"{QWEN} {DP2} --ep 2",
    "qwen3-split": f"{QWEN} --tp 4 --attn-dp-size 2 --ep 4",
    "qwen3-no-ep": f"{QWEN} {DP2} --enable-dp-lm-head",
    "nemotron": f"--preset nemotron-3-nano -- {TRITON} {DP2}",
    "v3-no-ep": f"-- --model-path DENSE_MLA {TRITON} {DP2}",
    "v4": f"--preset v4-flash -- {V4} {DP2} --ep 2",
    "v4.1": f"--preset v4.1-flash -- {V4} {DP2} --ep 2",
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_server_matches(check, dense_mla, name):
    report = check("--sglang 0.5.21 --on gpu", HEALTHY[name].replace("DENSE_MLA", str(dense_mla))).passed
    print(name, report["reference"], report["logprob_difference"], report["tolerance"])
    assert report["reference"]["layout"] == "TP1 without DP attention"
    assert report["reference"]["logprob_difference"] <= report["reference"]["tolerance"]


def test_a_sum_made_twice_does_not(check, plant):
    root, _ = plant(
        "0.5.21",
        "srt/models/qwen3_moe.py",
        "return final_hidden_states.view(num_tokens, hidden_dim)",
        "from sglang.srt.distributed import tensor_model_parallel_all_reduce as total",
        "final_hidden_states = total(final_hidden_states)",
    )
    fault = check("--sglang", root, "--on gpu", HEALTHY["qwen3"]).fault
    print(fault["message"])
    assert (fault["kind"], fault["ranks"]) == ("reference", [0, 1])
