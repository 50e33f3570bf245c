"""`branch --split`: each patch alone on the base."""

import re

from sglang_guards.patches import PATCHES
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.patch import State

FEATURES = {"eager-idle-step", "idle-warmup", "sdpa-policy", "decode-graph"}


def test_each_patch_gets_a_branch_of_one_commit(checkout_of, branch, tmp_path):
    checkout = checkout_of("1.0.1")
    needed = [each.patch for each in assess(checkout.path / "python", PATCHES) if each.state is State.APPLIED]
    said = branch(checkout.path, "--split", "--name", "fix", "--out", tmp_path / "out")
    assert {folder.name for folder in (tmp_path / "out").iterdir()} == {patch.name for patch in needed}
    for patch in needed:
        (commit,) = checkout.commits(f"fix-{patch.name}")
        assert f"    fix-{patch.name}\n" in said
        (file,) = (tmp_path / "out" / patch.name).glob("*.patch")
        checkout.git("apply", "--check", file)
        assert file.with_name("pull-request.md").read_text().startswith(f"# {patch.title}\n")
        assert not re.search("sglang[-_]guards", checkout.git("show", commit))
        if patch.name not in FEATURES:
            rows = checkout.git("show", "--format=", "--numstat", commit, "--", "python").splitlines()
            changed = sum(int(count) for row in rows for count in row.split()[:2])
            assert changed <= 100, patch.name


def test_one_name_that_is_taken_leaves_no_branch(checkout, refused, tmp_path):
    checkout.git("branch", "fix-mhc-stats")
    line = refused(checkout.path, "--split", "--name", "fix", "--only", "mhc", "--out", tmp_path / "out")
    assert "fix-mhc-stats exists already" in line
