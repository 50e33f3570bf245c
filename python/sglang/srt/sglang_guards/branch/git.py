"""Reads and makes commits with git's plumbing, which needs neither the working tree nor its index."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.errors import BadInput, CouldNotTell

# A hook or `git rebase --exec` sets these for its own repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
# Settings that are about the user's index, and must not act on a scratch one.
_SCRATCH_INDEX = (
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "core.splitIndex=false"),
    *("-c", "core.sparseCheckout=false"),
)
# Each overrides a setting with which the files would not be a plain series for `git am`.
_PLAIN_SERIES = (
    "--no-cover-letter --no-attach --no-thread --no-signature --no-notes --no-relative --no-textconv "
    "--src-prefix=a/ --dst-prefix=b/ --unified=3 --suffix=.patch"
)


class Change(NamedTuple):
    message: str
    files: Mapping[str, bytes]
    """New contents, by path from the top of the repository."""


class Repository:
    def __init__(self, folder: Path) -> None:
        self.top = folder
        found = self._run("rev-parse", "--show-toplevel")
        if found.returncode:
            raise BadInput(f"{folder} is no git checkout of SGLang: {_complaint(found)}")
        self.top = Path(os.fsdecode(found.stdout.removesuffix(b"\n")))

    def head(self) -> str:
        if commit := self._ask("rev-parse", "--verify", "--quiet", "HEAD^{commit}"):
            return commit
        raise BadInput(f"{self.top} has no commit to branch from")

    def tags(self, commit: str) -> list[str]:
        return self._ask("tag", "--no-column", "--points-at", commit).split()

    def modes(self, commit: str) -> dict[str, str]:
        """The mode of each file in a commit, by path."""
        entries = os.fsdecode(self._do("ls-tree", "-r", "-z", commit)).split("\0")[:-1]
        return {entry.partition("\t")[2]: entry.partition(" ")[0] for entry in entries}

    def read(self, commit: str, path: str) -> bytes:
        return self._do("cat-file", "blob", f"{commit}:{path}")

    def export(self, commit: str, folder: str, top: Path) -> None:
        """Copies a committed folder to the same path under `top`."""
        with tempfile.TemporaryDirectory(prefix="sglang-guards-") as scratch:
            index = Path(scratch, "index")
            self._do("read-tree", f"--prefix={folder}/", f"{commit}:{folder}", index=index)
            self._do("checkout-index", "--all", f"--prefix={top}/", index=index)

    def is_dirty(self) -> bool:
        return bool(self._ask("status", "--porcelain", "--untracked-files=no"))

    def require_identity(self) -> None:
        if not (self._ask("var", "GIT_AUTHOR_IDENT") and self._ask("var", "GIT_COMMITTER_IDENT")):
            raise BadInput("git does not know whose commits these are: set its user.name and user.email")

    def require_free(self, name: str) -> None:
        # `--branch` would accept shorthands such as @{-1}, which name other branches.
        if self._ask("check-ref-format", "--branch", name) != name or name in ("", "@"):
            raise BadInput(f"{name!r} is not a valid branch name")
        # A working tree may be on a branch that has no commit yet.
        lines = self._ask("worktree", "list", "--porcelain").splitlines()
        refs = [line.removeprefix("branch ") for line in lines if line.startswith("branch ")]
        for ref in (*self._ask("for-each-ref", "--format=%(refname)", "refs/heads").splitlines(), *refs):
            other = ref.removeprefix("refs/heads/")
            if f"{other}/".startswith(f"{name}/") or name.startswith(f"{other}/"):
                clash = "" if other == name else f", which rules out {name}"
                raise BadInput(f"branch {other} exists already{clash}; choose another with --name")

    def commit(self, base: str, changes: Sequence[Change]) -> Iterator[str]:
        """Makes a chain of commits that no branch points to yet."""
        modes = self.modes(base)
        # Unlike `git commit`, `commit-tree` does not read this setting.
        sign = ["-S"] if self._ask("config", "--bool", "commit.gpgSign") == "true" else []
        with tempfile.TemporaryDirectory(prefix="sglang-guards-") as scratch:
            index = Path(scratch, "index")
            self._do("read-tree", base, index=index)
            for change in changes:
                for path, content in change.files.items():
                    blob = self._new("hash-object", "-w", "--stdin", given=content)
                    entry = (modes.get(path, "100644"), blob, path)
                    self._do("update-index", "--add", "--cacheinfo", *entry, index=index)
                tree = self._new("write-tree", index=index)
                base = self._new("commit-tree", *sign, "-p", base, tree, given=change.message.encode())
                yield base

    def format_patches(self, base: str, tip: str, folder: Path) -> None:
        self._do(
            "format-patch", *_PLAIN_SERIES.split(), f"--base={base}", "-o", str(folder), f"{base}..{tip}"
        )

    def create_branches(self, tips: Mapping[str, str]) -> None:
        """All or none. Git refuses a branch that has appeared in the meantime."""
        orders = "".join(f"create refs/heads/{name}\0{commit}\0" for name, commit in tips.items())
        self._do(
            "update-ref",
            "--no-deref",
            "-m",
            "sglang-guards branch",
            "--stdin",
            "-z",
            given=os.fsencode(orders),
        )

    def _ask(self, *words: str) -> str:
        """The answer, or nothing if git has none."""
        done = self._run(*words)
        return "" if done.returncode else os.fsdecode(done.stdout).strip()

    def _new(self, *words: str, given: bytes = b"", index: Path | None = None) -> str:
        return self._do(*words, given=given, index=index).decode().strip()

    def _do(self, *words: str, given: bytes = b"", index: Path | None = None) -> bytes:
        done = self._run(*words, given=given, index=index)
        if done.returncode:
            raise BadInput(f"git {words[0]} failed, so no branch was made: {_complaint(done)}")
        return done.stdout

    def _run(
        self, *words: str, given: bytes = b"", index: Path | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        # Otherwise `git status` rewrites the index.
        env["GIT_OPTIONAL_LOCKS"] = "0"
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        return _git(*(_SCRATCH_INDEX if index else ()), *words, cwd=self.top, given=given, env=env)


def merge(ours: str, base: str, theirs: str) -> str | None:
    """`ours` with the changes from `base` to `theirs`, or None if they conflict."""
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as scratch:
        texts = {"ours": ours, "base": base, "theirs": theirs}
        for name, text in texts.items():
            Path(scratch, name).write_bytes(text.encode())
        done = _git("merge-file", "--stdout", *texts, cwd=Path(scratch))
    return None if done.returncode else done.stdout.decode()


def _git(
    *words: str, cwd: Path, given: bytes = b"", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", "-C", cwd, *words], input=given, env=env, capture_output=True)
    except FileNotFoundError as error:
        raise CouldNotTell("git is not installed") from error


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit status {done.returncode}"]
    return next(
        (line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))), lines[0]
    )
