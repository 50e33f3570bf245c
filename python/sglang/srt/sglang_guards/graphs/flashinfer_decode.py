"""Savings on FlashInfer: a plan that does not wait for the GPU, no copy of the output, and less Python."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .calls import AttentionCall
from .repeated_kernel import Layer, RepeatedKernel


class FlashInferDecode:
    @classmethod
    def of(cls, attention: Any, forward_mode: Any) -> FlashInferDecode | None:
        if type(attention).__name__ != "FlashInferAttnBackend" or not forward_mode.is_decode():
            return None
        is_usual = all(getattr(each, "_backend", None) == "fa2" for each in attention.decode_wrappers)
        return cls(attention) if is_usual and not attention.decode_uses_dequant_workspace else None

    def __init__(self, attention: Any) -> None:
        from sglang.srt.layers.attention.flashinfer_backend import fast_decode_plan

        self._attention, self._wrappers = attention, attention.decode_wrappers
        self._plans = [functools.partial(fast_decode_plan, each) for each in self._wrappers]
        self._runs = [functools.partial(self._run, each.run) for each in self._wrappers]
        self._planned: Any = None  # An event.
        self._output: Any = None

    def plan(self, batch: Any) -> None:
        """The usual plan reads the lengths back from the GPU, which idles while the host then catches up."""
        if self._planned is None:
            self._attention.init_forward_metadata(batch)  # Only the usual plan loads the kernels.
            self._planned = torch.cuda.Event()  # type: ignore[no-untyped-call]
        else:
            self._planned.synchronize()  # Every plan is uploaded from the same pinned buffer.
            with self._wrappers_with("begin_forward", self._plans):
                self._attention.init_forward_metadata(batch)
        self._planned.record()

    def writing_to(self, output: Any, attend: Callable[..., Any], layer: Any) -> Callable[..., Any]:
        """Within `redirected`, this has FlashInfer write to `output` and not to a new tensor."""
        by_head = output.view(len(output), layer.tp_q_head_num, -1)

        def attend_in_place(forward_batch: Any) -> Any:
            self._output = by_head
            return attend(forward_batch=forward_batch)

        return attend_in_place

    def repeated(self, calls: list[AttentionCall], layers: list[Layer]) -> RepeatedKernel | None:
        """None where a call does more than run the kernel: it may write the cache, or scale the output."""
        does_more = any(
            call.options.get("save_kv_cache", True) or call.layer.v_scale_float is not None for call in calls
        )
        if does_more or len(self._wrappers) > 1 or len(layers) < 2:
            return None
        return RepeatedKernel(self._wrappers[0], layers)

    def redirected(self) -> contextlib.AbstractContextManager[None]:
        return self._wrappers_with("run", self._runs)

    def _run(self, run: Callable[..., Any], q: Any, *args: Any, **kwargs: Any) -> Any:
        output, self._output = self._output, None
        if output is not None and output.shape == q.shape and output.dtype == q.dtype:
            kwargs.setdefault("out", output)
        return run(q, *args, **kwargs)

    @contextlib.contextmanager
    def _wrappers_with(self, name: str, methods: list[Any]) -> Iterator[None]:
        """Eager steps use the same wrappers, and must find them as they were."""
        for wrapper, method in zip(self._wrappers, methods, strict=True):
            setattr(wrapper, name, method)
        try:
            yield
        finally:
            for wrapper in self._wrappers:
                delattr(wrapper, name)
