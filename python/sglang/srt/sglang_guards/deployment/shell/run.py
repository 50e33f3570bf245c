"""One run of a script under watcher.bash, and the records that it gives."""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .. import unknowns
from . import sandbox

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Bash does not take these from its environment, or they would steer bash itself.
_BASHS_OWN = re.compile(
    r"BASH.*|SHELLOPTS|E?UID|PPID|IFS|_|PWD|PS4|EXECIGNORE|FUNCNEST|POSIXLY_CORRECT|TMOUT"
)


@dataclass(frozen=True)
class Script:
    text: str
    name: str = "bash"  # Its $0.
    arguments: tuple[str, ...] = ()
    file: Path | None = None  # If bash can read the text from there as it is.
    options: tuple[str, ...] = ()  # For `set`.


@dataclass(frozen=True)
class Answers:
    """What the run is told of things that only the real deployment knows."""

    prints: Mapping[str, str] = field(default_factory=dict)  # By `Call.asked`.
    fails: frozenset[str] = frozenset()  # By `Step.site`.
    files: Mapping[str, str] = field(default_factory=dict)  # The text of each file that `source` names.


class Step(NamedTuple):
    """One command of the script, as it is written."""

    line: int
    order: tuple[int, ...]
    text: str

    @property
    def site(self) -> str:
        return f"{self.line} {self.text}"


@dataclass
class ProgramCall:
    step: Step
    asked: str  # Calls that share this print the same.
    outer: str  # The latest command that holds a substitution.
    is_tested: bool
    is_piped: bool
    folder: str
    input: str
    functions: str  # Those that are exported.
    words: list[str]
    environment: dict[str, str]
    written: dict[str, str]  # By path, what the script has meant to write so far.


@dataclass
class Run:
    status: int
    output: str
    calls: list[ProgramCall] = field(default_factory=list)
    # Conditions that may hold an unknown value, each with the values of its variables.
    tests: list[tuple[Step, list[str]]] = field(default_factory=list)
    file_tests: list[Step] = field(default_factory=list)
    sourced: dict[str, str] = field(default_factory=dict)  # What `source` names, and from which folder.
    missing: list[str] = field(default_factory=list)  # Those of them that bash did not find.
    written: dict[str, str] = field(default_factory=dict)
    last_line: int = 0
    variables: dict[str, str] = field(default_factory=dict)  # At the end, exported or not.


def run(script: Script, environment: Mapping[str, str], setup: str, answers: Answers) -> Run:
    """`setup` is shell text that runs first."""
    usable = {name: each for name, each in environment.items() if _is_for_bash(name)}
    lines = [_watcher(), setup, *(f"export {name}={shlex.quote(each)}" for name, each in usable.items())]
    tables = {"prints": answers.prints, "fails": dict.fromkeys(answers.fails, "1"), "files": answers.files}
    for table, entries in tables.items():
        for key, each in entries.items():
            lines.append(f"_sg_key={shlex.quote(key)}; _sg_{table}[$_sg_key]={shlex.quote(each)}")
    # In arithmetic a marker is the name of a variable.
    lines += [
        f"{marker}=1" for marker in unknowns.markers_in(" ".join([*lines, script.text, *script.arguments]))
    ]
    if not script.file:
        lines.append(f"BASH_SOURCE={shlex.quote(script.name)}")
    lines += [shlex.join(["set", *script.options])] if script.options else []
    lines += ["unset BASH_ENV", "set -T", "builtin trap _sg_end EXIT", 'builtin trap "$_sg_trap" DEBUG']
    start_file = "\n".join([*lines, ""]).encode(errors="surrogateescape")
    source = ["--", str(script.file)] if script.file else ["-c", "--", script.text, script.name]
    ended = sandbox.run(start_file, [*source, *script.arguments])
    result = Run(ended.status, ended.output.decode(errors="replace"))
    untouched = {name: each for name, each in environment.items() if name not in usable}
    for step, (kind, *fields) in sorted(_records(ended.records), key=lambda record: record[0].order):
        _take(result, step, kind, fields, untouched)
    return result


def syntax_error(script: Script) -> str | None:
    """Bash would run a script up to such an error, which could hide a server."""
    ended = sandbox.run(b"", ["-n", "-O", "extglob", "-c", "--", script.text, "bash"])
    found = re.search(r"line \d+: (?!warning).*", ended.output.decode(errors="replace"))
    return found[0] if found and ended.status else None


@functools.cache
def _watcher() -> str:
    return Path(__file__).with_name("watcher.bash").read_text("utf-8")


def _is_for_bash(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not _BASHS_OWN.fullmatch(name)


def _records(data: bytes) -> Iterator[tuple[Step, list[str]]]:
    fields, start = os.fsdecode(data).split("\0"), 0
    while fields[start].isdigit() and (end := start + 1 + int(fields[start])) < len(fields):
        line, order, text, *rest = fields[start + 1 : end]
        yield Step(int(line), tuple(map(int, order.split())), text), rest
        start = end


def _take(result: Run, step: Step, kind: str, fields: list[str], untouched: dict[str, str]) -> None:
    match kind, fields:
        case "call", [asked, outer, tested, piped, folder, given, functions, count, *rest]:
            words, environment = rest[: int(count)], untouched | _variables(rest[int(count) :])
            flags, written = (bool(tested), bool(piped)), dict(result.written)
            result.calls.append(
                ProgramCall(step, asked, outer, *flags, folder, given, functions, words, environment, written)
            )
        case "status-read", _ if result.calls:
            result.calls[-1].is_tested = True
        case "test", values:
            result.tests.append((step, values))
        case "file-test", _:
            result.file_tests.append(step)
        case "source", [path, folder, found]:
            result.sourced[path] = folder
            result.missing += [] if found else [path]
        case "wrote" | "appended", [path, folder, text]:
            path = os.path.normpath(os.path.join(folder, path))
            result.written[path] = (result.written.get(path, "") if kind == "appended" else "") + text
        case "end", variables:
            result.last_line, result.variables = step.line, _variables(variables)
        case "endless", _:
            raise sandbox.OverLimit(f"is still in a loop on line {step.line} after 100,000 commands")


def _variables(assignments: list[str]) -> dict[str, str]:
    return {name: value for name, _, value in (each.partition("=") for each in assignments)}
