"""Under DP attention, no layer of GLM's vision tower sums over another DP rank."""

import contextlib
import importlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

BLOCK = {"dim": 64, "intermediate_dim": 128, "num_heads": 4}
SIZES: dict[str, dict[str, Any]] = {
    "Glm4vPatchMerger": {"d_model": 64, "context_dim": 128},
    "Glm5NextVisionBlock": BLOCK | {"swiglu_limit": 10.0},
}


def sums_over_all_ranks(options: Any) -> bool:
    is_whole = options.get("use_data_parallel") or options.get("tp_size") == 1
    return not (is_whole or options.get("use_dp_attention_reduce"))


def probe(*targets: str) -> None:
    from sglang.srt.layers import dp_attention
    from sglang.srt.models import glm4v

    for target in targets:
        path, _, name = target.removesuffix(".__init__").partition(":")
        module, summing = importlib.import_module(path), mock.Mock()
        stand_ins = (
            (dp_attention, "is_dp_attention_enabled", lambda: True),
            (glm4v, "is_dp_attention_enabled", lambda: True),
            (glm4v, "get_parallel", lambda: SimpleNamespace(tp_size=2, tp_rank=0)),
            (glm4v, "MergedColumnParallelLinear", mock.Mock()),
            (glm4v, "ReplicatedLinear", mock.Mock()),
            (glm4v, "SiluAndMul", mock.Mock()),
            (glm4v, "RowParallelLinear", summing),
            (module, "VisionAttention", summing),
        )
        with contextlib.ExitStack() as stack:
            for owner, attribute, value in stand_ins:
                stack.enter_context(mock.patch.object(owner, attribute, value, create=True))
            getattr(module, name)(**SIZES.get(name, BLOCK))
        assert summing.called, f"{name} has no row-parallel layer"
        waiting = [
            call.kwargs["prefix"] for call in summing.call_args_list if sums_over_all_ranks(call.kwargs)
        ]
        assert not waiting, f"{name} sums over every DP rank in {', '.join(waiting)}"
