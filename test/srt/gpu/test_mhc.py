"""Every mHC wrapper with its real kernels."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from sglang_guards.common import releases

# Compiling takes most of the time, and each process compiles one kernel at a time.
SHARDS = 4
MHC = "sglang.kernels.ops.layernorm.mhc"


@pytest.fixture(scope="module", params=["0.5.20", "0.5.21", "1.0.1"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def wrappers(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"mhc-{version}-")
    command = [sys.executable, Path(__file__).with_name("mhc_runner.py"), releases.locate(version)]
    runs = [subprocess.Popen([*command, str(n), str(SHARDS), folder / f"{n}.json"]) for n in range(SHARDS)]
    assert [run.wait() for run in runs] == [0] * SHARDS
    return {name: row for path in folder.iterdir() for name, row in json.loads(path.read_text()).items()}


def test_stock_fails_on_zero_tokens(hopper, version, wrappers):
    errors = {name: row["stock"]["0"].get("error", "") for name, row in wrappers.items()}
    # Which comes first depends on whether DeepGEMM does the projection.
    assert "grid" in errors[f"{MHC}:mhc_pre"] or "TMA" in errors[f"{MHC}:mhc_pre"]
    assert "grid" in errors[f"{MHC}:mhc_post"]
    assert ("grid" in errors[f"{MHC}:hc_split_sinkhorn"]) == (version == "0.5.20")


def test_patched_returns_empty_results_without_a_launch(wrappers):
    assert {name: row["probe"] for name, row in wrappers.items() if "error" in row["probe"]} == {}


def test_patched_is_bit_identical_with_tokens(wrappers):
    for name, row in wrappers.items():
        for count in row["stock"].keys() - {"0"}:
            assert "result" in row["stock"][count], (name, count, row["stock"][count])
            assert row["patched"][count] == row["stock"][count], (name, count)
