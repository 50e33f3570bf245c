"""Works out each commit's files and message, without writing anything."""

import ast
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from ..common.errors import BadInput
from ..patching.assessment import Assessment
from ..patching.patch import Edit, Patch, PatchState
from ..patching.pattern import Misplaced
from . import env_settings, prose, regression_test, support_code, switches
from .checkout import Checkout
from .style import Style

_MESSAGE_WIDTH = 72


class Commit(NamedTuple):
    patch: Patch
    parts: list[Patch]
    """That patch, or those that it unites."""
    subject: str
    functions: dict[str, list[str]]
    """The edited functions, by their module's path under `sglang/`."""
    support: list[str]
    """The modules that it adds, under `sglang/`."""
    settings: list[str]
    """The environment variables that it declares."""
    test: PurePosixPath
    """From the top of the SGLang project."""
    files: dict[str, bytes]

    @property
    def standing(self) -> str | None:
        """What a reviewer must know if this is no plain fix."""
        if self.patch.switch:
            return f"This is a proposal, not a fix. It is off unless `{self.patch.switch}=1` is set."
        if self.patch.hardens:
            return "This is hardening: no caller in SGLang is known to make such a call."
        return None

    @property
    def story(self) -> list[str]:
        return [*filter(None, (self.standing, self.patch.reason, self.patch.cause))]

    @property
    def test_needs_gpu(self) -> bool:
        (text,) = (content for path, content in self.files.items() if path.endswith(str(self.test)))
        return regression_test.needs_gpu(text.decode())

    @property
    def message(self) -> str:
        edits = [
            prose.fill(f"{path}: {', '.join(names)}", _MESSAGE_WIDTH, "- ", "  ")
            for path, names in self.functions.items()
        ]
        edits += [f"- {path}: new" for path in self.support]
        if self.settings:
            edits += [
                prose.fill(f"{env_settings.FILE}: {', '.join(self.settings)}", _MESSAGE_WIDTH, "- ", "  ")
            ]
        trailers = [f"Test: {self.test}", *([f"Link: {self.patch.report}"] if self.patch.report else [])]
        parts = [
            self.subject,
            *(prose.fill(text, _MESSAGE_WIDTH) for text in self.story),
            *map("\n".join, (edits, trailers)),
        ]
        return "\n\n".join(parts) + "\n"


def build(checkout: Checkout, assessments: Sequence[Assessment], unite: bool) -> list[Commit]:
    """One commit for each assessment, each on top of those before it. Or with `unite`, one for all."""
    series = _Series(checkout)
    return [series.add(assessments)] if unite else [series.add([each]) for each in assessments]


def united(patches: Sequence[Patch]) -> Patch:
    """One patch as it is, or a group's hardening as one."""
    if len(patches) == 1:
        return patches[0]
    group = patches[0].group
    return Patch(
        name=f"{group}-hardening",
        group=group,
        title=f"Harden the {group} wrappers against inputs that no caller gives yet",
        reason=" ".join(each.reason for each in patches),
        cause=" ".join(dict.fromkeys(each.cause for each in patches)),
        edits=tuple(edit for each in patches for edit in each.edits),
        hardens=True,
    )


class _Series:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._style = Style(checkout)
        self._written: dict[PurePosixPath, bytes] = {}

    def add(self, assessments: Sequence[Assessment]) -> Commit:
        parts = [each.patch for each in assessments]
        before, patch = dict(self._written), united(parts)
        edits: dict[str, list[tuple[str, Edit]]] = {}
        for judged in (judged for each in assessments for judged in each.edits):
            if judged.state is PatchState.APPLIED and judged.target:
                edits.setdefault(judged.edit.path, []).append((judged.target.name, judged.edit))
        for path, module_edits in edits.items():
            self._change(path, functools.partial(_edited, path, module_edits, patch.switch))
        modules = support_code.files([edit for each in edits.values() for _, edit in each], patch.switch)
        support = list(self._add_support(patch, modules))
        settings = self._declare(patch, switches.with_switch(patch, env_settings.read_in(modules.values())))
        test = self._add_test(patch, [(each.patch, _edited_targets(each)) for each in assessments])
        functions = {path: list(dict.fromkeys(name for name, _ in each)) for path, each in edits.items()}
        subject = patch.title or f"Guard {', '.join(itertools.chain(*functions.values()))} ({patch.name})"
        files = {str(path): content for path, content in self._written.items() if before.get(path) != content}
        return Commit(patch, parts, subject, functions, support, settings, test, files)

    def _read(self, path: PurePosixPath) -> bytes | None:
        return self._written.get(path) or self._checkout.read(path)

    def _change(self, module: str, change: Callable[[str], str]) -> None:
        path = self._checkout.package / module
        content = self._read(path) or b""
        try:
            before = content.decode().replace("\r\n", "\n")
            ast.parse(before, path.name)
        except (SyntaxError, ValueError) as error:
            raise BadInput(f"{path} does not parse as it is committed: {error}") from error
        after = self._style.edited_file(path, before, change(before))
        self._written[path] = after.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode()

    def _declare(self, patch: Patch, settings: Sequence[env_settings.Setting]) -> list[str]:
        present = self._read(self._checkout.package / env_settings.FILE) or b""
        if missing := [each for each in settings if f" {each.name} = ".encode() not in present]:
            try:
                self._change(env_settings.FILE, functools.partial(env_settings.declared, missing))
            except Misplaced as error:
                raise BadInput(f"{env_settings.FILE} {error}; pass --skip {patch.name}") from error
        return [each.name for each in missing]

    def _add_support(self, patch: Patch, modules: Mapping[str, str]) -> Iterator[str]:
        for name, text in modules.items():
            path = self._checkout.package / name
            content = (self._style.new_file(path, text) if path.suffix == ".py" else text).encode()
            if (present := self._read(path)) is None:
                self._written[path] = content
                yield name
            elif present != content:
                raise BadInput(
                    f"{patch.name} needs another {path} than the one that is committed; "
                    f"branch from a commit without it, or pass --skip {patch.name}"
                )

    def _add_test(self, patch: Patch, probed: Sequence[tuple[Patch, Sequence[str]]]) -> PurePosixPath:
        checkout = self._checkout
        usual = regression_test.path(patch)
        names = itertools.chain([usual], (usual.with_stem(f"{usual.stem}_{n}") for n in itertools.count(2)))
        test = next(name for name in names if not checkout.has(checkout.project / name))
        has_ci = checkout.has(checkout.package / "test/ci/ci_register.py")
        text = env_settings.renamed(regression_test.text(patch, probed, test, has_ci))
        self._written[checkout.project / test] = self._style.new_file(test, text).encode()
        return test


def _edited_targets(assessment: Assessment) -> list[str]:
    made = assessment._replace(
        edits=tuple(each for each in assessment.edits if each.state is PatchState.APPLIED)
    )
    return list(dict.fromkeys(made.targets))


def _edited(path: str, edits: Sequence[tuple[str, Edit]], switch: str | None, text: str) -> str:
    for name, edit in edits:
        try:
            text = support_code.edited(text, name, edit, switch)
        except Misplaced as error:
            raise BadInput(f"{name} in {path} {error}") from error
    return text
