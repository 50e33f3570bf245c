"""What the plugin adds to SGLang for its own sake. These are judged and made as the patches are.

They have no setting and go on no branch, and one that has drifted never stops a server.
"""

from collections.abc import Callable
from typing import Any

from ..patching.patch import Edit, Patch
from . import peers, ray_actors, server_info


def _feature(name: str, loss: str, path: str, target: str, decorator: Callable[..., Any]) -> Patch:
    """Its `reason` is what the user goes without if it has drifted."""
    return Patch(name, "plugin", loss, (Edit(path, (target,), "*", decorator, decorates=True),))


FEATURES = (
    _feature(
        "ray-actors",
        "Ray actors will run unpatched",
        "srt/ray/scheduler_actor.py",
        "SchedulerActor.__init__",
        ray_actors.load_first,
    ),
    _feature(
        "compare-ranks",
        peers.LOSS,
        "srt/distributed/parallel_state.py",
        "init_world_group",
        peers.compare_patches,
    ),
    _feature(
        "server-info",
        server_info.LOSS,
        "srt/managers/scheduler.py",
        "Scheduler.get_internal_state",
        server_info.list_patches,
    ),
)
