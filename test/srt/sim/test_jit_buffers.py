import ast

import pytest
import torch
from sglang_guards.sim import gaps
from sglang_guards.sim.compilers import jit_buffers
from sglang_guards.trace import frames


def needs(source):
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return {need.buffer: need.shape for each in functions for need in jit_buffers.needs(each)}


def test_only_a_size_that_both_branches_agree_on_or_that_goes_by_the_rows_counts():
    source = """
def run(rows, mask, workspace, late, asked):
    if pool:
        ids, other = pool[: 2 * n], None
        order = pool[: 2 * n]
        unlike = pool[:n]
    else:
        order = torch.empty(2 * n, 4)
        unlike = torch.empty(3 * n)
    if mask is None:
        mask = torch.zeros((len(rows),))
    if workspace is None:
        workspace = torch.empty(1 << 27)
    if asked is None:
        asked = torch.empty(rows.shape[0], ask())
    if late is None:
        late = torch.empty(rows.shape[0])
    late = late[:1]
"""
    assert needs(source) == {"order": "(2 * n, 4)", "mask": "(len(rows),)"}


def test_sglangs_own_routing_buffers(release):
    found = needs((release.root / "sglang/srt/lora/lora_moe_runners.py").read_text())
    assert {"sorted_token_ids_lora", "expert_ids_lora"} <= found.keys()


def launch(rows, pool):
    if pool is not None:
        order = pool[: 2 * len(rows)]
        total = pool[:1]
    else:
        order = torch.empty(2 * len(rows))
        total = torch.zeros(1)
    jit_buffers.check("sort", [rows, order, total])


def test_a_slice_that_came_out_short_is_refused(monkeypatch):
    monkeypatch.setattr(frames, "in_sglang", lambda file: "here.py" if file == __file__ else None)
    launch(torch.empty(5), None)
    launch(torch.empty(5), torch.empty(10))
    with pytest.raises(gaps.OutOfRange, match="buffer order with 9 elements, and these rows need 10"):
        launch(torch.empty(5), torch.empty(9))
