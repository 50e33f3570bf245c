"""Puts a server's facts to the graph policy, and carries out its decision."""

from __future__ import annotations

import contextlib
import importlib.metadata
from typing import Any

from ..common.messages import warn_once
from . import setting
from .policy import SHOWN_TO_SWITCH, Facts, Mode, decide, in_force, known_switch, obstacle

_SGLANGS_NAMES = {Mode.FULL: "full", Mode.PIECEWISE: "breakable", Mode.DISABLED: "disabled"}
_SUPPORTED_SPECULATION = ("EAGLE", "EAGLE3", "NEXTN")


def resolve(server_args: Any) -> None:
    """In the launcher, which decides for all its ranks."""
    facts = _facts(server_args)
    if facts is None or (mode := _decide(facts)) is facts.requested:
        return
    from sglang.srt.arg_groups.overrides import declare_resolution, resolving_view
    from sglang.srt.model_executor.cuda_graph_config import with_phase

    config = with_phase(resolving_view(server_args).cuda_graph_config, "decode", backend=_SGLANGS_NAMES[mode])
    declare_resolution(server_args, "choose_decode_graph", cuda_graph_config=config)


def backend_for(runner: Any) -> Any:
    """The graph backend of a decode runner, or None to leave it to SGLang."""
    # Asked again, since `launch_server(args)` resolves the arguments before it loads any plugin.
    facts = _facts(runner.model_runner.server_args)
    if facts is None or (mode := _decide(facts)) is Mode.FULL:
        return None
    from sglang.srt.model_executor.runner_backend.full_cuda_graph_backend import FullCudaGraphBackend

    from .piecewise import PiecewiseBackend

    if runner.model_runner.is_draft_worker:
        return FullCudaGraphBackend(runner)  # What a draft gets wrong, its target refuses.

    def give_up(obstacle: str) -> None:
        runner.can_run_graph = lambda *args, **kwargs: False
        if mode is Mode.PIECEWISE:
            _decide(facts._replace(requested=mode, obstacle=obstacle))

    chosen = setting.read()
    switch = known_switch(facts, chosen)
    return PiecewiseBackend(runner, give_up, obstacle(facts, chosen), switch.full_lengths if switch else None)


def _decide(facts: Facts) -> Mode:
    mode, warning = decide(facts, setting.read())
    if warning and _is_first_rank():
        warn_once(warning)
    return mode


def _is_first_rank() -> bool:
    import torch.distributed as dist

    return not dist.is_initialized() or dist.get_rank() == 0


def _facts(server_args: Any) -> Facts | None:
    """None where the policy has no say."""
    versions = _versions()
    is_in_force = in_force(setting.read(), versions)
    try:
        requested = _requested(server_args)
    except Exception as error:
        if is_in_force:
            raise
        # Every launch comes through here, and one that has not asked for the policy must not depend on it.
        warn_once(f"the choice of the decode graph is left to SGLang: {error!r}")
        return None
    if requested is Mode.PIECEWISE or (requested is Mode.FULL and is_in_force):
        return _gather(server_args, requested, versions)
    return None


def _requested(server_args: Any) -> Mode | None:
    from sglang.srt.arg_groups.overrides import resolved_view

    modes = {name: mode for mode, name in _SGLANGS_NAMES.items()}
    return modes.get(resolved_view(server_args).cuda_graph_config.decode.backend)


def _gather(server_args: Any, requested: Mode, versions: dict[str, str]) -> Facts | None:
    from sglang.srt.arg_groups.overrides import attention_backends_of, model_config_of, resolved_view
    from sglang.srt.utils import get_device_capability, is_cuda

    resolved_args = resolved_view(server_args)
    # SGLang's own breakable decode serves its debugging mode and other platforms.
    if resolved_args.debug_cuda_graph or (requested is Mode.PIECEWISE and not is_cuda()):
        return None
    model_config = model_config_of(server_args)
    backend = attention_backends_of(resolved_args)[1] or ""
    if backend in ("dsa", "nsa") and resolved_args.dsa_decode_backend:
        backend += f"/{resolved_args.dsa_decode_backend}"
    # The arguments as they were given, since a model's defaults lock the mode too.
    given = server_args.cuda_graph_config
    in_json = isinstance(given, dict) and "backend" in given.get("decode", ())
    return Facts(
        capability=get_device_capability() if is_cuda() else None,
        backend=backend,
        versions=versions,
        context_length=model_config.context_len,
        requested=requested,
        explicit=in_json or server_args.cuda_graph_backend_decode is not None,
        obstacle=_unsupported_feature(resolved_args),
    )


def _unsupported_feature(resolved_args: Any) -> str | None:
    algorithm = resolved_args.speculative_algorithm
    features = {
        "diffusion models": resolved_args.dllm_algorithm,
        "two-batch overlap": resolved_args.enable_two_batch_overlap,
        "PD multiplexing": getattr(resolved_args, "enable_pdmux", False),
        "torch.compile": resolved_args.enable_torch_compile,
        "the memory saver": resolved_args.enable_memory_saver,
        "HiSparse": resolved_args.enable_hisparse,
        f"speculative decoding with {algorithm}": algorithm
        and algorithm.upper() not in _SUPPORTED_SPECULATION,
    }
    return next((words for words, is_on in features.items() if is_on), None)


def _versions() -> dict[str, str]:
    """Of the libraries that the policy asks about."""
    found = {}
    for library, _ in SHOWN_TO_SWITCH:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found
