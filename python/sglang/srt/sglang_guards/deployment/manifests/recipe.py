"""The workers of an srt-slurm recipe, in either of its layouts: with `roles`, or with a `backend`."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from ...common.errors import BadInput
from ..place import Place
from ..programs import launchers
from ..server import Server
from .recipe_jobs import Table, jobs
from .shapes import convert

# Each role, and what a `backend` calls it.
_ROLES = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}


class _Role(msgspec.Struct):
    args: Table = {}
    env: Table = {}
    nodes: int | str = 1  # Or "colocate", for those of the prefill workers.
    workers: int = 1
    gpus: int = 0  # Of each worker. By default they share out the nodes.
    engine: str | Table | None = None
    container: str | None = None


def is_one(document: Any) -> bool:
    recipe = document.get("base", document) if isinstance(document, dict) else None
    return (
        isinstance(recipe, dict)
        and "resources" in recipe
        and any(isinstance(recipe.get(key), dict) for key in ("roles", "backend"))
    )


def servers(document: Table, place: Place) -> Iterator[Server]:
    for name, recipe in jobs(document, place.source):
        place.require_time_left()
        job = replace(place, source=", ".join(filter(None, (place.source, name))))
        roles = _table(recipe, "roles", job) or dict(_roles_of_backend(recipe, job))
        for role, fields in convert(roles, dict[str, _Role], f"{job.source}, roles").items():
            engine = fields.engine or recipe.get("engine") or "sglang"
            if (
                fields.workers > 0
                and (engine.get("type") if isinstance(engine, dict) else engine) == "sglang"
            ):
                yield _worker(recipe, role, fields, replace(job, source=f"{job.source}, {role}"))


def _table(parent: Table, key: str, place: Place) -> Table:
    return convert(parent.get(key) or {}, Table, f"{place.source}, {key}")


def _roles_of_backend(recipe: Table, place: Place) -> Iterator[tuple[str, Table]]:
    backend, resources = _table(recipe, "backend", place), _table(recipe, "resources", place)
    for role, mode in _ROLES.items():
        if args := _table(backend, "sglang_config", place).get(mode):
            sizes = {"nodes": f"{role}_nodes", "workers": f"{role}_workers", "gpus": f"gpus_per_{role}"}
            fields = {"args": args, "env": backend.get(f"{mode}_environment"), "engine": backend.get("type")}
            yield role, fields | {name: resources.get(key) for name, key in sizes.items()}


def _worker(recipe: Table, name: str, role: _Role, place: Place) -> Server:
    model = _table(recipe, "model", place)
    options = {key.replace("_", "-"): value for key, value in role.args.items()}
    # srt-slurm adds these two by itself.
    if "model-path" not in options and "path" in model:
        options["model-path"] = str(model["path"]).removeprefix("hf:")
    if name != "agg":
        options.setdefault("disaggregation-mode", name)
    uses_dynamo = _table(recipe, "frontend", place).get("type", "dynamo") == "dynamo"
    launcher = ["python3", "-m", launchers.DYNAMO if uses_dynamo else "sglang.launch_server"]
    settings = _table(recipe, "environment", place) | role.env
    inside = place.in_container(role.container or str(model.get("container", "")) or None, {}, None)
    inside = replace(inside, nodes=_nodes_of_a_worker(recipe, role, place))
    inside = inside.setting({key: str(value) for key, value in settings.items() if value is not None})
    return launchers.server(launcher, [*_words(options, place.source)], inside)


def _nodes_of_a_worker(recipe: Table, role: _Role, place: Place) -> int:
    stated = _table(recipe, "resources", place).get("gpus_per_node", 0)
    if role.gpus > 0 and (per_node := convert(stated, int, f"{place.source}, gpus_per_node")) > 0:
        return math.ceil(role.gpus / per_node)
    nodes = 1 if role.nodes == "colocate" else convert(role.nodes, int, f"{place.source}, nodes")
    return max(1, nodes // role.workers)


def _words(options: Table, source: str) -> Iterator[str]:
    for key, value in options.items():
        if value is not False and value is not None:
            yield f"--{key}"
            items = [] if value is True else value if isinstance(value, list) else [value]
            try:
                yield from (json.dumps(item) if isinstance(item, dict) else str(item) for item in items)
            except TypeError as error:
                raise BadInput(f"{source}: the value of {key} cannot be an argument") from error
