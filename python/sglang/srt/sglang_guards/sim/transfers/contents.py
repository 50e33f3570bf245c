"""What each buffer of a cache holds, read off the pools and not off the lists that the transfer goes by."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...inventory import hooked
from ...trace import hooking

_runners: list[Any] = []


class Heads(NamedTuple):
    """Those of the model's KV heads that a rank has. They lie side by side in each token's row."""

    first: int
    held: int
    bytes_each: int

    def at(self, offset: int) -> int:
        return self.first + offset // self.bytes_each % self.held


class Content(NamedTuple):
    name: str  # The same on any rank and stage.
    heads: Heads | None = None


def install() -> None:
    hooking.wrap(hooked.ALLOCATE_POOLS, _note_runner)


def by_address(manager: Any) -> dict[int, Content]:
    """A pool of an unknown form is left out."""
    found: dict[int, Content] = {}
    for model_runner in _runners:
        for tensor, content in (*_of_attention(model_runner, manager), *_of_recurrence(model_runner)):
            found.setdefault(tensor.data_ptr(), content)
    return found


def _note_runner(allocate: Callable[..., Any], model_runner: Any, *args: Any, **kwargs: Any) -> Any:
    # The target's first, as a draft may share its pools.
    _runners.insert(len(_runners) * bool(model_runner.is_draft_worker), model_runner)
    return allocate(model_runner, *args, **kwargs)


def _of_attention(model_runner: Any, manager: Any) -> Iterator[tuple[Any, Content]]:
    pool = model_runner.token_to_kv_pool
    layers = {place: layer for layer, place in getattr(pool, "full_attention_layer_id_mapping", {}).items()}
    pool = pool.full_kv_pool if layers else pool
    for field, part in (("k_buffer", "keys"), ("v_buffer", "values"), ("kv_buffer", "cache")):
        tensors = getattr(pool, field, None)
        for place, tensor in enumerate(tensors if isinstance(tensors, list) else ()):
            if model_runner.is_draft_worker:
                yield tensor, Content(f"the draft's {part}")
            else:
                name = f"layer {layers.get(place, place + pool.start_layer)}'s {part}"
                yield (
                    tensor,
                    Content(name, None if part == "cache" else _heads(tensor, model_runner, manager)),
                )


def _heads(tensor: Any, model_runner: Any, manager: Any) -> Heads | None:
    """With fewer heads than ranks, neighbouring ranks have the same one."""
    total, ranks = model_runner.model_config.get_total_num_kv_heads(), manager.attn_tp_size
    if tensor.dim() != 3 or not tensor.is_contiguous() or tensor.shape[1] != max(total // ranks, 1):
        return None
    return Heads(manager.attn_tp_rank * total // ranks, tensor.shape[1], tensor.shape[2] * tensor.itemsize)


def _of_recurrence(model_runner: Any) -> Iterator[tuple[Any, Content]]:
    pool = model_runner.req_to_token_pool
    for layer, place in getattr(pool, "mamba_map", {}).items():
        states = pool.mamba_pool.mamba_cache
        for number, tensor in enumerate((*states.conv, states.temporal)):
            if tensor is not None and place < len(tensor):
                yield tensor[place], Content(f"layer {layer}'s recurrent state {number}")
