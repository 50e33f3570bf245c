"""A user's `sglang serve` command, as options that can be read and changed."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...common.errors import BadInput
from . import accepted_options, config_file, pasted, renamed_flags, secrets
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

    def __init__(self, words: Sequence[str], sglang_root: Path, added: Sequence[str] = ()) -> None:
        self.declared = accepted_options.read(sglang_root)
        # `unset` names the inherited settings that the server must not see.
        self.environment, self.unset, self._launcher, arguments = pasted.parts(words)
        self.options: dict[str, list[str]] = {}
        self.notes: list[str] = []
        # The words in which each option was typed, and the option behind each key of a --config file.
        self.typed: dict[str, list[str]] = {}
        self.file_keys: dict[str, str] = {}
        self.keeps_file = True
        self._parse([*arguments, *added])
        if "--config" in self.options:
            self._merge_file(Path(os.path.expanduser(self.get("--config") or "")))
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

    def _parse(self, words: list[str]) -> None:
        name = "--model-path"
        if words and not words[0].startswith("-"):
            self.options[name], self.typed[name] = [], []
        for word in words:
            flag, equals, value = word.partition("=")
            if re.fullmatch(r"--\S*", flag):
                name = self._full_name(flag)
                # A later value replaces an earlier one, but not the stray words after it.
                self._refuse_stray(name, self.options.get(name, []))
                self.options[name], self.typed[name] = [value] if equals else [], []
            elif self.options:
                self.options[name].append(word)
            else:
                raise BadInput(f"cannot make sense of the serve argument {word!r}")
            self.typed[name].append(word)

    def _full_name(self, flag: str) -> str:
        meanings = self.declared.meanings(flag) or [
            name for name in (OLD_DP_SPELLING, "--attn-dp-size") if name.startswith(flag)
        ]
        name = meanings[0] if len(meanings) == 1 else flag
        return _ALIASES.get(name, name)

    def _merge_file(self, path: Path) -> None:
        del self.options["--config"]
        for key, values in config_file.read(path).items():
            flag = self.file_keys[key] = self._full_name("--" + key.replace("_", "-"))
            if values is not None:
                self.options.setdefault(flag, values)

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

    def set(self, flag: str, *values: object, why: str | None = None) -> None:
        """Overriding the user is always noted; adding an option only if there is a `why`."""
        new, old = [str(value) for value in values], self.options.get(flag)
        self.options[flag] = new
        if old != new and (why or old is not None):
            change = f"Set {' '.join([flag, *new])}" + (f" in place of {' '.join(old)}" if old else "")
            self.notes.append(f"{change}: {why}." if why else f"{change}.")

    def drop(self, *flags: str, why: str) -> None:
        dropped = [flag for flag in flags if self.options.pop(flag, None) is not None]
        if dropped:
            self.notes.append(f"Left out {', '.join(dropped)}: {why}.")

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
        self.notes.append(f"Wrote {stale} as {spelling}, this release's spelling.")

    def words(self) -> list[str]:
        return [word for flag, values in self.options.items() for word in as_words(flag, values)]

    def show(self) -> str:
        """The command as it now stands, in the user's own words wherever they still hold."""
        same = {flag for flag, values in self.given.items() if self.options.get(flag) == values}
        in_file = self.given.keys() & self.file_keys.values()
        # A file that needs a correction gives way to its options.
        keeps_file = self.keeps_file and in_file <= same and "--config" in self.typed
        shown = [f"env -u {' -u '.join(self.unset)}"] * bool(self.unset)
        shown += [*secrets.show_settings(self.environment), secrets.show_option("", self._launcher)]
        for flag, values in self.options.items():
            if flag in same and flag in self.typed:
                shown.append(secrets.show_option(flag, self.typed[flag]))
            elif not (keeps_file and flag in in_file):
                shown.append(secrets.show_option(flag, as_words(flag, values)))
        return " ".join([*shown, secrets.show_option("", self.typed["--config"])] if keeps_file else shown)


def as_words(flag: str, values: list[str]) -> list[str]:
    # Only after "=" may a value start with a dash.
    return [f"{flag}={values[0]}"] if len(values) == 1 and values[0].startswith("-") else [flag, *values]
