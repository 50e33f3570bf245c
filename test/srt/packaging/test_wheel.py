import configparser
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # By way of the source distribution, which must be complete too.
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, PROJECT]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_nothing_under_sglang(wheel):
    folders = {name.split("/")[0] for name in wheel.namelist()}
    assert {folder for folder in folders if not folder.endswith(".dist-info")} == {"sglang_guards"}


def test_the_wheel_registers_the_plugin_and_the_command(wheel):
    entry_points = configparser.ConfigParser()
    (name,) = [name for name in wheel.namelist() if name.endswith("entry_points.txt")]
    entry_points.read_string(wheel.read(name).decode())
    assert list(entry_points["sglang.srt.plugins"].values()) == ["sglang_guards.plugin:load"]
    assert entry_points["console_scripts"]["sglang-guards"] == "sglang_guards.cli:main"


def test_the_wheel_holds_every_module_and_works_outside_the_checkout(wheel, tmp_path):
    source = PROJECT / "python/sglang/srt"
    assert {str(path.relative_to(source)) for path in source.rglob("*.py")} <= set(wheel.namelist())
    wheel.extractall(tmp_path)
    command = [sys.executable, "-m", "sglang_guards", "status", "--sglang", "0.5.21"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert "applied" in done.stdout
