"""Captures two graphs of each phase, not SGLang's fifty: a small one and the largest.

The largest decides which batches run eagerly, and any other batch is padded up to a graph.
"""

import functools
from collections.abc import Sequence
from typing import Any

from ...common.imports import after_import
from ...trace.ranks import GRAPH_RUNNERS

_LONE_PROMPT = 16


def install() -> None:
    after_import(f"{GRAPH_RUNNERS}.base_cuda_graph_runner", _thin_decode)
    after_import(f"{GRAPH_RUNNERS}.prefill_cuda_graph_runner", _thin_prefill)
    after_import(f"{GRAPH_RUNNERS}.row_bucket_graph_runner", _thin_buckets)


def _thin(sizes: Sequence[int], least: int) -> list[int]:
    return sorted({min((size for size in sizes if size >= least), default=max(sizes)), max(sizes)})


def _thin_decode(module: Any) -> None:
    choose = module.get_batch_sizes_to_capture

    @functools.wraps(choose)
    def choose_few(*args: Any, **kwargs: Any) -> Any:
        captured, compiled = choose(*args, **kwargs)
        kept = _thin(captured, 1)
        return kept, [size for size in compiled if size in kept]

    module.get_batch_sizes_to_capture = choose_few


def _thin_prefill(module: Any) -> None:
    start = module.PrefillCudaGraphRunner.__init__

    @functools.wraps(start)
    def start_with_few(*args: Any, **kwargs: Any) -> None:
        phase = module.get_exec().graph.cuda_graph_config.prefill
        phase.bs = phase.bs and _thin(phase.bs, _LONE_PROMPT)
        start(*args, **kwargs)

    module.PrefillCudaGraphRunner.__init__ = start_with_few


def _thin_buckets(module: Any) -> None:
    """These graphs are captured while serving, one for each multiple of a step."""
    start = module.RowBucketGraphRunner.__init__

    @functools.wraps(start)
    def start_with_two(runner: Any, *args: Any, **kwargs: Any) -> None:
        start(runner, *args, **kwargs)
        if runner.max_rows and runner.max_rows % (2 * runner.row_step) == 0:
            runner.row_step = runner.max_rows // 2

    module.RowBucketGraphRunner.__init__ = start_with_two
