"""Reads a file that the user named, which may be a pipe or have no end."""

from pathlib import Path

from .errors import BadInput, CouldNotTell

_WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


def read(path: Path, most_bytes: int, kind: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        # Any other cause, such as permissions or a failing disk, lies with the machine.
        blame = BadInput if isinstance(error, _WRONG_PATH) else CouldNotTell
        raise blame(f"cannot read {path}: {error.strerror}") from error
    if len(content) > most_bytes:
        most = f"{most_bytes >> 20} MiB" if most_bytes >> 20 else f"{most_bytes >> 10} KiB"
        raise BadInput(f"{path} is over {most}, too large for {kind}")
    return content
