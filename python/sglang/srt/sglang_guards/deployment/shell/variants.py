"""Compares the servers that one script starts when its programs answer in different ways."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from .. import unknowns
from ..server import Server, options

_Identity = tuple[str, str, str | None, int]


class Variants:
    def __init__(self) -> None:
        self._servers: dict[_Identity, Server] = {}

    @property
    def servers(self) -> list[Server]:
        """All that it may start, each as it was first seen."""
        return list(self._servers.values())

    def add(self, servers: list[Server], cause: str) -> None:
        """What differs from a server's first sighting depends on `cause`, if there is one."""
        for identity, server in _identified(servers):
            first = self._servers.setdefault(identity, server)
            differing = dict.fromkeys(_differences(first, server) if cause else (), cause)
            self._servers[identity] = replace(first, unknown=differing | server.unknown | first.unknown)

    def has_only(self, servers: list[Server]) -> bool:
        """Whether these are the same servers again."""
        others = dict(_identified(servers))
        return others.keys() == self._servers.keys() and not any(
            _differences(self._servers[identity], other) for identity, other in others.items()
        )

    def add_lacking(self, servers: list[Server], names: dict[str, str], missing: str | None = None) -> None:
        """`servers` are from a run in which the markers of `names` stood for variables that are not set.

        If a `missing` file may set them, one that stands for flags of its own is not known to be empty.
        """
        for identity, server in _identified(servers):
            if first := self._servers.get(identity):
                there = _values(first)
                lacking = {
                    key: taken
                    for key, values in _values(server).items()
                    if (key in there or not key)
                    and (taken := [names[m] for m in unknowns.markers_in(" ".join(values)) if m in names])
                }
                unknown = {
                    f"${name}": missing
                    for key, taken in lacking.items()
                    for name in taken
                    if missing
                    and there.get(key) not in ([], [""])
                    and unknowns.marker(f"${name}") in server.args
                }
                self._servers[identity] = replace(
                    first, lacking=lacking | first.lacking, unknown=unknown | first.unknown
                )


def _identified(servers: list[Server]) -> Iterator[tuple[_Identity, Server]]:
    seen = Counter[tuple[str, str, str | None]]()
    for server in servers:
        seen[key := (server.source, server.role, server.release)] += 1
        yield (*key, seen[key]), server


def _values(server: Server) -> dict[str, list[str]]:
    return options(server.args) | {name: [value] for name, value in server.environment.items()}


def _differences(first: Server, other: Server) -> list[str]:
    """Less those where the first has a marker, which names its cause by itself."""
    ours, theirs = _values(first), _values(other)
    return [
        key
        for key in ours | theirs
        if ours.get(key) != theirs.get(key) and not unknowns.markers_in(" ".join([key, *ours.get(key, ())]))
    ]
