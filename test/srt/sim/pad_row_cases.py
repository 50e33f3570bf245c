"""Marks on pad rows. Run by test_sim.py, in the process of sim_cases.py."""

import pytest
import torch
from sglang_guards.sim.pad_rows import marks
from sglang_guards.sim.tensors import kernel_calls
from sglang_guards.trace import events

UNWRITTEN = marks.Mark("attention", "attention.py:1")


@pytest.fixture(autouse=True)
def step(monkeypatch):
    monkeypatch.setattr(marks, "step", marks.Step(tokens=3, sampled_rows=1, first_live_slot=16))


def padded(mark=marks.PAD):
    """Three real rows and a marked one."""
    rows = torch.ones(4, 2048, device="cuda")
    marks.Rows(rows).write([(3, 4, mark)])
    return rows


def marked(tensor):
    return sorted(row for first, end, _ in marks.Rows(tensor).read() for row in range(first, end))


def filled(rows):
    rows[3:] = 0
    return rows


def normed(rows):
    output = torch.empty_like(rows)
    kernel_calls.opaque("rms_norm", [rows, output])
    return output


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda rows: rows.relu() * 2 + rows[0], [3]),
        (lambda rows: rows @ torch.ones(2048, 64, device="cuda"), [3]),
        (lambda rows: rows.view(4, 2, 1024)[:, 1].half().sum(-1), [3]),
        (lambda rows: rows.view(8, 1024), [6, 7]),
        (lambda rows: rows[2:], [1]),
        (lambda rows: rows[:3].clone(), []),
        (lambda rows: torch.cat([rows[:1], rows]), [4]),
        (lambda rows: rows[torch.tensor([-1, 0], device="cuda")], [0]),
        (filled, []),
        (normed, [3]),
    ],
)
def test_a_mark_goes_where_its_row_goes(work, expected, suspicions):
    assert marked(work(padded())) == expected and suspicions == []


def test_a_mark_ends_with_its_step(monkeypatch):
    rows = padded()
    monkeypatch.setattr(marks, "step", marks.Step(tokens=4, sampled_rows=1, first_live_slot=16))
    assert marked(rows) == []


def test_a_kernel_whose_rows_are_not_known_loses_the_mark_and_says_so(told):
    output = torch.empty(4, 2048, device="cuda")
    kernel_calls.opaque("shuffle", [padded(), output])
    assert marked(output) == [] and events.MarkLost("shuffle") in told


@pytest.mark.parametrize(("mark", "is_fault"), [(marks.PAD, False), (UNWRITTEN, True)])
def test_one_scale_for_all_rows(mark, is_fault, suspicions):
    padded(mark)[:3].amax()
    assert suspicions == []
    padded(mark).amax()
    assert [(each.kind, each.is_fault) for each in suspicions] == [("pad-rows", is_fault)]


def test_reading_unwritten_rows_is_a_warning_at_the_line_that_left_them(suspicions):
    normed(padded(UNWRITTEN))
    (warning,) = suspicions
    assert (warning.kind, warning.where, warning.is_fault) == ("unwritten-rows", "attention.py:1", False)


def test_a_buffer_that_a_kernel_is_to_fill_does_not_go_to_a_slot(suspicions):
    output, states = torch.empty(4, 2048, device="cuda"), torch.ones(64, 16, device="cuda")
    output[3:].zero_()
    slots = torch.tensor([2], device="cuda")
    kernel_calls.opaque("scan", {"state": states, "out": output[None, :3], "state_indices": slots})
    assert suspicions == []


@pytest.mark.parametrize(("slot", "faults"), [(0, 0), (15, 0), (16, 1)])
def test_a_pad_row_may_go_only_to_the_caches_spare_page(slot, faults, suspicions):
    slots = torch.tensor([17, 18, 19, slot], device="cuda")
    kernel_calls.opaque("store", {"cache": torch.ones(64, 2048, device="cuda"), "k": padded(), "loc": slots})
    assert [each.is_fault for each in suspicions] == [True] * faults
