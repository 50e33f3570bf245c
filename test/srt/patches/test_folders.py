"""A patch is one folder, from which its probe and its run-time code follow."""

import ast
import collections
from pathlib import Path

import pytest
from sglang_guards import patches
from sglang_guards.branch import probe_source, support_code
from sglang_guards.patching.edit import inserted_text

FOLDERS = Path(patches.__file__).parent
each_patch = pytest.mark.parametrize("patch", patches.PATCHES, ids=lambda patch: patch.name)


@pytest.mark.parametrize("file", ["edit.py", "probe.py"])
def test_every_folder_is_listed_and_named_after_its_patch(file):
    found = [path.parent.name for path in FOLDERS.glob(f"*/{file}")]
    assert sorted(found) == sorted(patch.folder for patch in patches.PATCHES)


@each_patch
def test_a_probe_can_leave_this_package(patch):
    text = probe_source.standalone(patch)
    probe = ast.parse(text)
    assert "sglang_guards" not in text
    assert not any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(probe))
    # The shared code and the probe's own now have one namespace.
    defined = collections.Counter(node.name for node in probe.body if hasattr(node, "name"))
    for node in (node for node in probe.body if isinstance(node, ast.Assign)):
        defined.update(name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name))
    assert defined["probe"] == max(defined.values()) == 1


@each_patch
def test_a_patch_takes_along_what_it_imports_and_nothing_of_other_patches(patch):
    files = support_code.files(patch)
    for edit in patch.edits:
        assert (edit.decorates or "from sglang_guards" in inserted_text(edit)) == bool(files)
    for path in files:
        assert path.startswith(("common/", "sdpa/", "graphs/", "patches/shared/", f"patches/{patch.folder}/"))
        for node in ast.walk(ast.parse((FOLDERS.parent / path).read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = Path(path).parents[node.level - 1] / (node.module or "").replace(".", "/")
                is_package = (FOLDERS.parent / module).is_dir()
                for needed in [module / name.name for name in node.names] if is_package else [module]:
                    assert f"{needed.as_posix()}.py" in files


def test_a_packages_init_comes_along_only_for_a_name_of_its_own():
    files = {patch.name: list(support_code.files(patch)) for patch in patches.PATCHES}
    assert files["idle-warmup"] == ["patches/idle_warmup/warmup.py"]
    assert "sdpa/__init__.py" in files["sdpa-policy"] and "sdpa/status.py" not in files["sdpa-policy"]
