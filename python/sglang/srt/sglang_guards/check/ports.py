"""Finds ports for a server."""

import random
import socket

from ..errors import CouldNotTell

# Below the range from which the system hands out ports for outgoing connections.
_RANGE = (15000, 32000)


def free_block(count: int) -> int:
    """The first of `count` free ports in a row, as SGLang derives several from each that it is given."""
    for _ in range(100):
        first = random.SystemRandom().randrange(*_RANGE)
        if all(map(_is_free, range(first, first + count))):
            return first
    raise CouldNotTell(f"found no {count} free ports in a row on the loopback interface")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
