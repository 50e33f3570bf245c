"""A user's `sglang serve` command, as options that can be read and changed."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..errors import BadInput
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
_LAUNCHER = re.compile(r"(\S*/)?(sglang serve|python[\d.]* -m sglang\.launch_server|serve)( |$)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OLD_SPELLING = "--enable-dp-attention"


class ServeArgs:
    """Options by their full names. Every change to what the user gave leaves a note."""

    def __init__(self, words: Sequence[str], sglang_root: Path) -> None:
        self.known = _declared_options(sglang_root)
        self.environment: dict[str, str] = {}
        self.options: dict[str, list[str]] = {}
        self.notes: list[str] = []
        words = _split(words[0]) if len(words) == 1 and _LAUNCHER.search(words[0]) else list(words)
        words = words[words[:1] == ["env"] :]
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            self.environment[assignment[1]] = assignment[2]
            del words[0]
        for length in (3, 2, 1):
            if _LAUNCHER.fullmatch(" ".join(words[:length])):
                del words[:length]
                break
        self._parse(words)
        if "--config" in self.options:
            self._merge_file(Path(self.get("--config") or ""))
        if stray := self.options.get(_OLD_SPELLING):
            raise BadInput(
                f"{_OLD_SPELLING} takes no value; if {stray[0]} is the model, put --model-path before it"
            )

    def _parse(self, words: list[str]) -> None:
        if words and not words[0].startswith("-"):
            if words[1:] and not words[1].startswith("-"):
                raise BadInput(f"cannot make sense of {' '.join(words[:2])!r}: start at `sglang serve`")
            words = ["--model-path", *words]
        values: list[str] = []
        for word in words:
            if word.startswith("--"):
                flag, equals, value = word.partition("=")
                values = self.options[self._full_name(flag)] = [value] if equals else []
            elif self.options:
                values.append(word)
            else:
                raise BadInput(f"cannot make sense of the serve argument {word!r}")

    def _full_name(self, flag: str) -> str:
        """Argparse takes any prefix that fits one option only."""
        names = self.known | {_OLD_SPELLING, "--attn-dp-size", *_ALIASES}
        fitting = {name for name in names if name.startswith(flag)}
        name = fitting.pop() if flag not in names and len(fitting) == 1 else flag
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
            if value is not None and value is not False:
                values = [] if value is True else value if isinstance(value, list) else [value]
                flag = self._full_name("--" + str(key).replace("_", "-"))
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

    def matching(self, pattern: str) -> list[str]:
        return [flag for flag in self.options if re.search(pattern, flag)]

    @property
    def is_decode_server(self) -> bool:
        return self.get("--disaggregation-mode") == "decode"

    def layout(self) -> Layout:
        attention_dp, replicas = self.count("--attn-dp-size"), self.count("--dp-size")
        if _OLD_SPELLING in self.options and replicas > 1:
            if attention_dp not in (1, replicas):
                raise BadInput(
                    f"--attn-dp-size {attention_dp} contradicts --dp-size {replicas} {_OLD_SPELLING}"
                )
            attention_dp, replicas = replicas, 1
        others = map(self.count, ("--pp-size", "--ep-size", "--nnodes"))
        return Layout(self.count("--tp-size"), attention_dp, replicas, *others)

    def respell_dp_attention(self) -> None:
        """Puts DP attention the way this release prefers."""
        layout = self.layout()
        if "--attn-dp-size" in self.known:
            stale, wanted = (
                _OLD_SPELLING,
                {"--attn-dp-size": layout.attention_dp, "--dp-size": layout.replicas},
            )
        else:
            stale, wanted = "--attn-dp-size", {"--dp-size": layout.dp_ranks}
        if self.options.pop(stale, None) is None or layout.attention_dp == 1:
            return
        self.options |= {flag: [str(size)] for flag, size in wanted.items()}
        spelling = f"--attn-dp-size {layout.attention_dp}"
        if stale != _OLD_SPELLING:
            if layout.replicas > 1:
                raise BadInput("impossible layout: this release cannot combine DP attention with replicas")
            self.options[_OLD_SPELLING] = []
            spelling = f"--dp-size {layout.attention_dp} {_OLD_SPELLING}"
        self.notes.append(f"Wrote {stale} as {spelling}, this release's spelling.")

    def words(self) -> list[str]:
        words = []
        for flag, values in self.options.items():
            # Only after "=" may a value start with a dash.
            joined = len(values) == 1 and values[0].startswith("-")
            words += [f"{flag}={values[0]}"] if joined else [flag, *values]
        return words


def _split(command: str) -> list[str]:
    """A whole command in one pair of quotes."""
    try:
        return shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        raise BadInput(f"cannot make sense of the serve command: {error}") from error


def _as_word(value: object) -> str:
    return json.dumps(value) if isinstance(value, dict) else str(value)


def _declared_options(sglang_root: Path) -> set[str]:
    """Read from the source, as importing SGLang's parser takes seconds and a GPU."""
    sources = (sglang_root / "sglang/srt/arg_groups/fields").glob("*.py")
    fields = re.findall(
        r"^    (\w+): A\[", "".join(path.read_text("utf-8") for path in sources), re.MULTILINE
    )
    return {"--" + field.replace("_", "-") for field in fields}
