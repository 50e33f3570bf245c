"""Captures two or three graphs of each phase, not SGLang's fifty: a small one and the largest.

The largest decides which batches run eagerly, and any other batch is padded up to a graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ...inventory import hooked
from ...trace import hooking

_LONE_PROMPT = 16


def install() -> None:
    hooking.wrap(hooked.DECODE_SIZES, _thin_decode)
    hooking.wrap(hooked.PREFILL_START, _thin_prefill)
    hooking.wrap(hooked.BUCKETS_START, _thin_buckets)


def _thin(sizes: Sequence[int], least: int) -> list[int]:
    return sorted({min((size for size in sizes if size >= least), default=max(sizes)), max(sizes)})


def _thin_decode(choose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    captured, compiled = choose(*args, **kwargs)
    kept = _thin(captured, 1)
    return kept, [size for size in compiled if size in kept]


def _thin_prefill(start: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    from sglang.srt.runtime_context import get_exec

    graph_options = get_exec().graph
    prefill = graph_options.cuda_graph_config.prefill
    # A few decoding requests that are recast as a prefill suit only the very smallest.
    prefill.bs = prefill.bs and sorted({min(prefill.bs), *_thin(prefill.bs, _LONE_PROMPT)})
    start(*args, **kwargs)


def _thin_buckets(start: Callable[..., Any], bucket_runner: Any, *args: Any, **kwargs: Any) -> None:
    """These graphs are captured while serving, one for each multiple of a step."""
    start(bucket_runner, *args, **kwargs)
    if bucket_runner.max_rows and bucket_runner.max_rows % (2 * bucket_runner.row_step) == 0:
        bucket_runner.row_step = bucket_runner.max_rows // 2
