"""Where `branch` gets ruff and isort. A folder of small wheels stands for the package index."""

import importlib.metadata
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from sglang_guards import cli
from sglang_guards.branch import formatters


@pytest.fixture
def cache(checkout, tmp_path, monkeypatch):
    """An empty cache, an empty index, and git alone on the PATH."""
    for folder in ("index", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("SGLANG_GUARDS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return tmp_path / "cache"


@pytest.fixture
def without_ruff(monkeypatch):
    monkeypatch.setitem(sys.modules, "ruff.__main__", None)


def publish(index, name, version, path, content):
    with zipfile.ZipFile(file := index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(path, content)
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return file


def ruff_script(version):
    return f"#!/bin/sh\necho ruff {version}\n"


def test_installed_formatters_need_no_index(cache):
    assert Path(formatters.ruff()).is_file()
    assert formatters.isort().__version__ == importlib.metadata.version("isort")
    assert not cache.exists()


def test_ruff_comes_from_the_path_or_if_too_old_is_fetched_once(cache, without_ruff, tmp_path):
    (program := tmp_path / "bin/ruff").write_text(ruff_script("0.15.0"))
    program.chmod(0o755)
    assert formatters.ruff() == str(program)
    program.write_text(ruff_script("0.9.0"))
    wheel = publish(tmp_path / "index", "ruff", "0.16", "ruff-0.16.data/scripts/ruff", ruff_script("0.16"))
    Path(formatters.ruff()).unlink()  # A damaged cache is filled again.
    assert subprocess.check_output(formatters.ruff()) == b"ruff 0.16\n"
    wheel.unlink()
    assert Path(formatters.ruff()).is_relative_to(cache)


def test_an_isort_that_is_too_old_is_passed_over(cache, tmp_path):
    old = publish(tmp_path, "isort", "4.3", "isort/__init__.py", "print(4)")
    zipfile.ZipFile(old).extractall(tmp_path / "site")
    publish(tmp_path / "index", "isort", "7.0", "isort/__init__.py", "print(7)")
    script = "from sglang_guards.branch import formatters; formatters.isort()"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "site") == b"7\n"


def test_with_no_formatter_and_no_index_nothing_is_made(checkout, cache, without_ruff, tmp_path, capsys):
    before = checkout.snapshot()
    assert cli.main(["branch", str(checkout.path), "--out", str(tmp_path / "out")]) == 3
    assert "pip install 'ruff>=0.15' 'isort>=5.13'" in capsys.readouterr().err.splitlines()[-1]
    assert checkout.snapshot() == before and not (tmp_path / "out").exists()
