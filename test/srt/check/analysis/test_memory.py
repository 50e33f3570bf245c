from dataclasses import replace

import pytest
from sglang_guards.check.analysis.memory import BATCH, PROMPT, forecast
from sglang_guards.check.report import memory as shown
from sglang_guards.check.report.record import Report
from sglang_guards.common import gpus
from sglang_guards.common.errors import BadInput
from sglang_guards.launch.server.layout import Layout
from sglang_guards.trace.events import Peak, Sized

GIB = 1 << 30
READY = Sized(100 * GIB, GIB, 40 * GIB, 32 * GIB, 45 * GIB, GIB, 90 * GIB, 1000, 9000, 64, 4096, 0.87)
SENT = {PROMPT: 9000, BATCH: 64}


def judge(prompt=92, batch=91, has_own_limit=False, first_chunks=()):
    needs = {"startup": 90, PROMPT: prompt, BATCH: batch}
    peaks = {name: [Peak(int(need * GIB), "a.py:1", 2 * GIB, GIB)] for name, need in needs.items()}
    peaks[PROMPT][:0] = [Peak(need * GIB, "b.py:2", 0, 0) for need in first_chunks]
    return forecast(0, READY, peaks, Layout(2, 2), SENT, has_own_limit)


def bar(found):
    return shown.section(Report("sim", memory=found.memory))[1].rows[0].lines[0].text


def test_a_server_that_fits():
    found = judge()
    assert (found.faults, found.warnings) == ([], [])
    assert (found.memory.free_at_ready_gib, found.memory.peak_gib, found.memory.kv_tokens) == (10, 2, 1000)
    assert bar(found) == f"[{'W' * 20}{'K' * 22}GooP....]"


@pytest.mark.parametrize(("need", "faults", "warnings"), [(98, 0, 0), (99, 0, 1), (101, 0, 1), (102, 1, 0)])
def test_within_the_error_it_is_a_warning(need, faults, warnings):
    found = judge(prompt=need)
    assert (len(found.faults), len(found.warnings)) == (faults, warnings)


def test_a_fault_has_the_line_the_need_the_room_and_what_would_fit():
    found = judge(prompt=110)
    (fault,) = found.faults
    assert (fault.kind, fault.ranks, fault.scenario, fault.where) == ("memory", [0], PROMPT, "a.py:1")
    assert "needs 110.0 GiB of the card's 100.0; it asks for 2.0 GiB here, with 1.0 GiB free" in fault.message
    assert "--mem-fraction-static 0.742 or less, or with --chunked-prefill-size 2048" in fault.advice
    assert bar(found).endswith("PPPP]PPPPP")


def test_a_need_that_grows_with_the_context_is_not_met_by_smaller_chunks():
    (fault,) = judge(prompt=110, first_chunks=(91, 91)).faults
    assert "--context-length 2048" in fault.advice and "chunked" not in fault.advice


def test_the_largest_batch_is_a_fault_only_under_the_commands_own_limit():
    unlimited, limited = judge(batch=120), judge(batch=120, has_own_limit=True)
    assert (unlimited.faults, unlimited.memory.peak_gib, unlimited.memory.requests) == ([], 2, None)
    assert unlimited.warnings == limited.faults and limited.memory.peak_gib == 30
    assert "--max-running-requests 36 or less" in limited.faults[0].advice


@pytest.mark.parametrize(
    ("weights", "words", "advice"),
    [
        (300, "the card has room for 99.0", "with 8 ranks, each with about 81 GiB"),
        (88, "too little", "static 0.93 or more"),
    ],
)
def test_weights_that_leave_no_room(weights, words, advice):
    sized = replace(READY, weights=weights * GIB, divided=(weights - 8) * GIB, ready=0, no_room_at="b.py:2")
    found = forecast(0, sized, {}, Layout(2, 2), {}, False)
    assert words in found.faults[0].message and advice in found.faults[0].advice
    assert found.memory.kv_tokens is None and bar(found).startswith("[WWWW")


def test_cards_by_the_names_that_people_write():
    assert gpus.find("RTX PRO 6000").capability == (12, 0) and gpus.find("NVIDIA H20") is gpus.GPUS["h20"]
    with pytest.raises(BadInput, match="AMD card, and those are not simulated"):
        gpus.find("MI300X")
