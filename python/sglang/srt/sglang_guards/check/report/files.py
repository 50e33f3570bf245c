"""The files that a check leaves: none of an earlier run survives, and none of this run is lost."""

import contextlib
import itertools
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...common.errors import BadInput
from ...common.text import printable
from ...launch.server import pasted

LOG_FILES = ("checked-server.log", "trace.tar.gz", "ran-config.json")
# Each option, after the shortest form in which argparse takes it.
_OPTIONS = {"--repo": "--report", "--j": "--junit", "--m": "--markdown", "--l": "--logs"}
_START_OF_A_RESULT = re.compile(rb'\{[^{}]*"verdict":|<testsuites?\b|## (PASS|FAULT|UNKNOWN) on |\Z')


class Results(NamedTuple):
    report: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None


def remove_old_results(words: Sequence[str], serve_args: Sequence[str]) -> None:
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
            others.append(word)
    files = [file for option, file in named.items() if option != "--logs"]
    files += [named["--logs"] / name for name in LOG_FILES if "--logs" in named]
    for file in files:
        if not _is_input(file, [*serve_args, *others]):
            _remove(file)


def require_writable(results: Results, logs: Path | None, words: Sequence[str]) -> None:
    """Now, rather than after minutes of work. `words` name the run's inputs."""
    try:
        if logs:
            logs.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=logs).close()
    except OSError as error:
        raise BadInput(f"cannot keep logs in {logs}: {error.strerror}") from error
    wanted = [(f"--{name}", file) for name, file in results._asdict().items() if file]
    wanted += [("--logs", logs / name) for name in LOG_FILES if logs]
    for option, file in wanted:
        if _is_input(file, words):
            raise BadInput(f"{option} would overwrite {file}, which is among the inputs of this check")
    for (option, file), (other, other_file) in itertools.combinations(wanted, 2):
        if os.path.realpath(file) == os.path.realpath(other_file) != os.devnull:
            raise BadInput(f"{option} and {other} name the same file")
    for option, file in wanted:
        try:
            _try_writing(file)
        except OSError as error:
            what = "logs" if option == "--logs" else "report"
            raise BadInput(f"cannot write the {what} to {file}: {error.strerror}") from error


def write(file: Path, text: str) -> None:
    def write_in(folder: Path) -> str:
        try:
            with (folder / file.name).open(
                "a" if _is_a_stream(folder / file.name) else "w", encoding="utf-8"
            ) as opened:
                opened.write(text)
        except OSError:
            _remove(folder / file.name)  # Half a report is worse than none.
            raise
        return str(folder / file.name)

    keep(write_in, file.parent, str(file))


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


def _say(line: str) -> None:
    print(f"sglang-guards: {printable(line)}", file=sys.stderr)


def _try_writing(file: Path) -> None:
    if not os.path.exists(file):
        target = Path(os.path.realpath(file))  # A link may lead elsewhere.
        target.touch(exist_ok=False)
        target.unlink()
    elif not file.is_fifo():  # Its reader would take this for the end.
        file.open("a").close()


def _remove(file: Path) -> None:
    """Spares a file that is write-protected, which the check goes on to refuse."""
    if os.path.isfile(file) and os.access(file, os.W_OK) and not _is_a_stream(file):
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


def _is_input(file: Path, words: Sequence[str]) -> bool:
    """Whether the words name it, or name its folder while it is no result of a check."""
    if not os.path.isfile(file):
        return False
    paths = [Path(os.path.expanduser(word)) for word in _possible_paths(words) if word]
    if any(_same(file, path) for path in paths):
        return True
    # A model's config may be given in place of its folder.
    folders = [path.parent if path.name == "config.json" else path for path in paths]
    around = {*Path(os.path.realpath(file)).parents, *file.absolute().parents}
    in_folder = any(_same(parent, folder) for parent in around for folder in folders)
    return in_folder and file.name not in LOG_FILES and not _START_OF_A_RESULT.match(_start_of(file))


def _possible_paths(words: Sequence[str]) -> Iterator[str]:
    """Errs towards too many, as the command may be one quoted word, and need not be valid."""
    readings = [words, [part for word in words for part in _split(word)]]
    with contextlib.suppress(BadInput):
        readings.append(pasted.split(words))
    for reading in readings:
        for before, word in itertools.pairwise(["", *reading]):
            flag, _, value = word.partition("=")
            yield from (word, value)
            config = value if flag.startswith("--conf") else word if before.startswith("--conf") else ""
            if os.path.isfile(config := os.path.expanduser(config)):
                for line in os.fsdecode(_start_of(Path(config))).splitlines():
                    yield from (line.partition(":")[2].strip(), *_split(line))


def _split(text: str) -> list[str]:
    try:
        return [word.strip() for word in shlex.split(text)]
    except ValueError:
        return [word.strip("'\"") for word in text.split()]


def _start_of(file: Path) -> bytes:
    with contextlib.suppress(OSError), file.open("rb") as opened:
        return opened.read(1 << 16)
    return b"?"
