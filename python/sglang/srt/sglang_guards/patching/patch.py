"""The records that describe a patch."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from .source import Function


class PatchState(str, enum.Enum):
    APPLIED = "applied"
    FIXED_UPSTREAM = "fixed upstream"
    NOT_APPLICABLE = "not applicable"
    DRIFTED = "drifted"

    def __str__(self) -> str:
        return self.value


class Place(NamedTuple):
    """Where in a function an edit goes."""

    how: Literal["before", "after", "replace"]
    patterns: tuple[str, ...]
    """See `pattern.py`. Each must match exactly once, within the match of the one before."""


def before(*patterns: str) -> Place:
    """Ahead of the statement that matches, or that holds the match."""
    return Place("before", patterns)


def after(*patterns: str) -> Place:
    """Behind the statement that matches, or that holds the match."""
    return Place("after", patterns)


def replace(*patterns: str) -> Place:
    """Instead of that statement, or of a matched expression alone if the code ends in `return`."""
    return Place("replace", patterns)


def original() -> Any:
    """Stands, once, for what an edit replaces. This is how an edit wraps SGLang's code without holding it."""
    raise NotImplementedError("an edit's code runs only as part of its target")


class Edit(NamedTuple):
    """A change to one SGLang function."""

    path: str
    """The module's file, under `sglang/`."""
    names: tuple[str, ...]
    """The names that the function has had, as `function` or `Class.method`. The first one found is edited."""
    params: str
    """Its parameter names. A trailing `?` marks one that only some releases have. Any other list is drift.

    A decorator that passes on whatever it is given has `*`.
    """
    code: Callable[..., Any]
    """Our function. Its body, less the docstring, goes into the target."""
    fixed: Callable[[Function], object] | None = None
    """Says whether the target has a fix of its own. It must see the fix, and not merely miss the fault."""
    expected_with: str | None = None
    """For a target that not every release has: text in the module that shows it should be there."""
    decorates: bool = False
    """Use `code` as a decorator on the target instead."""
    only_with: tuple[str, str] | None = None
    """A file under `sglang/`, and text in it that came with the fault, or with what the code uses."""
    only_without: tuple[str, str] | None = None
    """The opposite, for an edit that another, or SGLang's own code, stands in for. See `by_release`."""
    at: Place | None = None
    """Where the code goes. By default, at the top."""
    needs: tuple[str, ...] = ()
    """Patterns for what the code relies on, such as the order of the results. Without one, it is drift."""
    also_uses: tuple[str, ...] = ()
    """Names of SGLang's that the code holds only as text, each as `module:name`. The rest are read off it."""
    stands_alone: bool = False
    """Whether the edit is still made when another function of its patch has drifted."""

    @property
    def module(self) -> str:
        return "sglang." + self.path.removesuffix(".py").replace("/", ".")


def by_release(sign: tuple[str, str], edit: Edit, otherwise: Callable[..., Any]) -> tuple[Edit, Edit]:
    """The edit where this file has this text, and elsewhere other code. So a branch holds only its own."""
    return edit._replace(code=otherwise, only_without=sign), edit._replace(only_with=sign)


class Fault(NamedTuple):
    """How a fault shows. All of these have to fit."""

    error: str
    """A pattern in the error's type and text."""
    raised_in: tuple[tuple[str, str], ...] | None = None
    """The innermost (path, function). By default, any under an edited function; if empty, anywhere."""
    steps: tuple[str, ...] = ()
    """The report's names for the kinds of step in which it comes. If empty, any."""
    called_from: tuple[str, ...] = ()
    """For an error in a shared helper: files or folders that must all be in the stack."""
    signs: tuple[str, ...] = ()
    """For a fault that raises no error: patterns that the `signs` of the finding must all have."""

    def fits_signs(self, signs: Collection[str]) -> bool:
        are_there = all(any(re.fullmatch(pattern, sign) for sign in signs) for pattern in self.signs)
        return are_there and bool(signs) == bool(self.signs)

    def fits_callers(self, paths: Collection[str]) -> bool:
        return all(any(path.startswith(caller) for path in paths) for caller in self.called_from)


class Patch(NamedTuple):
    """Edits that are switched, reported and committed together."""

    name: str
    group: str
    reason: str
    edits: tuple[Edit, ...]
    cause: str = ""
    """Why the fault comes, for the commit and its pull request. Plain text, with names in backticks."""
    models: str = ""
    """Which models are known to have the fault, for the manual's table."""
    report: str | None = None
    """A public report of the fault."""
    title: str | None = None
    """The subject of its commit on a branch. By default, one that names the edited functions."""
    mends: Fault | None = None
    """What the check must have seen to name this patch as the cure."""
    fixed_in: str | None = None
    """The first release that no longer needs it. A log is explained with no SGLang at hand to tell."""
    needed_with: tuple[str, str] | None = None
    """A file, and text that shows the patch is needed: it has drifted if no edit then finds its target."""
    hardens: bool = False
    """Whether no server is known to reach its fault. A group's such patches share one pull request."""
    switch: str | None = None
    """For a feature: the setting that turns it on in a branch, where it is off by default."""

    @property
    def folder(self) -> str:
        """Under `patches/`."""
        return self.name.replace("-", "_")
