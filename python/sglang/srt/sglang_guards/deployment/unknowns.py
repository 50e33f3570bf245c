"""Values that only the running deployment has, such as `$(hostname -i)` or a Kubernetes secret.

While a deployment is read, a marker stands for each. It is one word, is a valid name in arithmetic, and
spells out what it stands for, so it can pass through any number of shells.
"""

import re

_MARKER = re.compile(r"sgunknown((?:[0-9a-f]{2})+)x", re.IGNORECASE)


def marker(name: str) -> str:
    return f"sgunknown{name.encode(errors='replace').hex()}x"


def markers_in(text: str) -> list[str]:
    return list(dict.fromkeys(found[0].lower() for found in _MARKER.finditer(text)))


def revealed(text: str) -> str:
    """With each marker's name in its place."""
    return _MARKER.sub(lambda found: bytes.fromhex(found[1]).decode(errors="replace"), text)
