"""`branch --split`: each patch alone on the base."""

import re

from sglang_guards.branch import regression_test
from sglang_guards.patches import PATCHES
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.patch import PatchState


def test_each_change_gets_a_branch_of_one_commit(checkout_of, branch, tmp_path):
    checkout = checkout_of("1.0.1")
    needed = [
        each.patch for each in assess(checkout.path / "python", PATCHES) if each.state is PatchState.APPLIED
    ]
    alone = [patch for patch in needed if not patch.hardens]
    said = branch(checkout.path, "--split", "--name", "fix", "--out", tmp_path / "out")
    names = {patch.name for patch in alone} | {"mhc-hardening"}
    assert {folder.name for folder in (tmp_path / "out").iterdir()} == names
    for patch in alone:
        (commit,) = checkout.commits(f"fix-{patch.name}")
        assert f"    fix-{patch.name}\n" in said
        (file,) = (tmp_path / "out" / patch.name).glob("*.patch")
        checkout.git("apply", "--check", file)
        text = file.with_name("pull-request.md").read_text()
        assert text.startswith(f"# {patch.title}\n") and ("This is a proposal" in text) == bool(patch.switch)
        assert not re.search("sglang[-_]guards", checkout.git("show", commit))
        if not patch.switch:
            rows = checkout.git("show", "--format=", "--numstat", commit, "--", "python").splitlines()
            changed = sum(int(count) for row in rows for count in row.split()[:2])
            assert changed <= 100, patch.name

    def added(name, folder="python"):
        lines = checkout.git("diff", "main", f"fix-{name}", "--", folder).splitlines()
        return "\n".join(line[1:] for line in lines if line.startswith("+") and not line.startswith("+++"))

    # Each is written for this release, with what its file has.
    assert not re.search("hasattr|exit", added("nemotron-padded-idle"))
    assert re.findall(".*import.*", added("verify-padding")) == ["import copy"]
    assert "_plan_live_rows(" in added("dsa-fa3-padding") and "def " not in added("dsa-fa3-padding")
    helper = "python/sglang/srt/layers/attention/flashinfer_rows.py"
    assert added("flashinfer-padding", helper) == added("flashinfer-mla-padding", helper) != ""

    assert "register_cpu_ci(" in added("flashinfer-padding", "test")
    hardening = added("mhc-hardening", "test")
    assert "register_cuda_ci(" in hardening and "(CustomTestCase):" in hardening
    assert len(regression_test.names(hardening)) == added("mhc-hardening").count("# No tokens") == 14
    symptom = "server fails with `batch_size must be equal to batch_size_k`."
    assert symptom in (tmp_path / "out/dsa-fa3-padding/pull-request.md").read_text()
    assert "### Symptom" not in (tmp_path / "out/logits-copy-bounds/pull-request.md").read_text()
    assert "This is hardening" in (tmp_path / "out/mhc-hardening/pull-request.md").read_text()


def test_one_name_that_is_taken_leaves_no_branch(checkout, refused, tmp_path):
    checkout.git("branch", "fix-mhc-combine")
    line = refused(checkout.path, "--split", "--name", "fix", "--only", "mhc", "--out", tmp_path / "out")
    assert "fix-mhc-combine exists already" in line
