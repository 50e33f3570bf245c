"""Compares the patches of all ranks as they first meet, through torch.distributed's store.

A peer may have no plugin, so nothing here waits for one. SGLang's world group includes a gloo group, which
no rank has before all have joined it: what a rank wrote before joining is there to be read afterwards.
"""

from __future__ import annotations

import functools
import json
import os
import socket
from collections.abc import Callable
from typing import Any

from ..common import settings
from ..common.messages import say, warn_once
from ..patches import selection
from .manifest import manifest
from .mismatch import describe

LOSS = "the ranks' patches will not be compared"


class PatchMismatch(RuntimeError):
    """An Exception, unlike the plugin's other fatal errors: on one, a scheduler has its node shut down."""


def compare_patches(init_world_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init_world_group)
    def init_and_compare(*args: Any, **kwargs: Any) -> Any:
        try:
            store = _publish()
        except Exception as error:
            warn_once(f"{LOSS}: {error!r}")
            return init_world_group(*args, **kwargs)
        coordinator = init_world_group(*args, **kwargs)
        try:
            if store is not None:
                _compare(store, coordinator)
        except PatchMismatch:
            raise
        except Exception as error:
            warn_once(f"{LOSS}: {error!r}")
        return coordinator

    return init_and_compare


def _key(rank: int) -> str:
    return f"sglang_guards/{rank}"


def _publish() -> Any:
    """Returns the store, or None for a rank with no peers."""
    import torch.distributed as dist

    from ..graphs import setting

    if dist.get_world_size() == 1:
        return None
    store = dist.distributed_c10d._get_default_store()
    record: dict[str, Any] = manifest() | {"node": _node(), "strict": selection.read().strict}
    # Ranks whose graph modes differ would not call the same collectives.
    if "decode-graph" in record["patches"] and (chosen := setting.read().value) != "auto":
        record["patches"] += [f"{setting.NAME}={chosen}"]
    store.set(_key(dist.get_rank()), json.dumps(record))
    return store


def _node() -> str:
    from sglang.srt.runtime_context import get_parallel

    # Ray gives every node the same number, and containers may give every node the same name.
    try:
        return f"node {get_parallel().node_rank} ({socket.gethostname()})"
    except Exception:  # No server arguments are published.
        return socket.gethostname()


def _compare(store: Any, coordinator: Any) -> None:
    ranks = list(coordinator.ranks)
    present = ranks
    if not store.check([_key(rank) for rank in ranks]):
        present = [rank for rank in ranks if store.check([_key(rank)])]
    values = store.multi_get([_key(rank) for rank in present])
    records = {rank: json.loads(value) for rank, value in zip(present, values, strict=True)}
    silent = [rank for rank in ranks if rank not in records] if _all_have_joined(coordinator) else []
    if not (lines := describe(records, silent)):
        return
    # One strict node stops them all, so that each has the reason in its own log.
    if any(record["strict"] for record in records.values()):
        raise PatchMismatch(
            "\n".join([f"sglang-guards: {lines[0]} (fatal, as {settings.STRICT} is set)", *lines[1:]])
        )
    node = records[coordinator.rank]["node"]
    if coordinator.rank == min(rank for rank, record in records.items() if record["node"] == node):
        say([f"WARNING: {line}" for line in lines])


def _all_have_joined(coordinator: Any) -> bool:
    """Otherwise a rank that has written nothing may only be late."""
    import torch.distributed as dist

    lazy = os.environ.get("TORCH_GLOO_LAZY_INIT", "").lower() in ("1", "y", "yes", "t", "true")
    return not lazy and dist.get_backend(coordinator.cpu_group) == "gloo"
