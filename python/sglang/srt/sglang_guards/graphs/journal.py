"""Keeps what captured Python did to attention's metadata, as a replay runs none of that Python."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

Fields = dict[Any, Any]  # An object's attributes, or a dictionary that the metadata holds.
Changes = list[tuple[Fields, Fields]]  # Whose they are, and the new values.
_MISSING = object()


class Journal:
    """Made just before a capture. It follows the backend's attributes and the dataclasses in its metadata."""

    def __init__(self, attention: Any) -> None:
        self._own: Fields = vars(attention)
        # By id: the fields, their values when first seen, and their values when last seen.
        self._followed: dict[int, tuple[Fields, Fields, Fields]] = {}
        self._changes: Changes = []
        self._follow_metadata()
        self._older = set(self._followed)
        self._follow(self._own)

    def changes(self) -> Changes:
        """Since the last call."""
        found: Changes = []
        for fields, _, last in self._followed.values():
            if new := {
                name: value for name, value in fields.items() if last.get(name, _MISSING) is not value
            }:
                last.update(new)
                found.append((fields, new))
        self._follow_metadata()
        self._changes += found
        return found

    def close(self, release: Callable[[Any], Any]) -> None:
        """Undoes the changes. Each value in metadata that the capture made goes through `release`."""
        made = self._followed.keys() - self._older - {id(self._own)}
        kept = [(fields, first) for fields, first, _ in self._followed.values()]
        for fields, values in (*kept, *self._changes):
            if id(fields) in made:
                values.update({name: release(value) for name, value in values.items()})
        for fields, first in kept:
            _restore(fields, first)
        self._at_capture, self._all = dict(self._own), [fields for fields, _ in kept]
        self._followed.clear()

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """Attention sees the backend as the capture did, and what it caches there lasts for one step.

        FlashMLA, for one, schedules its tiles in a step's first call, and would keep that schedule for ever.
        """
        before = [dict(fields) for fields in self._all]
        self._own.update(self._at_capture)
        try:
            yield
        finally:
            for fields, values in zip(self._all, before, strict=True):
                _restore(fields, values)

    def _follow(self, fields: Fields) -> None:
        if id(fields) not in self._followed:
            self._followed[id(fields)] = fields, dict(fields), dict(fields)

    def _follow_metadata(self) -> None:
        waiting, seen = [self._own.get("forward_metadata")], set[int]()
        while waiting:
            value = waiting.pop()
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                value = getattr(value, "__dict__", None)
            if isinstance(value, (list, tuple)):
                waiting += value
            elif isinstance(value, dict) and id(value) not in seen:
                seen.add(id(value))
                self._follow(value)
                waiting += value.values()


def _restore(fields: Fields, values: Fields) -> None:
    for name in fields.keys() - values.keys():
        del fields[name]
    fields.update(values)
