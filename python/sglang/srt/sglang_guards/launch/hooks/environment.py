"""The settings that SGLang's launcher makes for its processes, and a guess at them that is checked later."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from unittest import mock

from ...common import worked_out

Changes = Mapping[str, str | None]  # None takes a setting away.


def changes_since(before: Mapping[str, str]) -> Changes:
    now = dict(os.environ)
    return {name: now.get(name) for name in before.keys() | now.keys() if before.get(name) != now.get(name)}


def apply(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class Guess:
    """That the launcher will make the changes that it made for the last server of this kind."""

    def __init__(self, *kind: object) -> None:
        self._key = (__file__, *kind)
        self._inherited = self._assumed = dict(os.environ)
        self._read: set[str] = set()

    @contextlib.contextmanager
    def assumed(self) -> Iterator[None]:
        """Makes those changes, and notes which settings the block reads."""
        apply(worked_out.read(self._key) or {})
        self._assumed, look_up = dict(os.environ), type(os.environ).__getitem__

        def note(settings: "os._Environ[str]", name: str) -> str:
            self._read.add(os.fsdecode(name))
            return look_up(settings, name)

        with mock.patch.object(type(os.environ), "__getitem__", note):
            yield

    def settle(self, changes: Changes) -> bool:
        """Takes on the true changes. False if a setting that was read had another value then."""
        true = {**self._inherited, **changes}
        wrong = {
            name for name in true.keys() | self._assumed.keys() if true.get(name) != self._assumed.get(name)
        }
        if wrong & self._read:
            worked_out.write(self._key, {name: changes[name] for name in self._read & changes.keys()})
            return False
        apply({name: true.get(name) for name in wrong - changes_since(self._assumed).keys()})
        return True
