"""How the check asks its own servers to hold a request's transfer up, and to let it go on."""

from pathlib import Path

FIRST = 1 << 50  # A request whose bootstrap room is at least this is held up.


def release_file(trace_dir: str, room: int) -> Path:
    """Once it exists in the decode server's folder, the transfer goes on."""
    return Path(trace_dir).with_name(f"released-{room}")
