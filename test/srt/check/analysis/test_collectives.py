import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from sglang_guards.check.analysis.collectives import Comparison
from sglang_guards.check.analysis.timeline import Timeline
from sglang_guards.launch.server.layout import Layout
from sglang_guards.trace import events

END = object()
seeded = settings(derandomize=True, deadline=None, database=None)


def compare(folder, *calls_by_rank, finished=False):
    members = list(range(len(calls_by_rank)))
    for rank, calls in enumerate(calls_by_rank):
        lines = [["Rank", 1, {"tp": rank, "pp": 0, "dp": rank}]]
        for call in calls:
            if call is END:
                lines.append(["BatchEnd", 1, {}])
                continue
            operation, size, where, *layer = call
            facts = {"operation": operation, "elements": [size], "dtype": "bfloat16", "where": where}
            facts |= {"layer": next(iter(layer), None), "callers": hash((where, *layer))}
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


def test_a_graph_beside_an_eager_draft_is_told_by_its_signs(timeline):
    def call(size):
        return events.Collective("1", [0, 1], "all_reduce", [size], "bfloat16", "a.py:1", in_draft=True)

    made = timeline([events.Capture(1), call(8), events.CaptureEnd(), events.Replay(1)], [call(4)])
    assert [each.signs for each in Comparison(made, 2).disagreements()] == [
        ["graph-beside-eager", "in-draft"]
    ]


def test_a_call_in_a_tower_is_told_by_its_models_file(timeline):
    call = events.Collective("1", [0, 1], "all_reduce", [8], "bfloat16", "a.py:1", in_tower="model.py:7")
    (finding,) = Comparison(timeline([call], []), 2).disagreements(finished=True)
    assert finding.signs == ["in-tower:model.py"]


def test_sizes_must_agree(tmp_path):
    assert len(compare(tmp_path, [SUM], [("all_reduce", 9, "a.py:1")])) == 1


def test_a_rank_may_lag_until_the_end(tmp_path):
    assert compare(tmp_path, [SUM, SUM], [SUM]) == []
    (finding,) = compare(tmp_path, [SUM, SUM], [SUM], finished=True)
    assert "rank 1: no call" in finding.message


def test_a_rank_that_has_finished_its_batch_is_not_waited_for(tmp_path):
    (finding,) = compare(tmp_path, [SUM, GATHER], [SUM, END])
    assert "rank 1: no call in this batch" in finding.message


def test_equal_shapes_in_different_layers_do_not_meet(tmp_path):
    (finding,) = compare(tmp_path, [(*SUM, 3)], [(*SUM, 4)])
    assert "a.py:1 in layer 3; rank 1" in finding.message and finding.message.endswith("in layer 4")


# A batch's calls, each from a line of its own. Few shapes, so that wrong calls often fit by chance.
CALLS = st.lists(
    st.tuples(st.sampled_from(["all_reduce", "all_gather"]), st.integers(1, 2)), min_size=1, max_size=9
)
BATCHES = st.lists(CALLS, min_size=1, max_size=3).map(
    lambda batches: [
        step
        for number, calls in enumerate(batches)
        for step in (*((*call, f"m{number}.py:{line}", line // 3) for line, call in enumerate(calls)), END)
    ]
)


def findings(*calls_by_rank):
    with tempfile.TemporaryDirectory() as folder:
        return compare(Path(folder), *calls_by_rank)


@seeded
@given(BATCHES, st.data())
def test_ranks_on_their_own_lines_and_at_their_own_pace_agree(calls, data):
    idle = [call if call is END else (*call[:2], f"idle-{call[2]}", call[3]) for call in calls]
    assert findings(*(made[: data.draw(st.integers(0, len(calls)))] for made in (calls, idle, calls))) == []


@seeded
@given(BATCHES, st.integers(2, 4), st.data())
def test_a_skipped_call_is_found_and_placed(calls, ranks, data):
    skipped = data.draw(st.sampled_from([call for call in calls if call is not END]))
    culprit = data.draw(st.integers(0, ranks - 1))
    (finding,) = findings(
        *([c for c in calls if c is not skipped or rank != culprit] for rank in range(ranks))
    )
    assert f"at {skipped[2]} " in finding.message
    assert f"rank {culprit}: " in finding.message
