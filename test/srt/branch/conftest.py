import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from sglang_guards import cli
from sglang_guards.common import releases


@dataclass
class Checkout:
    path: Path

    def git(self, *words):
        done = subprocess.run(["git", "-C", self.path, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def module(self, path):
        return self.path / "python/sglang" / path

    def change(self, path, old, new):
        text = self.module(path).read_text("utf-8")
        assert old in text
        self.module(path).write_text(text.replace(old, new, 1), "utf-8")

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "Work")

    def commits(self, branch):
        return self.git("rev-list", "--reverse", f"main..{branch}").split()

    def changed(self, commit):
        return self.git("diff", "--name-only", f"{commit}~", commit).splitlines()

    def snapshot(self):
        """Every file and ref, apart from git's store of objects."""
        files = (file for file in self.path.rglob("*") if file.is_file() and "objects" not in file.parts)
        return {str(file.relative_to(self.path)): file.read_bytes() for file in files}


@pytest.fixture(autouse=True)
def plain_git(monkeypatch, tmp_path):
    """Keeps the developer's own git settings out."""
    for name in [name for name in os.environ if name.startswith("GIT_") or name == "EMAIL"]:
        monkeypatch.delenv(name)
    settings = tmp_path / "gitconfig"
    settings.write_text(
        "[user]\nname = Test\nemail = test@example.org\nuseConfigOnly = true\n"
        "[core]\nlooseCompression = 0\n[gc]\nauto = 0\n"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))


@pytest.fixture
def checkout_of(tmp_path, copy_judged_files):
    """Makes a git repository from a release's wheel, with its files under python/sglang/."""

    def make(version, whole=False):
        checkout = Checkout(tmp_path / f"my sglang {version}")
        wheel = releases.locate(version) / "sglang"
        if whole:
            shutil.copytree(wheel, checkout.module(""), ignore=shutil.ignore_patterns("__pycache__"))
        copy_judged_files(version, checkout.module(""), "srt/server_args.py", "test/ci/ci_register.py")
        (checkout.path / ".gitignore").write_text("__pycache__\n")
        checkout.git("init", "--quiet", "--initial-branch=main")
        checkout.commit()
        return checkout

    yield make
    for folder in tmp_path.glob("my sglang *"):
        shutil.rmtree(folder)


@pytest.fixture
def checkout(checkout_of):
    return checkout_of("0.5.21")


@pytest.fixture
def branch(capsys):
    """Runs the command, which must succeed, and returns what it printed."""

    def run(*words):
        status = cli.main(["branch", *map(str, words)])
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


@pytest.fixture
def refused(capsys, tmp_path):
    """Runs the command, which must give one line and status 2 and change no file. Returns that line."""

    def run(*words):
        before = Checkout(tmp_path).snapshot(), sorted(tmp_path.iterdir())
        status = cli.main(["branch", *map(str, words)])
        (line,) = capsys.readouterr().err.splitlines()
        assert status == 2
        assert (Checkout(tmp_path).snapshot(), sorted(tmp_path.iterdir())) == before
        return line

    return run
