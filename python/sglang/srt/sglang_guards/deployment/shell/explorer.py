"""Runs one script until all that its servers depend on is known.

No program runs, so what one would print or return is not known. The text is run again for each such
question with another answer, and whatever then changes in a server depends on that program.
"""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...common.errors import BadInput
from .. import pasted, slurm, unknowns
from ..place import Place
from ..server import Server
from . import guesses, stops
from .run import Answers, ProgramCall, Run, Script, run
from .sandbox import OverLimit
from .variants import Variants

# From a command's words, its place and its standard input.
Follow = Callable[[list[str], Place, str], list[Server]]
_MOST_RERUNS = 8
_VARIABLE = re.compile(r"\$(?:([A-Z][A-Z0-9_]*)|\{([A-Z][A-Z0-9_]*)(?:\[@\])?\})")
# These set paths, and nothing that a server's ranks act on.
_ACTIVATES = re.compile(r"(^|/)(activate|conda\.sh|\.?bashrc|\.?(bash_)?profile|profile\.d/.*)$")


@dataclass(frozen=True)
class _World:
    """One way in which the questions could be answered. By default programs succeed and print a marker."""

    cause: str = ""  # The latest question that was answered otherwise.
    values: Mapping[str, str] = field(default_factory=dict)  # By marker.
    fails: frozenset[str] = frozenset()
    variables: Mapping[str, str] = field(default_factory=dict)
    files_on: frozenset[int] = frozenset()  # The lines whose tests find every file.


class Explorer:
    def __init__(self, script: Script, place: Place, follow: Follow) -> None:
        self._script, self._place, self._follow = script, place, follow
        self._prints: dict[str, str] = {}
        self._files: dict[str, str] = {}
        self._corrections: list[str] = []  # Of the files that it reads.
        self._followed: dict[str, list[Server]] = {}
        self._asked: set[tuple[str, str]] = set()
        self._variants = Variants()
        self._starting = _World()  # The first in which it starts a server.
        self._assigned = set(re.findall(r"(?:\bexport\s+(?=\w+\s)|\b(?=\w+\+?=))(\w+)", script.text))

    def servers(self) -> list[Server]:
        first = self._run(_World())
        stops.refuse_cut_commands(first, self._servers_of, self._place)
        self._variants.add(self._servers(first), "")
        self._explore(first)
        stops.refuse_early_end(first, self._script, self._variants.servers, self._place)
        missing = [path for path in first.missing if not _ACTIVATES.search(path)]
        self._find_lacking(first, missing)
        for path in missing:
            self._place.remark(f"what {path} sets is not known, as that file is not here")
        found = self._variants.servers
        for step in first.file_tests[:1] if self._servers(first) else ():
            self._place.remark(f"tests for files, as on line {step.line}, were answered by this machine")
        return [
            replace(
                each,
                corrections=[*each.corrections, *self._corrections],
                unknown=stops.rewritten_config(each, self._script) | each.unknown,
            )
            for each in found
        ]

    def _explore(self, first: Run) -> None:
        self._clear_harmless_values(first)
        waiting = deque(self._other_worlds(_World(), first))
        while waiting:
            self._place.require_time_left()
            world = waiting.popleft()
            if not (result := self._try(world)):
                continue
            known = len(self._variants.servers)
            self._variants.add(result[1], world.cause)
            if len(self._variants.servers) > known:
                stops.refuse_cut_commands(result[0], self._servers_of, self._place)
                self._starting = self._starting if known else world
                if world.files_on:
                    self._place.remark(
                        f"the files that line {max(world.files_on)} tests for were taken to be there"
                    )
            elif known and not world.cause:
                continue
            waiting += self._other_worlds(world, result[0])

    def _clear_harmless_values(self, first: Run) -> None:
        """Most values change nothing, which one run for all of them shows."""
        markers = self._markers(first)
        for number in guesses.NUMBERS if len(markers) > 1 and self._variants.servers else ():
            result = self._try(_World(values=dict.fromkeys(markers, number)))
            if result and self._variants.has_only(result[1]):
                self._asked |= {(marker, number) for marker in markers}

    def _try(self, world: _World) -> tuple[Run, list[Server]] | None:
        """A made-up answer may well break the script."""
        try:
            result = self._run(world)
            return result, self._servers(result)
        except (BadInput, OverLimit):
            return None

    def _markers(self, result: Run) -> list[str]:
        printed = [self._prints.get(call.asked, "") for call in result.calls if not self._servers_of(call)]
        named = [value for name, value in self._place.environment.items() if name in self._script.text]
        return unknowns.markers_in(" ".join([*printed, *named, self._script.text, *self._script.arguments]))

    def _other_worlds(self, world: _World, result: Run) -> Iterator[_World]:
        """For the questions of this run, each answer that has not been tried."""
        markers = self._markers(result)
        questions = [(marker, number) for marker in markers for number in guesses.NUMBERS]
        for test, values in result.tests:
            inline = [self._prints.get(call.asked, "") for call in result.calls if call.outer == test.text]
            tested = set(unknowns.markers_in(" ".join([*values, *inline, test.text])))
            answers = guesses.deciding(test, values, self._script.text)
            questions += [(marker, answer) for marker in markers if marker in tested for answer in answers]
        for marker, answer in questions:
            if self._is_new(marker, answer):
                yield replace(world, cause=unknowns.revealed(marker), values={**world.values, marker: answer})
        for call in result.calls:
            if call.is_tested and self._is_new(call.step.site, "fails"):
                cause = f"whether {call.words[0]} succeeds on line {call.step.line}"
                yield replace(world, cause=cause, fails=world.fails | {call.step.site})
        # A script that holds a server back for want of a file would find it where it is deployed.
        lacks_server = len(stops.lines_with_servers(self._script)) > len(self._variants.servers)
        for test in result.file_tests if result.status or lacks_server or not self._variants.servers else ():
            if self._is_new(test.site, "finds"):
                yield replace(world, cause="", files_on=world.files_on | {test.line})

    def _is_new(self, question: str, answer: str) -> bool:
        is_new = (question, answer) not in self._asked
        self._asked.add((question, answer))
        return is_new

    def _find_lacking(self, first: Run, missing: list[str]) -> None:
        """Bash gives nothing for a variable that is not set. One more run shows where that reaches."""
        used = {bare or braced for bare, braced in _VARIABLE.findall(self._script.text)}
        names = {unknowns.marker(f"${name}"): name for name in used - self._assigned - set(first.variables)}
        if names and not self._variants.servers and stops.lines_with_servers(self._script):
            self._place.remark(f"it uses {', '.join(sorted(names.values()))}, which nothing sets")
        marked = replace(self._starting, variables={name: each for each, name in names.items()})
        if names and (result := self._try(marked)):
            self._variants.add_lacking(result[1], names, unknowns.revealed(missing[0]) if missing else None)

    def _run(self, world: _World) -> Run:
        """Again and again, until each program has its marker and each file has been looked for."""

        def filled(text: str) -> str:
            for marker, value in world.values.items():
                text = text.replace(marker, value)
            return text

        place, script = self._place, self._script
        script = replace(script, text=filled(script.text), arguments=tuple(map(filled, script.arguments)))
        if world.files_on:
            script = replace(script, text=guesses.finding_files(script.text, world.files_on), file=None)
        environment = {name: filled(value) for name, value in place.environment.items()}
        setup = [place.functions, f"cd {shlex.quote(place.files.folder)}"]
        setup += ["_sg_in_container=1"] * (place.files.mounts is not None)
        for _ in range(_MOST_RERUNS):
            answers = Answers({k: filled(v) for k, v in self._prints.items()}, world.fails, dict(self._files))
            result = run(script, environment | dict(world.variables), "\n".join(setup), answers)
            if not self._learn(result):
                break
        return result

    def _learn(self, result: Run) -> bool:
        known = len(self._prints), len(self._files)
        for call in (call for call in result.calls if call.is_piped):
            answer = slurm.output(call.words, self._place) or unknowns.marker(guesses.name_of(call))
            self._prints.setdefault(call.asked, answer)
        for path, folder in result.sourced.items():
            if path in self._files or not path or _ACTIVATES.search(path):
                continue
            texts = {**self._place.files.texts, **result.written}
            if (text := replace(self._place.files, folder=folder, texts=texts).text(path)) is not None:
                is_from_windows = "\r\n" in text or text.startswith("\ufeff")
                text, corrections = pasted.clean_text(text) if is_from_windows else (text, [])
                self._corrections += [f"in {path}, {each}" for each in corrections]
                if corrections or path in result.missing:
                    self._files[path] = text
        return known != (len(self._prints), len(self._files))

    def _servers(self, result: Run) -> list[Server]:
        return [server for call in result.calls for server in self._servers_of(call)]

    def _servers_of(self, call: ProgramCall) -> list[Server]:
        key = repr((call.step.line, call.words, call.environment, call.folder, call.input, call.written))
        if key not in self._followed:
            outer = self._place
            # A marker in a variable that was given may have been replaced by a guess.
            given = {
                name: call.environment.get(name, value) if unknowns.markers_in(value) else value
                for name, value in outer.given.items()
                if name not in self._assigned
            }
            line = (
                f":{call.step.line}"
                if outer.source.endswith(self._script.name)
                else f", line {call.step.line}"
            )
            inner = replace(
                outer,
                source=outer.source + line * ("\n" in self._script.text.strip()),
                environment=call.environment,
                given=given,
                files=replace(outer.files, folder=call.folder, texts={**outer.files.texts, **call.written}),
                functions=call.functions,
            )
            self._followed[key] = self._follow(call.words, inner, call.input)
        return self._followed[key]
