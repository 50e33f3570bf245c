"""A checkout with the commits that 2ed1644 wrote, whose imports name that version's modules.

The data holds only our own statements. They are put into each release here, as that version put them.
"""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from sglang_guards.patching import source
from sglang_guards.patching.patch import State
from sglang_guards.status import command as status

EDITS = json.loads((Path(__file__).parent / "data/edits-2ed1644.json").read_text())
LOAD = "from sglang_guards import plugin; plugin.load(); print(*plugin.applied())"


def write(file, edit):
    target = source.find(file.read_text("utf-8"), edit["function"])
    lines = target.module_text.split("\n")
    if "decorator" in edit:
        lines.insert(target.node.lineno - 1, f"{' ' * target.node.col_offset}@{edit['decorator']}")
        lines.insert(next(n for n, line in enumerate(lines) if line.startswith("from sglang")), edit["code"])
    else:
        lines.insert(target.header_end, textwrap.indent(edit["code"], " " * target.node.body[0].col_offset))
    file.write_text("\n".join(lines), "utf-8")


def with_state(root, state):
    return [each.name for each in status.survey(root) if each.state is state]


def test_its_patches_are_seen_and_only_the_newer_ones_are_added(release, checkout_of, branch):
    checkout = checkout_of(release.version)
    edits = [edit for edit in EDITS if release.version in edit["releases"]]
    for edit in edits:
        write(checkout.module(edit["path"]), edit)
    checkout.module("__init__.py").touch()
    checkout.commit()
    root, present = checkout.path / "python", {edit["patch"] for edit in edits}
    newer = [name for name in with_state(release.root, State.APPLIED) if name not in present]

    assert len(present) > 10 and present <= set(with_state(root, State.FIXED_UPSTREAM))
    assert with_state(root, State.APPLIED) == newer

    env = os.environ | {"SGLANG_GUARDS_STRICT": "1", "SGLANG_GUARDS_DISABLE": ""}
    assert (
        subprocess.check_output([sys.executable, "-c", LOAD], cwd=root, env=env, text=True).split() == newer
    )

    branch(checkout.path, "--name", "more")
    assert len(checkout.commits("more")) == len(newer)
    checkout.git("switch", "--quiet", "more")
    assert with_state(root, State.APPLIED) == with_state(root, State.DRIFTED) == []
