"""The workers of an srt-slurm recipe."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...common.errors import BadInput
from ..place import Place
from ..programs import launchers
from ..server import Server
from .shapes import convert

# Each mode, and how `resources` abbreviates it.
_MODES = {"prefill": "prefill", "decode": "decode", "aggregated": "agg"}
_Table = dict[str, Any]


def is_one(document: Any) -> bool:
    recipe = document.get("base", document) if isinstance(document, dict) else None
    return isinstance(recipe, dict) and isinstance(recipe.get("backend"), dict) and "resources" in recipe


def servers(document: _Table, place: Place) -> Iterator[Server]:
    for name, recipe in _variants(document, place):
        yield from _workers(recipe, replace(place, source=", ".join(filter(None, (place.source, name)))))


def _variants(document: _Table, place: Place) -> Iterator[tuple[str, _Table]]:
    """A file may hold a base and overrides of it. A zipped one has lists, with an entry for each job."""
    base = document.get("base", document)
    overrides = {
        key: each for key, each in document.items() if "override_" in str(key) and "base" in document
    }
    if not overrides:
        yield "", base
    for name, override in overrides.items():
        if not name.startswith("zip_"):
            yield name, _merged(base, convert(override, _Table, place.source))
            continue
        for job in range(max(map(len, _lists(override)), default=1)):
            yield f"{name}[{job}]", _merged(base, convert(_picked(override, job), _Table, place.source))


def _lists(part: Any) -> Iterator[list[Any]]:
    if isinstance(part, list):
        yield part
    for each in part.values() if isinstance(part, dict) else ():
        yield from _lists(each)


def _picked(part: Any, job: int) -> Any:
    if isinstance(part, dict):
        return {key: _picked(each, job) for key, each in part.items()}
    return part[min(job, len(part) - 1)] if isinstance(part, list) and part else part


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), each) for key, each in over.items()}


def _workers(recipe: _Table, place: Place) -> Iterator[Server]:
    def table(parent: _Table, key: str) -> _Table:
        return convert(parent.get(key) or {}, _Table, f"{place.source}, {key}")

    backend, model, resources = (table(recipe, key) for key in ("backend", "model", "resources"))
    uses_dynamo = table(recipe, "frontend").get("type", "dynamo") == "dynamo"
    launcher = ["python3", "-m", launchers.DYNAMO if uses_dynamo else "sglang.launch_server"]
    for mode, short in _MODES.items():
        config = table(table(backend, "sglang_config"), mode)
        counts = [resources.get(f"{short}_nodes") or 1, resources.get(f"{short}_workers", 1)]
        nodes, workers = convert(counts, tuple[int, int], f"{place.source}, resources")
        if not config or not workers:
            continue
        options = {key.replace("_", "-"): value for key, value in config.items()}
        # srt-slurm adds these two by itself.
        if "model-path" not in options and "path" in model:
            options["model-path"] = model["path"]
        if mode != "aggregated":
            options.setdefault("disaggregation-mode", mode)
        settings = table(recipe, "environment") | table(backend, f"{mode}_environment")
        inside = place.in_container(str(model.get("container", "")) or None, {}, None)
        inside = replace(inside, source=f"{place.source}, {mode}", nodes=max(1, nodes // workers))
        inside = inside.setting({name: str(value) for name, value in settings.items()})
        yield launchers.server(launcher, [*_words(options, inside.source)], inside)


def _words(options: _Table, source: str) -> Iterator[str]:
    for key, value in options.items():
        if value is not False and value is not None:
            yield f"--{key}"
            items = [] if value is True else value if isinstance(value, list) else [value]
            try:
                yield from (json.dumps(item) if isinstance(item, dict) else str(item) for item in items)
            except TypeError as error:
                raise BadInput(f"{source}: the value of {key} cannot be an argument") from error
