"""What a trainer does to a server between two rounds: it takes the card's memory, and hands over weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from ...launch.server import swaps
from .client import Client
from .rounds import Chore
from .transport import RequestFailed

_WEIGHTS, _THE_REST = ["weights"], ["kv_cache", "cuda_graph"]
_DECLINED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


@dataclass
class Outcome:
    features: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def do(chores: Sequence[Chore], client: Client, model_path: str | None) -> Outcome:
    """In a trainer's order: the weights come back and are updated while the cache is still away."""
    outcome = Outcome()

    def is_done(feature: str, path: str, body: object) -> bool:
        try:
            client.control(path, body)
        except RequestFailed as error:
            if error.status not in _DECLINED:
                raise
            outcome.notes.append(f"The server declined {feature}: {error}")
            return False
        outcome.features.append(feature)
        return True

    # Released weights are lost, so they go only if an update follows.
    weights = _WEIGHTS * ("update" in chores)
    is_released = "release" in chores and is_done(
        swaps.MEMORY_SAVER, "/release_memory_occupation", {"tags": weights + _THE_REST}
    )
    resume = partial(client.control, "/resume_memory_occupation")
    if is_released and weights:
        resume({"tags": weights})
    if "update" in chores:
        body = {"model_path": model_path, "load_format": "auto"}
        is_done(swaps.WEIGHT_UPDATES, "/update_weights_from_disk", body)
    if is_released:
        resume({"tags": _THE_REST})
    return outcome
