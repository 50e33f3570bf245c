"""Ranks compare their patches. Real SGLang process groups, over gloo."""

import json

import pytest
from sglang_guards.plugin.mismatch import describe

RELEASE = "0.5.23"
HEADLINE = "THE RANKS OF THIS SERVER CARRY DIFFERENT PATCHES"
FEWER = {"SGLANG_GUARDS_DISABLE": "idle-warmup"}
ALL_OFF = {"SGLANG_GUARDS_DISABLE": "all"}
NO_PLUGIN = {"SGLANG_PLUGINS": "another"}
STRICT = {"SGLANG_GUARDS_STRICT": "1"}
WORLDS = {
    "alike": [STRICT, {}],
    "fewer": [{}, {}, FEWER],
    "silent": [NO_PLUGIN, {}, ALL_OFF],
    "strict": [{}, STRICT | FEWER],
}


@pytest.fixture(scope="module")
def logs(root, drive):
    return drive(root, "worlds", json.dumps(WORLDS))[0]


def test_like_ranks_say_nothing(logs):
    assert all(log.endswith("joined\n") and "WARNING" not in log for log in logs["alike"]), logs["alike"]


def test_a_difference_is_told_once(logs):
    assert [log.count(HEADLINE) for log in logs["fewer"]] == [1, 0, 0]
    same, other = [line for line in logs["fewer"][0].splitlines() if "; with" in line]
    assert "ranks 0-1 on " in same and same.endswith("; with idle-warmup")
    assert "rank 2 on " in other and other.endswith("; without idle-warmup")
    assert all(log.endswith("joined\n") for log in logs["fewer"])


def test_peers_without_the_plugin_are_named_and_not_waited_for(logs):
    assert "ranks 0, 2: no patches" in logs["silent"][1]
    assert all(log.endswith("joined\n") for log in logs["silent"])


def test_one_strict_rank_stops_them_all(logs):
    for log in logs["strict"]:
        assert f"raised sglang-guards: {HEADLINE} (fatal, as SGLANG_GUARDS_STRICT is set)" in log
        assert "without idle-warmup" in log


def record(node, *patches, version="1"):
    return {"node": node, "patches": patches, "version": version}


def test_only_the_difference_is_listed():
    records = {0: record("a", "x", "y"), 1: record("b", "x", "z"), 2: record("c", "y", "x")}
    assert describe(records, [])[1:-1] == [
        "  ranks 0, 2 on a, c: version 1; with y; without z",
        "  rank 1 on b: version 1; with z; without y",
    ]


def test_another_version_of_the_same_patches_is_a_difference():
    assert describe({0: record("a", "x"), 1: record("b", "x", version="2")}, [])[1:-1] == [
        "  rank 0 on a: version 1",
        "  rank 1 on b: version 2",
    ]


def test_a_rank_that_needs_no_patch_is_like_one_without_the_plugin():
    assert describe({0: record("a")}, [1]) == []
