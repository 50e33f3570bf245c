"""One SGLang server of a deployment, as the deployment would start it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from .files import Files

Role = Literal["prefill", "decode", "both"]
_FLAG = re.compile(r"--[^\s=]*(?==|$)")


@dataclass
class Server:
    source: str = ""
    role: Role = "both"
    launcher: list[str] = field(default_factory=lambda: ["sglang", "serve"])
    args: list[str] = field(default_factory=list)  # After the launcher, in order.
    environment: dict[str, str] = field(default_factory=dict)  # What the deployment sets.
    unset: list[str] = field(default_factory=list)  # What it would not get of the check's own environment.
    nodes: int = 1
    image: str | None = None
    release: str | None = None  # From the image's tag.
    files: Files = field(default_factory=Files)
    added: list[str] = field(default_factory=list)  # The user's arguments after `--`, which follow `args`.
    # By flag or setting, what its value depends on that only the running deployment has.
    unknown: dict[str, str] = field(default_factory=dict)
    # By flag or setting, the variables that it takes and that are not set.
    lacking: dict[str, list[str]] = field(default_factory=dict)
    # What must change in the text before bash runs it as it was meant.
    corrections: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def by_flag(args: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each flag as it is spelled, with its words, itself among them. Words before any flag are under ""."""
    groups: list[tuple[str, list[str]]] = []
    for word in args:
        if (flag := _FLAG.match(word)) or not groups:
            groups.append((flag[0] if flag else "", []))
        groups[-1][1].append(word)
    return groups


def values_of(flag: str, words: Sequence[str]) -> list[str]:
    """Of one entry of `by_flag`."""
    if not flag:
        return list(words)
    return list(words[1:]) if words[0] == flag else [words[0].partition("=")[2], *words[1:]]


def options(args: Sequence[str]) -> dict[str, list[str]]:
    """The last values of each flag as it is spelled. Only a release can say which option that is."""
    return {flag: values_of(flag, words) for flag, words in by_flag(args)}
