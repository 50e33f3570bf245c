import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sglang_guards.launch.server import network

SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.mark.long
def test_two_simulated_nodes_serve_and_are_told_that_their_patches_differ(tmp_path):
    address = f"127.0.0.1:{network.free_block(32)}"

    def start(node, disabled):
        options = [
            "--on",
            "sim",
            "--sglang",
            "0.5.20",
            "--preset",
            "qwen3-30b-a3b",
            "--logs",
            tmp_path / node,
        ]
        command = [
            SCRIPTS / "multi_node.sh",
            node,
            "2",
            address,
            *options,
            "--report",
            tmp_path / f"{node}.json",
        ]
        environment = os.environ | {"PYTHON": sys.executable, "SGLANG_GUARDS_DISABLE": disabled}
        return subprocess.Popen([*command, "--", "--tp", "2", "--attn-dp-size", "2"], env=environment)

    nodes = [start("0", ""), start("1", "mhc-combine")]
    assert [node.wait() for node in nodes] == [0, 0]
    first, second = (json.loads((tmp_path / f"{node}.json").read_text()) for node in "01")
    assert (first["layout"], first["requests"]["burst"]) == ("TP2/DP2 on 2 nodes", 16)
    assert {"no-graph", "random"} <= set(first["finished"])
    assert (list(first["ranks"]), list(second["ranks"])) == (["0"], ["1"])
    assert {"idle-as-extend", "idle-in-graph", "prefill"} <= set(second["ranks"]["1"]["serving"])
    for node in "01":
        assert "DIFFERENT PATCHES" in (tmp_path / node / "checked-server.log").read_text()


def test_the_node_matrix_passes_on_why_it_could_not_tell(tmp_path):
    command = [sys.executable, SCRIPTS / "node_matrix.py", "--layout", "tp4-dp4", "--out", tmp_path]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    options = ["--on", "gpu", "--sglang", "0.5.21"]
    done = subprocess.run([*command, *options], env=environment, capture_output=True, text=True)
    assert done.returncode == 3
    assert "--on gpu needs a GPU" in done.stderr
    assert done.stdout.splitlines()[2].count("unknown (real GPU)") == 2


def test_the_matrix_keeps_finished_checks_and_retries_the_others(tmp_path):
    def run(*releases):
        command = [
            sys.executable,
            SCRIPTS / "matrix.py",
            "--out",
            tmp_path,
            "--model",
            "v4.1-flash",
            "--gpu",
            "h200",
        ]
        return subprocess.run([*command, "--release", *releases], capture_output=True, text=True)

    assert "| 0.5.20 | v4.1-flash | refused | refused |" in run("0.5.20").stdout
    (patched,) = tmp_path.glob("*patched.json")
    patched.write_text(json.dumps({"verdict": "fault", "faults": [{"patch": None, "where": "srt/a.py:1"}]}))
    next(tmp_path.glob("*stock.json")).unlink()
    again = run("0.5.20")
    assert (again.returncode, again.stderr.count("refused")) == (1, 1)
    assert "| refused | fault: a.py:1 |" in again.stdout


def test_the_survey_keeps_verdicts_and_retries_the_rest(tmp_path):
    for name, config in (("plain", "{}"), ("four bit", '{"quant_algo": "NVFP4"}')):
        (tmp_path / "models" / name).mkdir(parents=True)
        (tmp_path / "models" / name / "config.json").write_text(config)
    command = "A=1 sglang serve --model-path MODEL --tp 3"
    listed = {"name": "odd", "source": "https://example.org", "model": "v4-flash", "command": command}
    (tmp_path / "commands.json").write_text(json.dumps([listed | {"release": "0.5.21"}]))

    def run(*options):
        survey = [sys.executable, SCRIPTS / "survey.py", "--commands", "commands.json", "--models", "models"]
        return subprocess.run([*survey, "--out", ".", *options], cwd=tmp_path, capture_output=True, text=True)

    first = run("--only", "odd")
    assert (first.returncode, first.stderr.count("\n")) == (3, 1)
    assert "64 attention heads do not split over 3 ranks" in first.stderr
    fault = {"verdict": "fault", "faults": [{"where": "srt/a.py:1"}], "corrections": ["x"], "seconds": 61.2}
    (tmp_path / "odd.json").write_text(json.dumps(fault))
    (tmp_path / "plain.json").write_text(json.dumps({"verdict": "pass", "requests": {"burst": 16}}))
    (tmp_path / "four_bit.json").write_text(json.dumps({"verdict": "unknown"}))
    (line,) = run().stderr.splitlines()
    assert line.startswith("four bit: refused") and "models/four bit/config.json" in line
    assert (tmp_path / "table.md").read_text().splitlines()[2:] == [
        "| [odd](https://example.org) | 0.5.21 | h200 | fault at `a.py:1` | no | 61 |",
        "| four bit | 1.0.1 | b200 | refused |  |  |",
        "| plain | 1.0.1 | h200 | pass | yes |  |",
    ]
