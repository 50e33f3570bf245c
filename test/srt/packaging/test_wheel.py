import configparser
import email
import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = Path(__file__).parents[3]


@pytest.fixture
def metadata(wheel):
    (name,) = [name for name in wheel.namelist() if name.endswith("/METADATA")]
    return email.message_from_bytes(wheel.read(name))


def test_the_base_install_brings_no_formatter_and_moves_no_version(metadata):
    base = [each for each in map(Requirement, metadata.get_all("Requires-Dist")) if not each.marker]
    assert base and not {"ruff", "isort", "torch", "sglang"} & {each.name for each in base}
    assert [str(each) for each in base if each.specifier or each.extras] == []
    assert {"sim", "serve", "dev"} <= set(metadata.get_all("Provides-Extra"))


def test_the_wheel_carries_its_licence(wheel, metadata):
    assert metadata["License-Expression"] == "Apache-2.0"
    (name,) = [name for name in wheel.namelist() if name.endswith("/LICENSE")]
    assert wheel.read(name).decode().split()[:4] == ["Apache", "License", "Version", "2.0,"]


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
