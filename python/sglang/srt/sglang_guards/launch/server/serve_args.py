"""A user's `sglang serve` command, as options that can be read and changed."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from ...common.errors import BadInput
from . import accepted_options, pasted, secrets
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

    def __init__(self, words: Sequence[str], sglang_root: Path) -> None:
        self.declared = accepted_options.read(sglang_root)
        self.environment, self._launcher, arguments = pasted.parts(words)
        # Inherited settings that the server must not see.
        self.unset: list[str] = []
        self.options: dict[str, list[str]] = {}
        self.notes: list[str] = []
        # The words in which each option was typed, and the option behind each key of a --config file.
        self.typed: dict[str, list[str]] = {}
        self.file_keys: dict[str, str] = {}
        self.keeps_file = True
        self._parse(arguments)
        if "--config" in self.options:
            self._merge_file(Path(self.get("--config") or ""))
        self.given = dict(self.options)
        if stray := self.options.get(OLD_DP_SPELLING):
            raise BadInput(
                f"{OLD_DP_SPELLING} takes no value; if {stray[0]} is the model, put --model-path before it"
            )

    def _parse(self, words: list[str]) -> None:
        name = "--model-path"
        if words and not words[0].startswith("-"):
            if words[1:] and not words[1].startswith("-"):
                raise BadInput(f"cannot make sense of {' '.join(words[:2])!r}: start at `sglang serve`")
            self.options[name], self.typed[name] = [], []
        for word in words:
            if word.startswith("--"):
                flag, equals, value = word.partition("=")
                name = self._full_name(flag)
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
        import yaml

        try:
            stored = yaml.safe_load(path.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise BadInput(f"cannot read --config {path}: {error}") from error
        if not isinstance(stored, dict):
            raise BadInput(f"--config {path} must map option names to values")
        del self.options["--config"]
        for key, value in stored.items():
            flag = self.file_keys[str(key)] = self._full_name("--" + str(key).replace("_", "-"))
            if value is not None and value is not False:
                values = [] if value is True else value if isinstance(value, list) else [value]
                self.options.setdefault(flag, [_as_word(item) for item in values])

    def get(self, flag: str) -> str | None:
        values = self.options.get(flag)
        if values is not None and len(values) != 1:
            raise BadInput(f"{flag} takes one value, not {len(values)}")
        if values == [""]:
            raise BadInput(f"{flag} is empty")
        return values[0] if values else None

    def count(self, flag: str) -> int:
        value = self.get(flag) or "1"
        if not (value.isascii() and value.isdigit() and int(value)):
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


def _as_word(value: object) -> str:
    return json.dumps(value) if isinstance(value, dict) else str(value)
