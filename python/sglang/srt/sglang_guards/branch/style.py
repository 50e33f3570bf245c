"""Formats code as SGLang's pre-commit hooks do: isort, ruff's import fixes, then ruff's formatter."""

import itertools
import re
import subprocess
from pathlib import PurePosixPath

from ..common.errors import BadInput, CouldNotTell
from . import formatters, git, prose
from .checkout import Checkout


class Style:
    def __init__(self, checkout: Checkout) -> None:
        self._ruff_program, self._isort = formatters.ruff(), formatters.isort()
        ruff = checkout.copy(checkout.project / "ruff.toml")
        self._ruff_settings = ["--config", str(ruff)] if ruff else ["--isolated"]
        if settings := checkout.copy(checkout.project / ".isort.cfg"):
            self._isort_settings = self._isort.Config(settings_file=str(settings), quiet=True)
        else:
            # With no source paths, the folder that the command runs in cannot sway the order.
            self._isort_settings = self._isort.Config(
                profile="black", known_first_party=["sglang"], src_paths=[]
            )

    def new_file(self, path: PurePosixPath, text: str) -> str:
        text = re.sub(r" +# type: ignore\[[\w, -]+\]", "", text)
        if path.name != "__init__.py":
            text = self._ruff(path, text, "check", "--select=F401,UP037", "--fix-only")
        return self._format(path, prose.wrap_docstrings(prose.wrap_comments(text)))

    def edited_file(self, path: PurePosixPath, before: str, after: str) -> str:
        """Formats the lines that an edit added, and no others."""
        after = prose.wrap_comments(after, keep=set(before.split("\n")))
        tidy_before, tidy_after = self._format(path, before), self._format(path, after)
        if tidy_before == before:
            return tidy_after
        # A fork's unformatted code stays as it is. Right beside such code, so does ours.
        return git.merge(before, tidy_before, tidy_after) or after

    def _format(self, path: PurePosixPath, text: str) -> str:
        # Ruff goes first too: it is the one that says so when a file does not parse.
        text = self._ruff(path, text, "format")
        try:
            ordered: str = self._isort.code(text, config=self._isort_settings)
        except self._isort.exceptions.FileSkipComment:
            return text
        return text if ordered == text else self._ruff(path, ordered, "format")

    def _ruff(self, path: PurePosixPath, text: str, *words: str) -> str:
        options = [*self._ruff_settings, "--no-cache", "--quiet", "--stdin-filename", path.name]
        try:
            done = subprocess.run(
                [self._ruff_program, *words, *options], input=text.encode(), capture_output=True
            )
        except OSError as error:  # As from a cache that is mounted noexec.
            raise CouldNotTell(f"cannot run {self._ruff_program}: {error.strerror}") from error
        if done.returncode:
            why = " ".join(itertools.islice(done.stderr.decode(errors="replace").splitlines(), 3))
            raise BadInput(f"ruff cannot format {path}: {why}")
        return done.stdout.decode()
