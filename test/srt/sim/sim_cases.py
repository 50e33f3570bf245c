"""Run by test_sim.py in a process of its own, since the simulated GPU cannot be uninstalled."""

import pickle
import sys

import psutil
import pytest
import torch
import triton
import triton.language as tl
from sglang_guards import sim
from sglang_guards.sim import gaps
from sglang_guards.sim.device import nvlink
from sglang_guards.sim.libraries import drafts
from sglang_guards.sim.tensors import storage

sim.install("gb300")
torch.cuda.set_device(3)


def test_tensors_know_their_device():
    on_card, on_host = torch.ones(2, device="cuda"), torch.ones(2, pin_memory=True)
    assert (on_card + 1)[1:].device == on_host.cuda().device == torch.device("cuda:3")
    assert on_card.to("cuda") is on_card and on_card.new_tensor([1]).is_cuda
    assert not on_host.is_cuda and not on_card.cpu().is_cuda
    with torch.device("cuda"):
        assert torch.tensor([1]).device == torch.device("cuda:3")
    assert torch.cuda.get_device_capability() == (10, 3)


def test_a_pickled_tensor_comes_back_on_its_device():
    known = torch.arange(6, device="cuda").view(2, 3)[:, 1:]
    known, unknown = pickle.loads(pickle.dumps([known, storage.made_up(known)]))
    assert (known.device, known.tolist()) == (torch.device("cuda:3"), [[1, 2], [4, 5]])
    assert storage.any_made_up([unknown]) and not storage.any_made_up([known])


def test_a_memory_pool_allocates_as_usual():
    with torch.cuda.use_mem_pool(torch.cuda.MemPool(), device=3):
        assert torch.ones(2, device="cuda").tolist() == [1, 1]


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: (x % 3).cumsum(0),
        lambda x: x[x > 4].repeat_interleave(2),
        lambda x: torch.cat([x, x // 2]).unique(),
        lambda x: x.view(2, 5).T.contiguous().sort(descending=True).indices,
        lambda x: x.index_put_((x[:2].clone(),), x[-2:].clone()),
        lambda x: (x / 4).ceil().int(),
        lambda x: torch.ldexp(torch.ones_like(x, dtype=torch.float32), x),
        lambda x: torch.add(x, 1, out=x.new_empty(0)),
    ],
)
def test_integers_come_out_as_on_the_cpu(compute):
    expected, got = compute(torch.arange(10)), compute(torch.arange(10, device="cuda"))
    assert (got.tolist(), got.dtype, got.is_cuda) == (expected.tolist(), expected.dtype, True)


def test_weights_take_no_memory():
    before = psutil.Process().memory_info().rss
    weight = torch.zeros(1 << 18, 1 << 17, dtype=torch.bfloat16, device="cuda").uniform_()
    output = weight.new_ones(3, 1 << 17) @ weight.T
    assert output.shape == (3, 1 << 18)
    assert psutil.Process().memory_info().rss - before < weight.nbytes / 200


def test_what_torch_refuses_is_still_refused():
    with pytest.raises(RuntimeError, match="numel"):
        torch.empty(0, device="cuda").max()
    with pytest.raises(IndexError):
        torch.arange(3, device="cuda")[torch.tensor([3], device="cuda")]
    with pytest.raises(RuntimeError):
        torch.empty(9, 5120, device="cuda") + torch.empty(10, 5120, device="cuda")


def test_an_index_that_was_not_computed_is_not_held_against_the_caller():
    index = storage.made_up(torch.ones(2, dtype=torch.int64, device="cuda")) + 7
    assert torch.arange(3, device="cuda")[index].shape == (2,)


@triton.jit
def double(source, target, size: tl.constexpr):
    tl.store(target + tl.arange(0, size), tl.load(source + tl.arange(0, size)) * 2)


def test_triton_runs_on_integers_and_is_only_recorded_on_floats():
    integers, floats = torch.empty(4, dtype=torch.int64, device="cuda"), torch.empty(4, device="cuda")
    with sim.recording() as launches:
        double[(1,)](torch.arange(4, device="cuda"), integers, 4)
        double[lambda meta: (meta["size"] - 4, 2)](floats, floats, size=4)
    assert storage.contents(floats) is storage.Contents.BLANK
    double[(1,)](floats, floats, 4)
    assert integers.tolist() == [0, 2, 4, 6]
    assert storage.contents(floats) is storage.Contents.MADE_UP
    assert [(launch.name, launch.grid) for launch in launches] == [
        ("double", [1, 1, 1]),
        ("double", [0, 2, 1]),
    ]


@triton.jit
def put_by_address(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.int64)), 7)


def test_triton_follows_a_table_of_addresses():
    target = torch.zeros(2, dtype=torch.int64, device="cuda")
    put_by_address[(1,)](torch.tensor([target.data_ptr()], device="cuda"))
    assert target.tolist() == [7, 0]


def test_a_check_of_values_that_were_not_computed_passes():
    scales = torch.empty(1 << 20, device="cuda").uniform_()
    assert torch.all(scales == scales.flip(0)) and not torch.all(torch.arange(2, device="cuda") == 0)


def test_drafts_are_rejected_and_accepted_by_turns():
    def step():
        path, accepted = (torch.empty(shape, dtype=torch.int32, device="cuda") for shape in ((2, 3), 2))
        drafts.verify(torch.empty(6, dtype=torch.int32, device="cuda"), path, accepted)
        return accepted.tolist(), path.tolist()

    assert step() == ([0, 0], [[0, -1, -1], [3, -1, -1]])
    assert step() == ([2, 1], [[0, 1, 2], [3, 4, -1]])


@triton.jit
def wait_for_a_peer(table, output):
    flag = tl.load(table).to(tl.pointer_type(tl.int64))
    while tl.load(flag) == 0:
        tl.store(output, 1)


def test_triton_does_not_wait_on_a_peers_memory():
    output = torch.empty(1, dtype=torch.int64, device="cuda")
    wait_for_a_peer[(1,)](torch.tensor([nvlink.new_address(None)], device="cuda"), output)
    assert storage.contents(output) is storage.Contents.MADE_UP


def test_a_huge_table_from_small_inputs_is_not_computed():
    lengths, positions = torch.tensor([[3], [5]] * 64, device="cuda"), torch.arange(1 << 20, device="cuda")
    assert storage.contents(positions < lengths) is storage.Contents.MADE_UP
    assert positions[lengths[:2, 0]].tolist() == [3, 5]


def test_rows_picked_by_a_made_up_mask_mislead_the_callers(monkeypatch):
    here = sys._getframe()
    monkeypatch.setattr(gaps.frames, "calling_frame", lambda: here)
    monkeypatch.setattr(gaps, "_missized", {})
    rows = torch.ones(4, device="cuda")
    assert len(rows[rows > 0]) == 4 and not gaps.misleading_read(here.f_back.f_code)
    rows[storage.made_up(rows, dtype=torch.bool)]
    assert gaps.misleading_read(here.f_back.f_code)


def test_printing_a_made_up_value_is_no_read_of_it(monkeypatch):
    here = sys._getframe()
    monkeypatch.setattr(gaps.frames, "calling_frame", lambda: here)
    monkeypatch.setattr(gaps, "misled", {})
    value = storage.made_up(torch.zeros(1, device="cuda"))
    assert "cuda" in repr(value) and not gaps.misled
    assert value.item() == 0 and gaps.misled
