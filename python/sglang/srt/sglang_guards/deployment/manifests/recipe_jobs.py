"""The jobs that one srt-slurm file stands for, through its overrides or its sweep."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...common.errors import BadInput
from .shapes import convert

Table = dict[str, Any]
_MOST_JOBS = 1024


def jobs(document: Table, source: str) -> Iterator[tuple[str, Table]]:
    """Each with its name, which is empty if the file has just one."""
    for count, job in enumerate(_jobs(document, source)):
        if count == _MOST_JOBS:
            raise BadInput(f"{source} stands for more than {_MOST_JOBS} jobs")
        yield job


def _jobs(document: Table, source: str) -> Iterator[tuple[str, Table]]:
    for name, recipe in _overridden(document, source):
        sweep = convert(recipe.get("sweep") or {}, dict[str, list[Any]], f"{source}, sweep")
        if not math.prod(map(len, sweep.values())):
            raise BadInput(f"{source}: a parameter of its sweep has no values")
        for values in itertools.product(*sweep.values()):
            chosen = dict(zip(sweep, values, strict=True))
            words = [name, *(f"{key}={each}" for key, each in chosen.items())]
            yield " ".join(filter(None, words)), _filled(recipe, chosen)


def _overridden(document: Table, source: str) -> Iterator[tuple[str, Table]]:
    """A file may hold a base and overrides of it. A zipped one has lists, with an entry for each job."""
    base = document.get("base", document)
    overrides = {key: each for key, each in document.items() if "override_" in str(key)}
    if "base" not in document or not overrides:
        yield "", base
        return
    for name, override in overrides.items():
        if not name.startswith("zip_"):
            yield name, _merged(base, convert(override, Table, source, keep_nulls=True))
            continue
        for job in range(max(map(len, _lists(override)), default=1)):
            picked = convert(_picked(override, job), Table, source, keep_nulls=True)
            yield f"{name}[{job}]", _merged(base, picked)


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
    """A null in the override takes the base's value away."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), each) for key, each in over.items()}


def _filled(part: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its value's type, so it can be a switch or a list."""
    if not values:
        return part
    if isinstance(part, dict):
        return {key: _filled(each, values) for key, each in part.items()}
    if isinstance(part, list):
        return [_filled(each, values) for each in part]
    if not isinstance(part, str):
        return part
    if part[:1] + part[-1:] == "{}" and part[1:-1] in values:
        return values[part[1:-1]]
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), part)
