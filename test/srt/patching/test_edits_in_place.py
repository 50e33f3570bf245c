"""Edits in the middle of a function: in memory and as text, alone and together."""

import contextlib
import importlib.util
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sglang_guards.patching import in_memory, pattern, source, upstream_fixes
from sglang_guards.patching.assessment import assess, judge
from sglang_guards.patching.edit import edited_text
from sglang_guards.patching.patch import Edit, Patch, PatchState, after, before, original, replace

MODULE = '''\
import contextlib

class Shop:
    def bill(self, prices, log):
        """Né."""
        total = 0
        for price in prices:
            # Tax comes first.
            total += len("é") * price + 1  # One each.
        if total > 100:
            log.append("""dear
  indeed""")
        elif total < 0:
            log.append('refund')
        share = divmod(
            total,  # All of it.
            len(prices),
        )[0]
        return total, share
'''


def at_top(log):
    log.append("top")


def at_top_too(log):
    log.append("top too")


def note_price(log, price):
    log.append(price)


def note_total(log, total):
    so_far = total
    log.append(so_far)


def double():
    # Ours.
    return original() * 2


def add_five():
    return original() + 5


def lower_limit():
    import math

    return math.floor(10.5)


def quietly(log):
    with contextlib.suppress(KeyError):
        original()
        log.append("quiet")


def as_list(total, share):
    return [total, share]


def edit(code, at=None, **fields):
    return Edit("m.py", ("Shop.bill",), "self prices log", code, at=at, **fields)


# Each with what `bill([10, 20], log)` then returns and logs. Stock gives (32, 16) and logs nothing.
CASES = [
    (edit(at_top), (32, 16), ["top"]),
    (edit(at_top_too), (32, 16), ["top too"]),
    (edit(note_price, before("total += _")), (32, 16), [10, 20]),
    (edit(note_total, after("for _ in prices: ...")), (32, 16), [32]),
    (edit(double, replace("len(_) * _ + 1")), (64, 32), []),
    (edit(add_five, replace("for _ in _: ...", "len(...)")), (182, 91), ["dear\n  indeed"]),
    (edit(double, replace("divmod(...)[0]")), (32, 32), []),
    (edit(add_five, replace("divmod(...)[0]")), (32, 21), []),
    (edit(lower_limit, replace("total > _", "100")), (32, 16), ["dear\n  indeed"]),
    (edit(quietly, replace("if total > _: ...")), (32, 16), ["quiet"]),
    (edit(as_list, replace("return _, _")), [32, 16], []),
]
# The sixth changes what the fifth looks for.
COMPATIBLE = [case[0] for index, case in enumerate(CASES) if index != 5]


def load(folder, text):
    (path := Path(tempfile.mkdtemp(dir=folder), "m.py")).write_text(text, "utf-8")
    spec = importlib.util.spec_from_file_location("m", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def planned(folder, text, *patches):
    Path(folder, "sglang").mkdir(exist_ok=True)
    Path(folder, "sglang/m.py").write_text(text, "utf-8")
    return assess(folder, [Patch("name", "group", "reason", tuple(edits), "probe") for edits in patches])


def both_ways(folder, edits):
    swapped, text = load(folder, MODULE), MODULE
    for each in edits:
        in_memory.apply(swapped, source.find(MODULE, "Shop.bill"), each)
        text = edited_text(text, "Shop.bill", each)
    return swapped, text


def bill(module):
    log = []
    return module.Shop().bill([10, 20], log), log


@pytest.mark.parametrize(("change", "result", "log"), CASES)
def test_an_edit_does_the_same_in_memory_and_as_text(tmp_path, change, result, log):
    assert judge(change, MODULE).state is PatchState.APPLIED
    swapped, text = both_ways(tmp_path, [change])
    assert bill(swapped) == bill(load(tmp_path, text)) == (result, log)
    assert judge(change, text).state is PatchState.FIXED_UPSTREAM


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.sampled_from(COMPATIBLE), min_size=2, unique=True))
def test_edits_compose_in_any_order(edits):
    with tempfile.TemporaryDirectory() as folder:
        assert {each.state for each in planned(folder, MODULE, *zip(edits))} == {PatchState.APPLIED}
        swapped, text = both_ways(folder, edits)
        assert bill(swapped) == bill(load(folder, text))
        for each in COMPATIBLE:
            assert judge(each, text).state is (
                PatchState.FIXED_UPSTREAM if each in edits else PatchState.APPLIED
            )
        assert all(comment in text for comment in ("# Tax comes first.", "# One each.", "# All of it."))
        with pytest.raises(ZeroDivisionError) as caught:
            swapped.Shop().bill([], [])
        assert traceback.extract_tb(caught.tb)[-1].line == "share = divmod("


def test_a_formatter_hides_no_edit(tmp_path):
    _, text = both_ways(tmp_path, COMPATIBLE)
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--line-length=30", "-"]
    formatted = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout.decode()
    assert formatted != text
    assert {judge(each, formatted).state for each in COMPATIBLE} == {PatchState.FIXED_UPSTREAM}


def test_only_the_matched_code_is_rewritten():
    old = '            # Tax comes first.\n            total += len("é") * price + 1  #'
    new = "            # Ours.\n" + old.replace('len("é") * price + 1', '(len("é") * price + 1) * 2')
    assert edited_text(MODULE, "Shop.bill", CASES[4][0]) == MODULE.replace(old, new)


@pytest.mark.parametrize(
    ("change", "old", "new", "why"),
    [
        (edit(at_top, before("log.append(_)")), "", "", "has 2 matches for `log.append(_)`"),
        (CASES[2][0], "total +=", "total -=", "has no matches for `total += _`"),
        (CASES[2][0], "price ", "cost ", "no longer has the variable price"),
        (CASES[3][0], "share", "so_far", "variable so_far, which the patch would overwrite"),
        (CASES[10][0], "return total", "pass; return total", "no statement of its own"),
        (edit(at_top, before("total < 0")), "", "", "no statement of its own"),
        (edit(double, replace("share = _", "share")), "", "", "assigns to `share`"),
        (CASES[10][0], "return total, share", "return None  # return [total, share]", "has no matches"),
    ],
)
def test_drift(change, old, new, why):
    judged = judge(change, MODULE.replace(old, new))
    assert judged.state is PatchState.DRIFTED and why in judged.detail


def test_a_patch_makes_all_its_edits_to_a_function_or_none(tmp_path):
    broken, other = planned(tmp_path, MODULE, [CASES[2][0], edit(at_top, after("gone()"))], [CASES[3][0]])
    assert [judged.state for judged in broken.edits] == [PatchState.DRIFTED] * 2
    assert broken.detail == "Shop.bill has no matches for `gone()`"
    assert other.state is PatchState.APPLIED


def test_only_an_edit_that_stands_alone_outlives_the_drift_of_another_function(tmp_path):
    lost = Edit("m.py", ("Shop.refund",), "self log", at_top)
    (patch,) = planned(tmp_path, MODULE, [lost, edit(at_top)])
    assert [judged.state for judged in patch.edits] == [PatchState.DRIFTED] * 2
    (patch,) = planned(tmp_path, MODULE, [lost, edit(at_top, stands_alone=True)])
    assert [judged.state for judged in patch.edits] == [PatchState.DRIFTED, PatchState.APPLIED]


def test_an_edit_whose_place_an_earlier_one_took_has_drifted(tmp_path):
    first, second = planned(tmp_path, MODULE, [CASES[5][0]], [CASES[4][0]])
    assert (first.state, second.state) == (PatchState.APPLIED, PatchState.DRIFTED)
    assert second.detail.endswith("once an earlier edit is made")


def use_so_far(log, so_far):
    log.append(-so_far)


def test_an_edit_can_use_a_variable_of_an_earlier_one(tmp_path):
    edits = [CASES[3][0], edit(use_so_far, before("return _"))]
    (both,) = planned(tmp_path, MODULE, edits)
    assert (both.state, both.detail) == (PatchState.APPLIED, "edits Shop.bill")
    assert bill(both_ways(tmp_path, edits)[0]) == ((32, 16), [32, -32])


def test_upstreams_fix_counts_only_where_it_is_present():
    change = edit(double, replace("len(prices)"), fixed=upstream_fixes.has("max(_, 1)"))
    assert (
        judge(change, MODULE.replace("len(prices)", "max(len(prices), 1)")).state is PatchState.FIXED_UPSTREAM
    )
    assert (
        judge(change, MODULE.replace("len(prices),", "count,  # max(count, 1)")).state is PatchState.DRIFTED
    )


@pytest.mark.parametrize(
    ("wanted", "code", "fits"),
    [
        ("f(_, b=1, a=_)", "f(x.y, a=2, b=1)", True),
        ("f(_)", "f(x, a=2)", False),
        ("f(..., a=_)", "f(x, y, b=1, a=2)", True),
        ("f(..., a=_)", "f(x, b=1)", False),
        ("f(..., y, ...)", "f(x, y)", True),
        ("_._(1)", "a.b.c(1)", True),
        ("f(1)", "f(True)", False),
        ("return _", "return", False),
        ("if a: ...", "if a:\n  b\n  c\nelse:\n  d", True),
    ],
)
def test_patterns(wanted, code, fits):
    assert pattern.fits(pattern.parse(wanted), pattern.parse(code)) == fits
