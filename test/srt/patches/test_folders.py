"""A patch is one folder, from which its probe and its run-time code follow."""

import ast
import collections
from pathlib import Path

import pytest
from sglang_guards import patches
from sglang_guards.branch import probe_source

FOLDERS = Path(patches.__file__).parent
each_patch = pytest.mark.parametrize("patch", patches.PATCHES, ids=lambda patch: patch.name)


@pytest.mark.parametrize("file", ["edit.py", "probe.py"])
def test_every_folder_is_listed_and_named_after_its_patch(file):
    found = [path.parent.name for path in FOLDERS.glob(f"*/{file}")]
    assert sorted(found) == sorted(patch.folder for patch in patches.PATCHES)


@each_patch
def test_a_probe_can_leave_this_package(patch):
    text = probe_source.standalone([patch])
    probe = ast.parse(text)
    assert "sglang_guards" not in text
    assert not any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(probe))
    # The shared code and the probe's own now have one namespace.
    defined = collections.Counter(node.name for node in probe.body if hasattr(node, "name"))
    for node in (node for node in probe.body if isinstance(node, ast.Assign)):
        defined.update(name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name))
    assert defined["probe"] == max(defined.values()) == 1


@each_patch
def test_it_has_a_cause_for_its_pull_request(patch):
    assert patch.cause.endswith(".") and patch.cause != patch.reason
