import json

from sglang_guards.check.collectives import Comparison
from sglang_guards.check.layout import Layout
from sglang_guards.check.timeline import Timeline


def compare(folder, *calls_by_rank, finished=False):
    members = list(range(len(calls_by_rank)))
    for rank, calls in enumerate(calls_by_rank):
        lines = [["Rank", 1, {"tp": rank, "pp": 0, "dp": rank}]]
        for operation, size, where in calls:
            facts = {"operation": operation, "elements": [size], "dtype": "bfloat16", "where": where}
            lines.append(["Collective", 1, {"group": "1", "members": members, **facts}])
        # The last line is still being written.
        (folder / f"{rank + 1}.jsonl").write_text(
            "".join(json.dumps(line) + "\n" for line in lines) + '["Coll'
        )
    timeline = Timeline(folder, Layout(tp=len(members), attention_dp=len(members)))
    timeline.refresh()
    return Comparison(timeline, len(members)).disagreements(finished)


SUM, GATHER = ("all_reduce", 8, "a.py:1"), ("all_gather", 8, "b.py:2")


def test_the_first_difference_is_reported_with_both_lines(tmp_path):
    (finding,) = compare(tmp_path, [SUM, SUM, GATHER], [SUM, GATHER], [SUM, GATHER])
    assert "rank 0: all_reduce of [8] bfloat16 at a.py:1" in finding.message
    assert "ranks 1, 2: all_gather of [8] bfloat16 at b.py:2" in finding.message


def test_sizes_must_agree(tmp_path):
    assert len(compare(tmp_path, [SUM], [("all_reduce", 9, "a.py:1")])) == 1


def test_a_rank_may_lag_until_the_end(tmp_path):
    assert compare(tmp_path, [SUM, SUM], [SUM]) == []
    (finding,) = compare(tmp_path, [SUM, SUM], [SUM], finished=True)
    assert "rank 1: no call" in finding.message
