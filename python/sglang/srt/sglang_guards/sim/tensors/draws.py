"""Follows what was drawn at random to a batch's result, where ranks that share a request have to agree.

Such ranks have the same logits. So they draw the same if their generators are in the same state, and if every
kernel on the way gives the same bits each time. A collective makes them agree in any case.
"""

import fnmatch
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ...inventory import hooked
from ...trace import events, frames, hooking, ranks
from ..device import graphs
from . import storage

RANDOM_OPERATORS = {"uniform_", "normal_", "exponential_", "random_", "bernoulli_", "multinomial"}
_SAMPLERS = "flashinfer.sampling.*sampling_from_*"
# These fill their first three arguments, which are not blank.
_VERIFIERS = ("sgl_kernel.tree_speculative_sampling_target_only", "speculative_sampling.sample")
# FlashInfer's kernels that add floats up in whichever order their threads arrive, unless their fifth argument
# asks for a fixed one (csrc/renorm.cu).
_TOP_P, _TOP_K = "flashinfer.sampling.top_p_renorm_probs", "flashinfer.sampling.top_k_renorm_probs"
_SHORTEST_RADIX_ROW = 2048


class _Source(NamedTuple):
    where: str
    state: tuple[int, int] | None = None  # The generator's seed and its earlier draws, or else
    kernel: str = ""  # what gives other bits at each call.


class _Generator:
    seed = draws = 0


_shared_bytes = 0
# By the `id` of a block, which is kept alive, for one batch or the capture of one graph.
_blocks: dict[int, tuple[Any, frozenset[_Source]]] = {}
_drawn_at: list[str] = []


def install(shared_bytes: int) -> None:
    global _shared_bytes
    _shared_bytes = shared_bytes
    torch.cuda.manual_seed = torch.cuda.manual_seed_all = _seed
    hooking.wrap(hooked.RUN_BATCH, _batch)
    events.listeners.append(lambda event: _blocks.clear() if isinstance(event, events.CaptureEnd) else None)


def _seed(seed: int) -> None:
    _Generator.seed, _Generator.draws = int(seed), 0


def _batch(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _blocks.clear()
    _drawn_at.clear()
    batch_result = run(*args, **kwargs)
    for name in ("accept_lens", "next_token_ids") if _drawn_at else ():
        tensor = getattr(batch_result, name, None)
        if isinstance(tensor, torch.Tensor) and tensor.numel():
            sources = sorted(_sources(tensor.untyped_storage()), key=str)
            states = sorted(each.state for each in sources if each.state)
            loose = next((each for each in sources if each.kernel), _Source(""))
            where = loose.where or (sources[0].where if sources else _drawn_at[0])
            events.emit(events.Drawn(name == "accept_lens", [*map(list, states)], loose.kernel, where))
    _blocks.clear()
    return batch_result


def are_followed() -> bool:
    return bool(_blocks)


def after_operator(name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    written = storage.on_device([result])
    if name in RANDOM_OPERATORS:
        _flow(storage.on_device(args[:1]) * (name == "multinomial"), written)
        if kwargs.get("generator") is None:
            _draw(written)
    else:
        _flow(storage.on_device((*args, *(value for key, value in kwargs.items() if key != "out"))), written)


def after_write(target: torch.Tensor, source: Any = None) -> None:
    """Without a source, the target has become the same on every rank."""
    _flow([source] if isinstance(source, torch.Tensor) else [], [target])


def after_kernel(name: str, values: Sequence[Any], written: list[torch.Tensor]) -> None:
    if _blocks:
        written = storage.on_device(values[:3]) if name in _VERIFIERS else written
        _flow([each for each in storage.on_device(values) if all(each is not w for w in written)], written)
    if not name.startswith("flashinfer.sampling."):
        return
    if fnmatch.fnmatchcase(name, _SAMPLERS):
        _draw(written)
    elif name in (_TOP_P, _TOP_K) and values[4] is not True and _adds_in_any_order(name, values[0]):
        source = _Source(frames.where(), kernel=name)
        _add(written, lambda: source)


def _adds_in_any_order(name: str, probabilities: torch.Tensor) -> bool:
    if name == _TOP_P:
        return probabilities.shape[-1] > _SHORTEST_RADIX_ROW
    # Each block sums what fits its shared memory, and two sums give the same in either order.
    return probabilities.shape[-1] * probabilities.itemsize > 2 * _shared_bytes


def _draw(written: list[torch.Tensor]) -> None:
    _add(written, functools.partial(_move_on, frames.where()))


def _move_on(where: str) -> _Source:
    # What a rank draws as it starts, such as its share of the weights, is not counted.
    _Generator.draws += "batch" in ranks.under_way
    _drawn_at.append(where)
    return _Source(where, (_Generator.seed, _Generator.draws))


def _add(written: list[torch.Tensor], make: Callable[[], _Source]) -> None:
    blocks = [each.untyped_storage() for each in written if each.numel()]

    def add() -> None:
        source = make()
        _blocks.update({id(block): (block, _sources(block) | {source}) for block in blocks})

    if blocks and graphs.keeps_work and ("batch" in ranks.under_way or graphs.is_capturing()):
        add()
        graphs.on_replay(add, placed=False)


def _flow(read: list[torch.Tensor], written: list[torch.Tensor]) -> None:
    if not any(id(each.untyped_storage()) in _blocks for each in (*read, *written)):
        return
    # A token is not followed back into the model, whose collectives make the logits the same again.
    pairs = [
        (
            target.untyped_storage(),
            [
                each.untyped_storage()
                for each in read
                if each.is_floating_point() >= target.is_floating_point()
            ],
        )
        for target in written
    ]

    def flow() -> None:
        for block, sources in [(block, frozenset().union(*map(_sources, its))) for block, its in pairs]:
            if sources:
                _blocks[id(block)] = block, sources
            else:
                _blocks.pop(id(block), None)

    flow()
    graphs.on_replay(flow, placed=False)


def _sources(block: Any) -> frozenset[_Source]:
    return _blocks.get(id(block), (None, frozenset[_Source]()))[1]
