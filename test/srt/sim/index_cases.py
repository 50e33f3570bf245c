"""Integer kernels and indices. Run by test_sim.py, in the process of sim_cases.py."""

import pytest
import torch
import triton
import triton.language as tl
from sglang_guards.sim import gaps
from sglang_guards.sim.compilers.triton import pointers
from sglang_guards.sim.tensors import kernel_calls, storage
from sglang_guards.trace import events


def numbers(*values):
    return torch.tensor(values, device="cuda")


def blank(*shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device="cuda")


@triton.jit
def put(target, at, value, atomic: tl.constexpr):
    if atomic:
        tl.atomic_add(target + tl.load(at), value)
    else:
        tl.store(target + tl.load(at), value)


@pytest.mark.parametrize("atomic", [False, True])
def test_a_write_outside_its_tensor_is_a_fault_and_is_not_made(atomic):
    target, other = blank(4), blank(4)
    distance = (other.data_ptr() - target.data_ptr()) // target.itemsize
    for place in (distance, 4, -1):
        with pytest.raises(gaps.OutOfRange, match=rf"writes element {place} of target, .* shape \[4\]"):
            put[(1,)](target, numbers(place), 7, atomic)
    assert storage.host_view(other).tolist() == [0] * 4
    put[(1,)](other, numbers(3), 7, atomic)
    assert other.tolist() == [0, 0, 0, 7]


def test_an_address_that_was_not_computed_is_no_fault_and_spoils_the_target():
    target = torch.arange(4, device="cuda")
    put[(1,)](target, storage.made_up(numbers(0)) + 99, 7, False)
    assert storage.contents(target) is storage.Contents.MADE_UP


@triton.jit
def gather_rows(table, rows, output, width: tl.constexpr):
    row, columns = tl.load(rows + tl.program_id(0)), tl.arange(0, width)
    tl.store(output + tl.program_id(0) * width + columns, tl.load(table + row * width + columns))


def test_a_kernel_on_floats_has_its_addresses_checked():
    table, output = blank(64, 128, dtype=torch.float32), blank(2, 128, dtype=torch.float32)
    gather_rows[(2,)](table, numbers(0, 63), output, 128)
    with pytest.raises(gaps.OutOfRange, match=r"reads element \d+ of table"):
        gather_rows[(2,)](table, numbers(0, 64), output, 128)


@triton.jit
def beyond_the_language(source, output):
    tl.store(output, tl.load(source + tl.arange(0, 2)).reduce_or(0))


def test_a_kernel_that_is_not_run_to_its_end_is_named(told):
    beyond_the_language[(1,)](numbers(1, 2), output := numbers(0))
    table = blank(512, 2, dtype=torch.float32)
    gather_rows[(512,)](table, numbers(*range(512)), table.clone(), 2)
    assert storage.any_made_up([output])
    assert [each for each in told if isinstance(each, (events.Gap, events.AddressesUnchecked))] == [
        events.AddressesUnchecked("beyond_the_language"),
        events.AddressesUnchecked("gather_rows"),
    ]


@pytest.mark.parametrize("slip", [lambda *args: {}["mask"], lambda *args: 1 // 0])
def test_an_error_of_the_simulations_own_is_a_gap(told, monkeypatch, slip):
    monkeypatch.setattr(pointers, "_extent", slip)
    put[(1,)](target := numbers(0), numbers(0), 7, False)
    (gap,) = (each for each in told if isinstance(each, events.Gap))
    assert "kernel put, as its own code failed: " in gap.operation and storage.any_made_up([target])


def test_a_read_that_stays_in_mapped_memory_is_a_warning(suspicions):
    gather_rows[(1,)](numbers(1, 2, 3), numbers(1), blank(2), 2)
    assert [(each.kind, each.is_fault) for each in suspicions] == [("index", False)]


@triton.jit
def expand(lengths, starts, output, block: tl.constexpr):
    request = tl.program_id(0)
    length = tl.load(lengths + request)
    if length < 0:
        return
    for done in range(0, length, block):
        places = done + tl.arange(0, block)
        tl.store(output + tl.load(starts + request) + places, request * 10 + places, mask=places < length)


def test_programs_that_branch_and_loop_apart():
    output = blank(8)
    expand[(4,)](numbers(5, -1, 0, 3), numbers(0, 5, 5, 5), output, 2)
    assert output.tolist() == [0, 1, 2, 3, 4, 30, 31, 32] and not storage.any_made_up([output])


@triton.jit
def arithmetic(source, output):
    places = tl.arange(0, 4)
    values = tl.load(source + places)
    tl.store(output + places, values // 2)
    tl.store(output + 4 + places, values % 2)
    tl.store(output + 8 + places, tl.cumsum(tl.maximum(values, 0), 0))
    tl.store(output + 12, tl.sum(tl.where(values < 0, 1, 0)))


def test_division_rounds_towards_zero_as_on_a_gpu():
    output = blank(13)
    arithmetic[(1,)](numbers(-3, 3, -4, 5), output)
    assert output.tolist() == [-1, 1, -2, 2, -1, 1, 0, 1, 0, 3, 3, 8, 2]


@pytest.mark.parametrize(
    "use",
    [
        lambda table, index: table[index],
        lambda table, index: table.index_select(0, index),
        lambda table, index: table.index_put_((index,), table[:1].clone()),
        lambda table, index: table.index_copy_(0, index, table[:1].clone()),
        lambda table, index: table.gather(0, index[:, None]),
        lambda table, index: table.scatter_(0, index[:, None], 1.0),
        lambda table, index: table.T[:, index],
    ],
)
@pytest.mark.parametrize("rows", [2, 4096])
def test_an_index_into_a_float_tensor_that_is_not_computed(use, rows):
    table = storage.made_up(blank(rows, 512, dtype=torch.bfloat16))
    use(table, numbers(rows - 1))
    use(table, storage.made_up(numbers(0)) + rows)
    with pytest.raises(gaps.OutOfRange, match=f"index {rows} for an axis of size {rows}"):
        use(table, numbers(rows))


@triton.jit
def shorten(lengths, output):
    tl.store(output, tl.load(lengths) - 5)


def test_a_negative_length_names_the_kernels_that_made_and_read_it():
    lengths = blank(1)
    shorten[(1,)](numbers(5), lengths)
    kernel_calls.opaque("top_k", {"seq_lens": lengths, "offsets": numbers(-1)})
    shorten[(1,)](numbers(1), lengths)
    with pytest.raises(gaps.OutOfRange, match=r"top_k .* negative length -4 in seq_lens, which shorten made"):
        kernel_calls.opaque("top_k", {"seq_lens": lengths})


def test_only_flashmlas_older_sparse_decode_takes_a_negative_length():
    for library in ("sgl_kernel", "flash_mla_legacy"):
        kernel_calls.opaque(f"{library}.sparse_decode_fwd", {"topk_lengths": numbers(-1)})
    with pytest.raises(gaps.OutOfRange, match="negative length -1"):
        kernel_calls.opaque("flash_mla.sparse_decode_fwd", {"topk_lengths": numbers(-1)})


def test_a_slot_outside_the_cache():
    given = {"cache": blank(64, 512, dtype=torch.bfloat16), "keys": blank(2, 512, dtype=torch.bfloat16)}
    kernel_calls.opaque("store", given | {"loc": numbers(-1, 63)})
    with pytest.raises(gaps.OutOfRange, match="slot 64 in loc, for a cache of 64"):
        kernel_calls.opaque("store", given | {"loc": numbers(0, 64)})


@triton.jit
def choose(scores, output):
    tl.store(output, tl.argmax(tl.load(scores + tl.arange(0, 4)), 0))


def test_a_skipped_kernels_output_is_unknown_and_not_stale():
    output = numbers(3)
    choose[(1,)](blank(4, dtype=torch.float32), output)
    assert storage.contents(output) is storage.Contents.MADE_UP
    lengths_src, lengths_dst = numbers(3), numbers(4)
    kernel_calls.opaque("compiled_copy", [lengths_src, lengths_dst])
    assert storage.any_made_up([lengths_dst]) and not storage.any_made_up([lengths_src])


@pytest.mark.parametrize("width", [4, 8192])
def test_a_write_by_index_needs_a_row_for_each_place(width):
    table, rows = (storage.made_up(blank(count, width, dtype=torch.bfloat16)) for count in (8, 3))
    for fitting in (rows[:2], rows[:1], rows[0]):
        table[numbers(0, 5)] = fitting
    with pytest.raises(RuntimeError, match="shape mismatch"):
        table[numbers(0, 5)] = rows


@triton.jit
def fill_pages(table, output, width, block: tl.constexpr):
    row = tl.program_id(0)
    for start in range(0, width, block):
        columns = start + tl.arange(0, block)
        pages = tl.load(table + row * 5 + columns // 8, mask=columns < width, other=0)
        tl.store(output + row * width + columns, pages * 8 + columns % 8, mask=columns < width)


def test_a_loop_of_separate_turns_runs_in_bulk_to_the_same_result(monkeypatch):
    turns = []
    monkeypatch.setattr(
        pointers, "_extent", lambda *args, real=pointers._extent: turns.append(1) or real(*args)
    )
    table, output = torch.arange(15, device="cuda").view(3, 5) * 3, blank(3, 37)
    fill_pages[(3,)](table, output, 37, 4)
    assert output.tolist() == [[row[n // 8] * 8 + n % 8 for n in range(37)] for row in table.tolist()]
    assert len(turns) == 4  # A load and a store for the first turn, and again for the other nine.
    with pytest.raises(gaps.OutOfRange, match="writes element 110 of output"):
        fill_pages[(3,)](table, blank(110), 37, 4)


@triton.jit
def follow_on(source, target, count):
    for place in range(count):
        tl.store(target + place + 1, tl.load(source + place) + 1)


@triton.jit
def running_total(source, target, count):
    total = 0
    for place in range(count):
        total += tl.load(source + place)
        tl.store(target + place, total)


@triton.jit
def sum_pairs(source, target, count):
    for place in range(count // 2):
        tl.store(target + place, tl.sum(tl.load(source + 2 * place + tl.arange(0, 2))))


@triton.jit
def keep_odd(source, target, count):
    for place in range(count):
        if tl.load(source + place) % 2:
            tl.store(target + place, 1)


@triton.jit
def overwrite_the_next(source, target, count):
    for place in range(count - 1):
        tl.store(target + place, tl.load(source + place))
        tl.store(target + place + 1, -1)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (running_total, [1, 3, 6, 10, 15, 21]),
        (sum_pairs, [3, 7, 11, 0, 0, 0]),
        (keep_odd, [1, 0, 1, 0, 1, 0]),
        (overwrite_the_next, [1, 2, 3, 4, 5, -1]),
    ],
)
def test_turns_that_are_not_separate_run_one_by_one(kernel, expected):
    kernel[(1,)](numbers(1, 2, 3, 4, 5, 6), target := blank(6), 6)
    assert target.tolist() == expected


def test_a_turn_reads_what_the_last_wrote_through_another_argument():
    follow_on[(1,)](cells := numbers(5, 0, 0, 0, 0), cells, 4)
    assert cells.tolist() == [5, 6, 7, 8, 9]
