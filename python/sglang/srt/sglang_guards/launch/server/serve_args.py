"""A user's `sglang serve` command, as options that can be read and changed."""

import itertools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from ...common.errors import BadInput
from ...deployment import secrets
from ...deployment.files import Files
from ...deployment.server import Server, by_flag, values_of
from . import accepted_options, config_file, renamed_flags
from .accepted_options import OF_THE_LAUNCHER
from .layout import Layout

_ALIASES = {
    "--model": "--model-path",
    "--tp": "--tp-size",
    "--tensor-parallel-size": "--tp-size",
    "--dp": "--dp-size",
    "--data-parallel-size": "--dp-size",
    "--attention-data-parallel-size": "--attn-dp-size",
    "--ep": "--ep-size",
    "--expert-parallel-size": "--ep-size",
    "--pp": "--pp-size",
    "--pipeline-parallel-size": "--pp-size",
    "--nccl-init-addr": "--dist-init-addr",
}
OLD_DP_SPELLING = "--enable-dp-attention"


class ServeArgs:
    """Options by their full names. Every change to what the user gave leaves a note."""

    def __init__(self, server: Server, sglang_root: Path, folder: Path, added: Sequence[str] = ()) -> None:
        """`folder` takes a --config file that the deployment holds only as text."""
        self.root, self.declared = sglang_root, accepted_options.read(sglang_root)
        # `unset` names the inherited settings that the server must not see.
        self.environment, self.unset = dict(server.environment), list(server.unset)
        self._launcher = ["sglang", "serve"] if "dynamo" in server.launcher[-1] else server.launcher
        self.options: dict[str, list[str]] = {}
        self.notes = list(server.notes)
        self.routine_notes: list[str] = []
        # The words in which each option was last typed, and the option behind each key of a --config file.
        self.typed: dict[str, list[str]] = {}
        self.file_keys: dict[str, str] = {}
        self.keeps_file = True
        # The options that the user gave after `--`, in place of the deployment's.
        self.added = {self.full_name(flag) for flag, _ in by_flag(server.added)}
        self._overridden: list[tuple[str, list[str]]] = []
        for words in (server.args, server.added, added):
            self._parse(words, open_flags={*server.unknown, *server.lacking})
        if server.nodes > 1:
            self.options.setdefault("--nnodes", [str(server.nodes)])
        if "--config" in self.options:
            self._merge_file(Files() if "--config" in self.added else server.files, folder)
        self.given = dict(self.options)
        for flag, values in self.options.items():
            self._refuse_stray(flag, values)

    def _refuse_stray(self, flag: str, values: list[str]) -> None:
        """SGLang would, but never sees an option that the check replaces or leaves out."""
        count = self._value_count(flag, values)
        if stray := values[count:]:
            may_be_model = "--model-path" not in self.options and not stray[0].startswith("-")
            hint = "; if it is the model, put --model-path before it" * may_be_model
            raise BadInput(f"{stray[0]!r} is a stray word after {flag}{' and its value' * (count > 0)}{hint}")

    def _value_count(self, flag: str, values: list[str]) -> int:
        """How many of these words are the option's own."""
        if flag in self.declared.value_counts:
            return self.declared.value_counts[flag]
        is_old = flag not in self.declared.names and (
            flag in renamed_flags.FLAGS or flag in self.declared.removed_flags
        )
        if flag == OLD_DP_SPELLING or (is_old and re.match("--(enable|disable|show)-", flag)):
            return 0
        numbers = len(list(itertools.takewhile(lambda value: value[:1].isdigit(), values)))
        return numbers or (1 if is_old else len(values))

    def _parse(self, words: Sequence[str], open_flags: set[str]) -> None:
        for flag, group in by_flag(words):
            if not flag and group[0].startswith("-"):
                raise BadInput(f"cannot make sense of the serve argument {group[0]!r}")
            name = self.full_name(flag) if flag else "--model-path"
            if name in self.options:
                # A later value replaces an earlier one, but not the stray words after it.
                self._refuse_stray(name, self.options[name])
                if self.typed[name][0].partition("=")[0] not in open_flags:
                    self._overridden.append((name, self.typed[name]))
            self.options[name], self.typed[name] = values_of(flag, group), group

    def full_name(self, flag: str) -> str:
        meanings = self.declared.meanings(flag) or [
            name for name in (OLD_DP_SPELLING, "--attn-dp-size") if name.startswith(flag)
        ]
        name = meanings[0] if len(meanings) == 1 else flag
        return _ALIASES.get(name, name)

    def _merge_file(self, files: Files, folder: Path) -> None:
        if (typed := self.typed["--config"][0]) != "--config":
            raise BadInput(f"SGLang ignores {typed}, and would start without that file: write --config FILE")
        if "--config" in dict(self._overridden) and "--config" not in self.added:
            raise BadInput("SGLang refuses more than one --config file")
        written = self.get("--config") or ""
        del self.options["--config"]
        if (text := files.written(written)) is not None:
            (path := folder / f"config{Path(written).suffix}").write_text(text, "utf-8", "surrogateescape")
            self.keeps_file = False
        elif (found := files.locate(written)) is None:
            raise BadInput(f"cannot read --config {written}: there is no such file here")
        elif (path := found) != Path(written).absolute():
            self.typed["--config"] = ["--config", str(path)]
        for key, group in by_flag(config_file.words(path, self.root, self.declared)):
            flag = self.file_keys[key[2:]] = self.full_name(key.replace("_", "-"))
            values = values_of(key, group)
            # SGLang's reader gives a value to a switch that it does not know, such as one that is gone.
            is_switch = values in (["true"], ["false"]) and not self._value_count(flag, values)
            if not (is_switch and values == ["false"]):
                self.options.setdefault(flag, [] if is_switch else values)

    def get(self, flag: str) -> str | None:
        values = self.options.get(flag)
        if values is not None and len(values) != 1:
            raise BadInput(f"{flag} takes one value, not {secrets.show_option(flag, values) or 'none'}")
        if values == [""]:
            raise BadInput(f"{flag} is empty")
        return values[0] if values else None

    def count(self, flag: str) -> int:
        value = self.get(flag) or "1"
        if not (value.isascii() and value.isdigit() and len(value) < 10 and int(value)):
            raise BadInput(f"{flag} must be a positive whole number, not {value!r}")
        return int(value)

    def note_routine(self, *notes: str) -> None:
        """Notes that nearly every run has, or that change nothing in what its verdict means."""
        self.notes += notes
        self.routine_notes += notes

    def set(self, flag: str, *values: object, why: str | None = None, routine: bool | None = None) -> None:
        """Overriding the user is always noted. Adding an option is routine, and noted only with a `why`."""
        new, old = [str(value) for value in values], self.options.get(flag)
        self.options[flag] = new
        if old != new and (why or old is not None):
            change = f"Set {' '.join([flag, *new])}" + (f" in place of {' '.join(old)}" if old else "")
            note = self.note_routine if (not old if routine is None else routine) else self.notes.append
            note(f"{change}: {why}." if why else f"{change}.")

    def drop(self, *flags: str, why: str) -> None:
        dropped = [flag for flag in flags if self.options.pop(flag, None) is not None]
        if dropped:
            self.notes.append(f"Left out {', '.join(dropped)}: {why}.")

    def leave_out(self, name: str) -> None:
        """An option or a setting."""
        self.options.pop(name, None)
        self.environment.pop(name, None)

    def lacks_value(self, flag: str) -> bool:
        return self.given.get(flag) == [] and self.declared.value_counts.get(flag) != 0

    def replace(self, flag: str, new: dict[str, list[str]]) -> dict[str, list[str]]:
        """Puts options where the flag was, except those that are there already, and returns the rest."""
        old = list(self.options.items())
        place = list(self.options).index(flag) if flag in self.options else len(old)
        new = {name: values for name, values in new.items() if name == flag or name not in self.options}
        self.options = dict([*old[:place], *new.items(), *old[place + 1 :]])
        return new

    def matching(self, pattern: str) -> list[str]:
        return [flag for flag in self.options if re.search(pattern, flag)]

    @property
    def is_decode_server(self) -> bool:
        return self.get("--disaggregation-mode") == "decode"

    def layout(self) -> Layout:
        attention_dp, replicas = self.count("--attn-dp-size"), self.count("--dp-size")
        if OLD_DP_SPELLING in self.options and replicas > 1:
            if attention_dp not in (1, replicas):
                raise BadInput(
                    f"--attn-dp-size {attention_dp} contradicts --dp-size {replicas} {OLD_DP_SPELLING}"
                )
            attention_dp, replicas = replicas, 1
        others = map(self.count, ("--pp-size", "--ep-size", "--nnodes"))
        return Layout(self.count("--tp-size"), attention_dp, replicas, *others)

    def respell_dp_attention(self) -> None:
        """Puts DP attention the way this release prefers."""
        layout = self.layout()
        if "--attn-dp-size" in self.declared.names:
            stale, wanted = (
                OLD_DP_SPELLING,
                {"--attn-dp-size": layout.attention_dp, "--dp-size": layout.replicas},
            )
        else:
            stale, wanted = "--attn-dp-size", {"--dp-size": layout.dp_ranks}
        if self.options.pop(stale, None) is None or layout.attention_dp == 1:
            return
        self.options.pop("--dp-size", None)
        self.options |= {flag: [str(size)] for flag, size in wanted.items() if size > 1}
        spelling = f"--attn-dp-size {layout.attention_dp}"
        if stale != OLD_DP_SPELLING:
            if layout.replicas > 1:
                raise BadInput("impossible layout: this release cannot combine DP attention with replicas")
            self.options[OLD_DP_SPELLING] = []
            spelling = f"--dp-size {layout.attention_dp} {OLD_DP_SPELLING}"
        self.note_routine(f"Wrote {stale} as {spelling}, this release's spelling.")

    def words(self) -> list[str]:
        return [word for flag, values in self.options.items() for word in as_words(flag, values)]

    def as_typed(self) -> list[tuple[str, list[str]]]:
        """The options as they now stand, in the user's own words wherever those still hold."""
        same = {flag for flag, values in self.given.items() if self.options.get(flag) == values}
        in_file = self.given.keys() & self.file_keys.values()
        # A file that needs a correction gives way to its options.
        keeps_file = self.keeps_file and in_file <= same and "--config" in self.typed
        options = [
            (flag, self.typed[flag] if flag in same and flag in self.typed else as_words(flag, values))
            for flag, values in self.options.items()
            if not (keeps_file and flag in in_file and flag not in self.typed)
        ]
        return [*options, ("--config", self.typed["--config"])] if keeps_file else options

    def for_the_parser(self) -> list[list[str]]:
        """The words of each option that SGLang's parser would get, also those that a later one replaces."""
        earlier = [(flag, words) for flag, words in self._overridden if flag in self.options]
        options = [
            (flag, words) for flag, words in (*earlier, *self.as_typed()) if flag not in OF_THE_LAUNCHER
        ]
        if "--model-path" not in self.options:
            options.append(("--model-path", ["--model-path", "MODEL"]))
        # Only `sglang serve` takes a model without its flag.
        names_it = self._launcher[-1] == "serve"
        return [
            [flag, *words] if names_it and not words[0].startswith("-") else words for flag, words in options
        ]

    def show(self) -> str:
        """For a shell, and without its secrets."""
        shown = [f"env -u {' -u '.join(self.unset)}"] * bool(self.unset)
        shown += [*secrets.show_settings(self.environment, self.root), shlex.join(self._launcher)]
        return " ".join([*shown, *(secrets.show_option(flag, words) for flag, words in self.as_typed())])


def as_words(flag: str, values: list[str]) -> list[str]:
    # Only after "=" may a value start with a dash.
    return [f"{flag}={values[0]}"] if len(values) == 1 and values[0].startswith("-") else [flag, *values]
