"""Each patch against each real SGLang release, on a simulated GPU."""

import os
from pathlib import Path

import pytest
from sglang_guards.patches import PATCHES
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.patch import PatchState
from sglang_guards.probing import runner, tasks
from sglang_guards.probing.runner import Task
from sglang_guards.status import command as status
from sglang_guards.status import verification


@pytest.fixture(scope="session")
def results(release, tmp_path_factory):
    """Importing SGLang is slow, so one process does all that the tests assert on."""
    assessments = assess(release.root, PATCHES)
    edited = [target for each in assessments if each.patch.group == "mhc" for target in each.targets]
    twice = {
        **{
            (each.patch.name, name): tasks.probe(each.patch, name)
            for each in assessments
            for name in each.targets
        },
        "launches": Task("observations:busy_launches", edited),
        "line": Task("observations:line_of_failure"),
    }
    plan = {
        **{("stock", name): task for name, task in twice.items()},
        ("stock", "copied inputs"): Task("observations:copied_inputs"),
        ("patched", "load"): Task("observations:load_plugin"),
        **{("patched", name): task for name, task in twice.items()},
        ("patched", "wrappers"): Task("observations:wrapper_failures"),
        ("patched", "idle launches"): Task("observations:idle_launches"),
        ("patched", "warmups"): Task("observations:warmups", [str(tmp_path_factory.mktemp("tls"))]),
        ("patched", "split head"): Task("observations:rows_under_a_split_head"),
        ("patched", "applied"): Task("sglang_guards.plugin:applied"),
    }
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        environment.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        (found,) = runner.run(release.root, [runner.Job([*plan.values()])])
    return dict(zip(plan, found, strict=True))


@pytest.fixture(scope="session")
def run(results):
    """What the observations returned."""
    seen = {"stock": {}, "patched": {}, "log": "".join(each.log for each in results.values())}
    for (when, name), result in results.items():
        if isinstance(name, str):
            assert result.outcome == "passes", result.traceback
            seen[when][name] = result.value
    return seen


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)
def test_probe_fails_exactly_where_the_patch_is_needed_and_passes_with_it(release, results, patch):
    (planned,) = assess(release.root, [patch])
    stock, patched = (
        [results[when, (patch.name, target)] for target in planned.targets] for when in ("stock", "patched")
    )
    found = [judged for judged in planned.edits if judged.target]
    assert bool(found) == (planned.state is not PatchState.NOT_APPLICABLE)
    for judged, before, after in zip(found, stock, patched, strict=True):
        assert before.outcome == ("fails" if judged.state is PatchState.APPLIED else "passes"), (
            before.traceback
        )
        assert after.outcome == "passes", after.traceback
    assert not found or verification.judge(stock, patched).state is planned.state


def test_the_plugin_carries_what_status_says(release, run):
    assert run["patched"]["applied"] == [
        each.name for each in status.survey(release.root) if each.state is PatchState.APPLIED
    ]


def test_all_five_models_skip_an_idle_ranks_pad_rows_without_their_patch(results):
    (failure,) = (
        each for (when, name), each in results.items() if (when, name[0]) == ("stock", "moe-padded-idle")
    )
    assert failure.error.endswith("skipped by bailing_moe deepseek_v2 llada2 mimo_v2 qwen3_moe")


def test_a_vocabulary_parallel_head_gets_no_whole_pad_request(release, run):
    has_one = "lm_head_vp_size" in (release.root / "sglang/srt/layers/dp_attention.py").read_text("utf-8")
    assert run["patched"]["split head"] == (4 if has_one else 6)


def test_the_simulation_copies_real_lengths_beside_made_up_tokens(run):
    assert run["stock"]["copied inputs"] == [["REAL", [10, 11]], ["MADE_UP", [0, 0]]]


def test_every_wrapper_takes_zero_tokens(run):
    assert len(run["patched"]["wrappers"]) >= 10
    assert {target: error for target, error in run["patched"]["wrappers"].items() if error} == {}
    assert {target: seen for target, seen in run["patched"]["idle launches"].items() if seen} == {}


def test_wrappers_with_tokens_launch_what_they_did(run):
    assert all(all(by_count) for by_count in run["stock"]["launches"].values())
    assert run["patched"]["launches"] == run["stock"]["launches"]


def test_tracebacks_keep_sglangs_file_and_line(run):
    path, line, name = run["patched"]["line"]
    assert [path, line, name] == run["stock"]["line"]
    assert name == "mhc_pre"
    assert "assert residual.dtype" in Path(path).read_text(encoding="utf-8").split("\n")[line - 1]


def test_a_skipped_kernel_is_noted_once(run):
    assert run["log"].count("skipped TileLang kernel hc_split_sinkhorn_kernel") == 1


@pytest.mark.parametrize(
    ("case", "route"),
    [
        ("no tokenizer", "/generate"),
        ("embedding", "/encode"),
        ("prefill server", "/generate"),
        ("decode server", "/generate"),
        ("tokenizer workers", "/generate"),
        ("TLS", "/generate"),
    ],
)
def test_idle_warmup_comes_first_on_every_kind_of_server(run, case, route):
    if case == "TLS" and case not in run["patched"]["warmups"]:
        pytest.skip("making a certificate needs openssl")
    ready, requests = run["patched"]["warmups"][case]
    assert ready and len(requests) > 2
    for rank, (sent_to, body, _, server_was_up) in enumerate(requests[:2]):
        assert (sent_to, body["routed_dp_rank"], server_was_up) == (route, rank, False)
        assert "text" not in body and len(body["input_ids"]) % 2 == 1
        assert ("bootstrap_room" in body) == case.endswith("server")


def streamed(run, case):
    ready, requests = run["patched"]["warmups"][case]
    assert ready
    return [body for _, body, *_ in requests if body.get("stream")]


def test_each_of_an_odd_number_of_ranks_idles_while_most_decode(run):
    ranks = [body["routed_dp_rank"] for body in streamed(run, "DP3")]
    idle = {rank for turn in zip(ranks[::2], ranks[1::2], strict=True) for rank in {0, 1, 2} - set(turn)}
    assert idle == {0, 1, 2}


def test_ranks_decode_together_only_above_dp2_on_a_server_that_decodes(run):
    for case in ("no tokenizer", "DP4 prefill server", "DP4 embedding"):
        assert streamed(run, case) == []
    rooms = [body["bootstrap_room"] for body in streamed(run, "DP4 decode server")]
    assert len(set(rooms)) == len(rooms) >= 4


def test_a_padded_step_that_cannot_be_confirmed_is_tried_again_and_stops_no_start(run):
    lengths = [body["sampling_params"]["max_new_tokens"] for body in streamed(run, "DP4 that streams rarely")]
    assert lengths == [8, 8, 16, 16, 64, 64]
    assert "could not confirm a padded idle step" in run["log"]


def test_no_idle_warmup_without_dp_attention(run):
    ready, requests = run["patched"]["warmups"]["no DP attention"]
    assert ready and len(requests) == 1


@pytest.mark.parametrize("answer", ["HTTP 400", "HTTP 500"])
def test_a_server_that_refuses_the_idle_warmup_still_starts(run, answer):
    ready, _ = run["patched"]["warmups"][answer]
    assert ready
    assert f"no idle warmup: {answer}" in run["log"]
