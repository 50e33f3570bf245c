"""Random weights that make the same model however it is sharded, and whose output depends on the prompt.

SGLang's dummy weights are all within 0.001 of zero, norms included, so every prompt gets the same logits.
Here each matrix is drawn whole, from its name, and SGLang's own loader cuts out the rank's share.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ...inventory import hooked
from ...trace import events, hooking

_LOGIT_SPREAD = 2
# A rounding error can swap a token's last expert for the next. A sharp router gives those two little weight.
_ROUTER, _ROUTER_SPREAD = re.compile(r"\b(gate|router)\.weight$"), 4
_E8M0_ONE = 127
# What writes to the residual stream is damped by this power of two, as in a trained model. Otherwise each
# layer amplifies the last one's FP8 rounding, and batch size alone moves a logprob by half a nat.
_WRITES_RESIDUAL = re.compile(r"\b(wo_b|o_proj|out_proj|down_proj|w2_weight|engram\.wkv)")
_DAMPING = -3
_PACKED = (torch.int8, torch.uint8)
_Load = Callable[[torch.Tensor], object]
# A matrix as a checkpoint would hold it: its name, its shape, and how it gets into the parameter.
_Whole = tuple[str, list[int], _Load]


def install() -> None:
    hooking.wrap(hooked.DUMMY_WEIGHTS, lambda fill, model, *args, **kwargs: randomise(model))


@torch.no_grad()
def randomise(model: torch.nn.Module) -> None:
    parameters, shapes = dict(model.named_parameters()), {}
    for name, parameter in parameters.items():
        if (value := _same_in_any_share(name, parameter, parameters)) is not None:
            parameter.data.copy_(value)
            continue
        layer = model.get_submodule(name.rpartition(".")[0])
        try:
            for key, shape, load in _wholes(name, parameter, layer):
                load(_draw(key, shape, parameter))
                shapes[key] = shape
        except (RuntimeError, ValueError, TypeError, AssertionError, IndexError):
            # Its loader takes some other form. The server still runs, and is compared with no other.
            parameter.data.copy_(_draw(name, [*parameter.shape], parameter))
            shapes[name] = []
    events.emit(events.RandomWeights(shapes))


def _generator(name: str, like: torch.Tensor) -> torch.Generator:
    return torch.Generator(like.device).manual_seed(zlib.crc32(name.encode()))


def _same_in_any_share(name: str, like: torch.Tensor, parameters: dict[str, Any]) -> torch.Tensor | None:
    """Models cut their vectors and scales up by hand, so those hold one value throughout."""
    last = name.rpartition(".")[2]
    if "scale" in last:
        # Packed FP4 values are far from small, so their scale has to be.
        scaled = parameters.get(name.removesuffix("_inv").removesuffix("_scale"))
        packed = scaled is not None and scaled.dtype in _PACKED
        exponent = _damping(name) - 8 * packed if "weight" in last else 0
        return torch.tensor(_E8M0_ONE + exponent if like.dtype is torch.uint8 else 2.0**exponent)
    if not like.is_floating_point() and like.dtype not in _PACKED:
        return torch.arange(like.shape[-1]) if like.dim() else like  # Expert numbers, which must differ.
    if "correction_bias" in last:
        # Far enough apart to fix the choice of experts, which a rounding error would otherwise flip.
        order = torch.randperm(like.numel(), generator=_generator(name, like), device=like.device)
        return 8 * order.view_as(like)
    if last == "A":  # A recurrent state has to decay.
        return torch.tensor(-1.0)
    if like.dim() < 2 or "bias" in last:
        return torch.tensor(float("norm" in name and "bias" not in last))
    return None


def _damping(name: str) -> int:
    return _DAMPING if _WRITES_RESIDUAL.search(name) else 0


def _draw(name: str, shape: list[int], like: torch.Tensor) -> torch.Tensor:
    generator = _generator(name, like)
    if like.dtype in _PACKED:
        return torch.empty(shape, dtype=like.dtype, device=like.device).random_(generator=generator)
    # A one-byte weight is damped through its scale.
    gain = _LOGIT_SPREAD if "lm_head" in name else _ROUTER_SPREAD if _ROUTER.search(name) else 1
    spread = 1 if "embed" in name else gain * 2.0 ** (_damping(name) * (like.itemsize > 1)) / shape[-1] ** 0.5
    drawn = torch.empty(shape, dtype=torch.bfloat16, device=like.device)
    return drawn.normal_(0, spread, generator=generator).to(like.dtype)


def _wholes(name: str, parameter: Any, module: Any) -> Iterator[_Whole]:
    kinds, shape = {kind.__name__ for kind in type(module).__mro__}, [*parameter.shape]
    qkv_linear = column_linear = linear = embedding = module  # The inventory goes by these names.
    if "FusedMoE" in kinds and name.endswith(("w13_weight", "w2_weight")):
        yield from _experts(name, parameter, module)
        return
    if "QKVParallelLinear" in kinds:  # Its own size counts the KV heads that several ranks hold.
        shape[0] = qkv_linear.total_num_heads * qkv_linear.head_size
        shape[0] += qkv_linear.total_num_kv_heads * (qkv_linear.head_size + qkv_linear.v_head_size)
    elif "ColumnParallelLinear" in kinds:
        shape[0] = shape[0] * column_linear.output_size // column_linear.output_size_per_partition
    elif "RowParallelLinear" in kinds:
        shape[1] = shape[1] * linear.input_size // linear.input_size_per_partition
    elif "VocabParallelEmbedding" in kinds:
        shape[0] = embedding.org_vocab_size
    elif "embed" in name:  # A table that its model cuts up by hand gets one row throughout.
        yield name, shape[1:], parameter.data.copy_
        return
    else:
        yield name, shape, parameter.data.copy_
        return
    parameter.data.zero_()  # For the rows that pad it.
    yield (
        name.replace("shared_expert.", "shared_experts."),
        shape,
        partial(parameter.weight_loader, parameter),
    )


def _experts(name: str, parameter: Any, fused_moe: Any) -> Iterator[_Whole]:
    from sglang.srt.eplb.expert_location import get_global_expert_location_metadata

    placed = get_global_expert_location_metadata()
    routed = (
        placed.num_logical_experts if placed else fused_moe.num_experts - fused_moe.num_fused_shared_experts
    )
    is_down, block = name.endswith("w2_weight"), name.rsplit(".", 2)[0]
    shards = ["w2"] if is_down else ["w1", "w3"] if fused_moe.moe_runner_config.is_gated else ["w1"]
    shape = [*parameter.shape[1:]]
    shape[is_down] *= fused_moe.moe_tp_size

    def load(expert: int, whole: torch.Tensor) -> None:
        for shard, part in zip(shards, whole.chunk(len(shards)), strict=True):
            parameter.weight_loader(parameter, part, name, shard, expert)

    for expert in range(routed):
        yield f"{name}.{expert}", shape, partial(load, expert)
    # In another layout the shared expert is a layer of its own, with these names.
    own = "down_proj" if is_down else "gate_up_proj" if shards[1:] else "up_proj"
    for extra in range(fused_moe.num_fused_shared_experts):
        yield f"{block}.shared_experts.{own}.weight", shape, partial(load, routed + extra)
