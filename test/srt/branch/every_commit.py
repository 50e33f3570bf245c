"""Each commit on each whole release. This takes too long for every run: `make test-branch` names it."""

import os
import re
import subprocess
import sys

from sglang_guards.branch import trials
from sglang_guards.branch.checkout import Checkout
from sglang_guards.patches import PATCHES

# No device is simulated.
WITHOUT_GPU = """
import sys, pytest
from sglang_guards.probing import worker
sys.path.insert(0, sys.argv[1])
worker.install_without_gpu()
sys.exit(pytest.main(["-q", *sys.argv[2:]]))
"""


def assert_fails_before_and_passes_after(description):
    rows = re.findall(r"(?m)^\| `Test.*", description.read_text())
    print(*rows, sep="\n")
    assert rows and [row for row in rows if not re.search(r"` \| fails: .* \| passes \|$", row)] == []


def test_each_test_fails_before_its_commit_and_passes_after(release, checkout_of, branch, tmp_path):
    checkout = checkout_of(release.version, whole=True)
    said = branch(checkout.path, "--name", "guards", "--verify", "--out", tmp_path / "out")
    assert_fails_before_and_passes_after(tmp_path / "out/pull-request.md")
    assert "each commit's test fails before it and passes after it" in said


def test_so_it_does_alone_on_the_newest_release(checkout_of, branch, tmp_path):
    said = branch(checkout_of("1.0.1", whole=True).path, "--split", "--verify", "--out", tmp_path / "out")
    for folder in (tmp_path / "out").iterdir():
        assert_fails_before_and_passes_after(folder / "pull-request.md")
    assert "each commit's test fails before it and passes after it" in said


def test_without_a_gpu_the_tests_pass_or_skip(release, checkout_of, branch):
    checkout = checkout_of(release.version, whole=True)
    branch(checkout.path, "--name", "guards")
    checkout.git("switch", "--quiet", "guards")
    # SGLang's test case comes with its benchmarks, which import this.
    (checkout.path / "python/datasets.py").write_text("load_dataset = None\n")
    # The libraries that a release pins may lack the pytest plugins that the installed ones announce.
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "99", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-c", WITHOUT_GPU, checkout.path / "python", checkout.path / "test"]
    done = subprocess.run(command, cwd=checkout.path.parent, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"\n\d+ passed, \d+ skipped", done.stdout), (
        done.stdout + done.stderr
    )


def test_a_feature_is_off_until_it_is_switched_on(checkout_of, branch, tmp_path):
    checkout = checkout_of("1.0.1", whole=True)
    features = [patch for patch in PATCHES if patch.switch]
    branch(checkout.path, "--name", "features", "--only", ",".join(patch.name for patch in features))
    base, paths = (
        Checkout(checkout.path, tmp_path),
        checkout.git("diff", "--name-only", "main", "features").split(),
    )
    files = {path: base.repository.read("features", path) for path in paths}
    tests = {
        path: re.sub(rb"@mock.patch.dict\(os.environ.*", b"", files[path])
        for path in paths
        if path.startswith("test/")
    }
    stock, off = trials.run(base, [trials.Attempt(tests, [*tests]), trials.Attempt(files | tests, [*tests])])
    assert len(off) == len(features) and {each.outcome for each in off.values()} == {"fails"}
    assert [each.error for each in off.values()] == [each.error for each in stock.values()]


def test_the_branch_serves_without_the_plugin_where_the_release_dies(checkout_of, branch, check):
    checkout = checkout_of("0.5.21", whole=True)
    branch(checkout.path, "--name", "guards")
    arguments = ("--sglang", checkout.path, "--stock -- --tp 4 --attn-dp-size 2 --ep-size 4")
    released = check(*arguments)
    print(released.out)
    assert released.report["verdict"] == "fault", released
    checkout.git("switch", "--quiet", "guards")
    branched = check(*arguments)
    print(branched.out)
    assert (branched.status, branched.report["layout"]) == (0, "TP4/EP4/DP2"), branched
    assert branched.report["patches"] == branched.report["warnings"] == []


def test_the_plugin_and_its_settings_work_beside_the_features(checkout_of, branch, check):
    checkout = checkout_of("1.0.1", whole=True)
    branch(checkout.path, "--name", "features", "--only", "sdpa,graphs,warmup,runner")
    checkout.git("switch", "--quiet", "features")
    switches = " ".join(f"{patch.switch}=1" for patch in PATCHES if patch.switch)
    serve = f"{switches} SGLANG_DECODE_GRAPH_POLICY=piecewise --tp 2 --attn-dp-size 2"
    outcome = check("--sglang", checkout.path, "--preset qwen3-30b-a3b --", serve, SGLANG_GUARDS_STRICT="1")
    report = outcome.passed
    assert report["graphs"]["decode"] == "piecewise" and "idle-in-graph" in report["ranks"]["1"]["lone-odd"]
    assert "moe-fine-blocks" in report["patches"] and "decode-graph" not in report["patches"]
