"""Random weights under which a prompt's output depends on the prompt.

SGLang's dummy weights are all within 0.001 of zero, norms included, so every prompt gets the same logits.
"""

import re
import zlib
from typing import Any

import torch

from ...inventory import hooked
from ...trace import hooking

_LOGIT_SPREAD = 2
_E8M0_ONE = 127
# What writes to the residual stream is damped by this power of two, as in a trained model. Otherwise each
# layer amplifies the last one's FP8 rounding, and batch size alone moves a logprob by half a nat.
_WRITES_RESIDUAL = re.compile(r"\b(wo_b|o_proj|out_proj|down_proj|w2_weight|engram\.wkv)")
_DAMPING = -3


def install() -> None:
    hooking.wrap(hooked.DUMMY_WEIGHTS, lambda fill, model, *args, **kwargs: randomise(model))


@torch.no_grad()
def randomise(model: torch.nn.Module) -> None:
    """The values depend on a parameter's name and shape alone, so every DP rank gets the same model."""
    parameters = dict(model.named_parameters())
    for name, parameter in parameters.items():
        generator = torch.Generator(parameter.device).manual_seed(zlib.crc32(name.encode()))
        parameter.data.copy_(_values(name, parameter, parameters, generator))


def _values(name: str, like: torch.Tensor, parameters: dict[str, Any], generator: torch.Generator) -> Any:
    def normal(spread: float) -> torch.Tensor:
        return torch.empty_like(like, dtype=torch.bfloat16).normal_(0, spread, generator=generator)

    last = name.rpartition(".")[2]
    damping = _DAMPING if _WRITES_RESIDUAL.search(name) else 0
    if "scale" in last:
        # Packed FP4 values are far from small, so their scale has to be.
        scaled = parameters.get(name.removesuffix("_inv").removesuffix("_scale"))
        packed = scaled is not None and scaled.dtype in (torch.int8, torch.uint8)
        exponent = damping - 8 * packed if "weight" in last else 0
        return torch.tensor(_E8M0_ONE + exponent if like.dtype is torch.uint8 else 2.0**exponent)
    if like.dtype in (torch.int8, torch.uint8):
        return torch.empty_like(like).random_(generator=generator)
    if not like.is_floating_point():  # A table of expert numbers, whose columns must differ.
        return torch.arange(like.shape[-1]) if like.dim() else like
    if "correction_bias" in last:
        # Far enough apart to fix the choice of experts, which a rounding error would otherwise flip.
        return 8 * torch.randperm(like.numel(), generator=generator, device=like.device).view_as(like)
    if last == "A":  # A recurrent state has to decay.
        return torch.tensor(-1.0)
    if like.dim() < 2:
        return normal(0.1) + ("norm" in name and "bias" not in last)
    if "embed" in name:
        return normal(1)
    # A one-byte weight is damped through its scale.
    gain = _LOGIT_SPREAD if "lm_head" in name else 2.0**damping if like.itemsize > 1 else 1
    return normal(gain * like.shape[-1] ** -0.5)
