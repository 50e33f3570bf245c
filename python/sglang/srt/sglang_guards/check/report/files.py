"""The files that a check leaves: no earlier result survives, and no new one or user's file is lost."""

import contextlib
import errno
import itertools
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...common.errors import BadInput, CommandError, CouldNotTell
from ...common.text import printable
from .earlier import LOG_FILES, is_result

# Each option, after the shortest form in which argparse takes it.
_OPTIONS = {"--repo": "--report", "--j": "--junit", "--m": "--markdown", "--lo": "--logs"}
_FULL = (errno.ENOSPC, errno.EDQUOT)


class Results(NamedTuple):
    report: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None


def logs_of(logs: Path, number: int) -> Path:
    """The folder for one of several servers."""
    return logs / f"server-{number}"


def remove_old_results(words: Sequence[str]) -> None:
    """Reads the check's words by itself, since they may yet be refused."""
    named, others = {}, []
    remaining = list(words)
    while remaining:
        flag, equals, value = (word := remaining.pop(0)).partition("=")
        option = next(
            (o for least, o in _OPTIONS.items() if flag.startswith(least) and o.startswith(flag)), None
        )
        if option and (equals or (remaining and not remaining[0].startswith("-"))):
            named[option] = Path(value if equals else remaining.pop(0))
        else:
            others += [Path(word), Path(value)]
    files = [file for option, file in named.items() if option != "--logs"]
    if logs := named.get("--logs"):
        files += [folder / name for folder in (logs, *logs.glob("server-[0-9]*")) for name in LOG_FILES]
    for file in files:
        # A report may be the input of --replay or --known.
        if not any(_same(file, other) for other in others):
            _remove(file)


def require_writable(results: Results, logs: Sequence[Path], inputs: Sequence[Path | None]) -> None:
    """Now, rather than after minutes of work."""
    for folder in logs:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise _refusal(f"cannot keep logs in {folder}", error) from error
    wanted = [(f"--{name}", file) for name, file in results._asdict().items() if file]
    wanted += [("--logs", folder / name) for folder in logs for name in LOG_FILES]
    for (option, file), (other, other_file) in itertools.combinations(wanted, 2):
        if os.path.realpath(file) == os.path.realpath(other_file) != os.devnull:
            raise BadInput(f"{option} and {other} name the same file")
    for option, file in wanted:
        try:
            _try_writing(file)
        except OSError as error:
            what = "logs" if option == "--logs" else "report"
            raise _refusal(f"cannot write the {what} to {file}", error) from error
        if any(each and _same(file, each) for each in inputs):
            raise BadInput(f"{option} would overwrite {file}, which is among the inputs of this check")
        if _is_the_users(file):
            raise BadInput(f"{option} would overwrite {file}, which is not the result of an earlier check")


def write(file: Path, text: str) -> bool:
    """Whether it is kept anywhere."""

    def write_in(folder: Path) -> str:
        return replace(folder / file.name, text.encode(errors="backslashreplace"))

    return keep(write_in, file.parent, str(file)) is not None


def replace(file: Path, content: bytes) -> str:
    """Through a temporary file, so that no reader and no kill finds half of it. Returns its path."""
    if _is_the_users(file):
        raise FileExistsError(errno.EEXIST, "another file has appeared there")
    target = Path(os.path.realpath(file))
    # One that could not be removed has a read-only folder, or is mounted into a container.
    if os.path.exists(file):
        with file.open("ab" if _is_a_stream(file) else "wb") as opened:
            opened.write(content)
        return str(file)
    whole = target.with_name(f".sglang-guards-{uuid.uuid4().hex}")
    try:
        whole.write_bytes(content)
        whole.replace(target)
    finally:
        whole.unlink(missing_ok=True)
    return str(file)


def keep(save: Callable[[Path], str], folder: Path | None, what: str = "the logs") -> str | None:
    """Has `save` write into `folder`, or failing that into a new one, and returns the file that it names."""
    problem = None
    if folder:
        try:
            return save(folder)
        except OSError as error:
            problem = error.strerror
    try:
        kept = save(Path(tempfile.mkdtemp(prefix="sglang-guards-log-")))
    except OSError as error:
        _say(f"could not write {what}: {problem or error.strerror}")
        return None
    if folder:
        _say(f"could not write {what} ({problem}); see {kept} instead")
    return kept


def _refusal(text: str, error: OSError) -> CommandError:
    return (CouldNotTell if error.errno in _FULL else BadInput)(f"{text}: {error.strerror}")


def _say(line: str) -> None:
    print(f"sglang-guards: {printable(line)}", file=sys.stderr)


def _try_writing(file: Path) -> None:
    if not os.path.exists(file):
        target = Path(os.path.realpath(file))  # A link may lead elsewhere.
        target.touch(exist_ok=False)
        target.unlink()
    elif not file.is_fifo():  # Its reader would take this for the end.
        file.open("a").close()


def _is_the_users(file: Path) -> bool:
    """An empty file, as from mktemp, is there to be written."""
    holds_something = os.path.isfile(file) and os.path.getsize(file) > 0 and not _is_a_stream(file)
    return holds_something and not is_result(file)


def _remove(file: Path) -> None:
    """Spares a file that is write-protected, which the check goes on to refuse."""
    if os.path.isfile(file) and os.access(file, os.W_OK) and not _is_a_stream(file) and is_result(file):
        try:
            os.unlink(os.path.realpath(file))
        except OSError:  # Its folder is read-only, or it is mounted into a container.
            with contextlib.suppress(OSError):
                os.truncate(file, 0)


def _is_a_stream(file: Path) -> bool:
    """As /dev/stdout is, also when the shell has pointed it at a file."""
    return any(_same(file, descriptor) for descriptor in range(3))


def _same(file: Path, other: Path | int) -> bool:
    try:
        return os.path.samestat(os.stat(file), os.stat(other))
    except (OSError, ValueError):
        return False
