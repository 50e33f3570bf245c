"""Reports where the whole model's memory goes, and gets a rank quickly to the end of its longest prompt."""

import copy
import gc
import time
import traceback
from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...sim.memory import card
from ...trace import events, frames, hooking

# The libraries' kernels and cuBLAS's handles, which are loaded at their first use.
_KERNELS_GIB = 0.15
_REST_SECONDS = 0.05
_collect = gc.collect  # The one that collects: cycles hold tensors too.
_sized = events.Sized(0)
_outputs: dict[tuple[bool, int, int], Any] = {}


def install() -> None:
    hooking.wrap(hooked.SCHEDULER_START, _start)
    hooking.wrap(hooked.LOAD_MODEL, _load)
    hooking.wrap(hooked.DUMMY_WEIGHTS, card.uncounted)
    hooking.wrap(hooked.ALLOCATE_POOLS, _allocate_pools)
    hooking.wrap(hooked.RUN_BATCH, _batch)
    hooking.wrap(hooked.ON_IDLE, _rest)
    hooking.wrap(hooked.FORWARD, _unless_it_repeats)


def _in_use() -> int:
    _collect()
    return card.needed()


def _start(start: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> None:
    assert card.allocator
    _sized.total = card.allocator.total
    start(scheduler, *args, **kwargs)
    card.take_outside_torch(int(_KERNELS_GIB * card.GIB))
    _sized.ready, _sized.graphs = _in_use(), card.allocator.in_graphs
    limits, _sized.chunk = scheduler.get_init_info(), scheduler.chunked_prefill_size or 0
    _sized.kv_tokens, _sized.longest_prompt = limits["max_total_num_tokens"], limits["max_req_input_len"]
    _sized.most_requests = scheduler.tp_worker.model_runner.max_running_requests
    _tell()


def _tell() -> None:
    """After each stage, as the next may fail."""
    card.tell_peak()
    events.emit(_sized)


def _load(load: Callable[..., Any], model_runner: Any, *args: Any, **kwargs: Any) -> Any:
    from sglang.srt.runtime_context import get_parallel

    before = card.needed()
    result = load(model_runner, *args, **kwargs)
    _sized.before, _sized.fraction = _sized.before or before, model_runner.mem_fraction_static
    _sized.weights += _in_use() - before
    for module in model_runner.model.modules():
        if hasattr(module, "moe_ep_size") or getattr(module, "tp_size", 0) == get_parallel().tp_size:
            _sized.divided += sum(each.nbytes for each in module.parameters(recurse=False))
    _tell()
    return result


def _allocate_pools(allocate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    before = card.needed()
    try:
        return allocate(*args, **kwargs)
    except (ValueError, RuntimeError, AssertionError) as error:
        # Each kind of cache has its own words for it.
        if "memory" in str(error).lower() or "mem-fraction" in str(error).replace("_", "-"):
            last = traceback.extract_tb(error.__traceback__)[-1]
            _sized.no_room_at = f"{frames.in_sglang(last.filename) or last.filename}:{last.lineno}"
        raise
    finally:
        _sized.cache += card.needed() - before
        _tell()


def _rest(on_idle: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """It waits for as long as the other server is checked, which needs the cores."""
    time.sleep(_REST_SECONDS)
    return on_idle(*args, **kwargs)


def _batch(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return run(*args, **kwargs)
    finally:
        card.tell_peak()


def _unless_it_repeats(
    forward: Callable[..., Any], model_runner: Any, batch: Any, *args: Any, **kwargs: Any
) -> Any:
    """A prefill of a shape that has run before needs no more than the longest context's last chunks do."""
    if batch.forward_mode.name != "EXTEND":
        return forward(model_runner, batch, *args, **kwargs)
    shape = model_runner.is_draft_worker, len(batch.input_ids), batch.batch_size
    length = int(batch.seq_lens_cpu.max())
    # SGLang's second chunk is its first with a prefix, and some of its paths are for short contexts only.
    if shape not in _outputs or length >= _sized.longest_prompt - 2 * shape[1] or length == 2 * shape[1]:
        _outputs.pop(shape, None)
        _outputs[shape] = forward(model_runner, batch, *args, **kwargs)
    output = copy.copy(_outputs[shape])
    output.logits_output = copy.copy(output.logits_output)
    return output
