"""The folder that takes the series and the description."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..common.errors import BadInput


def require_empty(folder: Path) -> None:
    """An older series beside a new one would be applied with it by `git am DIR/*.patch`."""
    try:
        if os.path.lexists(folder) and any(folder.iterdir()):
            raise BadInput(f"{folder} is not empty; give --out a new or empty folder")
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from error


@contextlib.contextmanager
def filled(folder: Path, source: Path) -> Iterator[None]:
    """Copies the files of `source` into the folder, and takes all that back if the block fails."""
    with contextlib.ExitStack() as undo:
        try:
            for part in (*reversed(folder.parents), folder):
                if not part.exists():
                    part.mkdir()
                    undo.callback(part.rmdir)
            for file in sorted(source.rglob("*")):
                target = folder / file.relative_to(source)
                if file.is_dir():
                    target.mkdir()
                    undo.callback(target.rmdir)
                    continue
                with file.open("rb") as given, target.open("xb") as copy:
                    undo.callback(target.unlink)
                    shutil.copyfileobj(given, copy)
        except OSError as error:
            raise BadInput(f"cannot write to {folder}: {error.strerror}") from error
        yield
        undo.pop_all()
