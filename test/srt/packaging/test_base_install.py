"""The wheel and its base dependencies, from the package index, in an environment that has nothing else."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sglang_guards.common import releases

pytestmark = pytest.mark.long
ABSENT = ("ruff", "isort", "torch")


@pytest.fixture
def run(wheel, tmp_path):
    """Runs a program of the new environment, or git. Returns what it printed."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    (tmp_path / "venv/bin/git").symlink_to(shutil.which("git"))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    env |= {"PATH": f"{tmp_path}/venv/bin", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def run(*words, **settings):
        done = subprocess.run(words, cwd=tmp_path, env=env | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("pip", "install", wheel.filename, PATH=f"{env['PATH']}:{os.defpath}")
    return run


def importable(run):
    script = f"import importlib.util; print(*filter(importlib.util.find_spec, {ABSENT}))"
    return run("python", "-c", script).split()


def lend_server_libraries(venv, folder):
    """Puts this environment's torch and so on behind the new one's own packages."""
    folder.mkdir()
    for entry in Path(importlib.metadata.distribution("torch").locate_file("")).iterdir():
        if not entry.name.startswith(("ruff", "isort")) and "sglang_guards" not in entry.name:
            (folder / entry.name).symlink_to(entry)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "lent.pth").write_text(f"import site; site.addsitedir({str(folder)!r})\n")


def test_a_base_install_runs_status_and_branch_and_patches_a_server(run, tmp_path, small_llama):
    assert importable(run) == []
    root = releases.locate("0.5.21")
    listed = json.loads(run("sglang-guards", "status", "--sglang", root, "--json"))["patches"]
    needed = [patch["name"] for patch in listed if patch["state"] == "applied"]
    assert "eager-idle-step" in needed

    ignored = shutil.ignore_patterns("__pycache__", "multimodal_gen")
    shutil.copytree(root / "sglang", tmp_path / "checkout/python/sglang", ignore=ignored)
    for words in ("init", "config user.name T", "config user.email t@example.org", "add .", "commit -m Base"):
        run("git", "-C", "checkout", *words.split())
    cache = {"SGLANG_GUARDS_CACHE": str(tmp_path / "cache")}
    assert f"with {len(needed)} commits" in run("sglang-guards", "branch", "checkout", **cache)
    assert len(list((tmp_path / "cache/tools").iterdir())) == 2
    again = run("sglang-guards", "branch", "checkout", "--name=b", "--only=warmup", PIP_NO_INDEX="1", **cache)
    assert "with 1 commit" in again and importable(run) == []

    lend_server_libraries(tmp_path / "venv", tmp_path / "lent")
    assert importable(run) == ["torch"]
    check = ("sglang-guards", "check", "--sglang", root, "--report", "report.json")
    run(*check, "--", "--model-path", small_llama, PATH=f"{tmp_path}/venv/bin:{os.defpath}")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["patches"]) == ("pass", needed)
