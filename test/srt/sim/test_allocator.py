from hypothesis import given
from hypothesis import strategies as st
from sglang_guards.sim.memory.allocator import Allocator

MIB = 1 << 20


def test_segments_have_torchs_sizes():
    for size, allocated, reserved in [
        (1, 512, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),
    ]:
        (books := Allocator(1 << 30)).allocate(size)
        assert (books.allocated, books.reserved) == (allocated, reserved)


def test_a_freed_block_serves_only_its_own_stream():
    books = Allocator(1 << 30)
    books.release(books.allocate(100 * MIB, stream=1))
    books.allocate(100 * MIB, stream=2)
    assert (books.reserved, books.needed) == (200 * MIB, 100 * MIB)
    books.allocate(50 * MIB, stream=1)
    assert books.reserved == books.needed == 200 * MIB


def test_the_cache_is_given_back_before_running_out():
    books = Allocator(150 * MIB)
    books.release(books.allocate(100 * MIB))
    books.allocate(120 * MIB)
    assert books.free == 30 * MIB


def test_a_small_block_pins_a_large_segment_unless_segments_expand():
    for is_expandable, needed in [(False, 220 * MIB), (True, 140 * MIB)]:
        books = Allocator(150 * MIB, is_expandable)
        books.release(books.allocate(100 * MIB))
        books.allocate(2 * MIB)
        books.allocate(120 * MIB)
        assert books.needed == needed


@given(st.lists(st.integers(1, 64 * MIB), max_size=40), st.randoms())
def test_all_comes_back_in_any_order(sizes, random):
    books, live = Allocator(1 << 40), []
    for size in sizes:
        live.append(books.allocate(size))
        if random.random() < 0.4:
            books.release(live.pop(random.randrange(len(live))))
        assert sum(block.size for block in live) == books.allocated <= books.needed <= books.reserved
    for block in live:
        books.release(block)
    assert books.needed == 0
    books.empty_cache()
    assert books.reserved == 0
