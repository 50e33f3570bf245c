"""`--reference`, on stand-ins for live servers, as a simulated one has no values."""

import json

import pytest

PLAIN = {"tp_size": 1, "version": "1.0.1", "model_path": "/srv/models/tiny"}
UNLIKELY = [-9.0, 0, None]


def answering(logprob=-1.0, shift=0, only_on=(0, 1, None)):
    """As a sound server does, but with that logprob, or a token that far from the right one."""

    def generate(request):
        answer, applies = type(request).generate(request), request.body["routed_dp_rank"] in only_on
        facts = answer["meta_info"]
        chosen = [
            [logprob, token + shift, None] if applies else [right, token, None]
            for right, token, _ in facts["output_token_logprobs"]
        ]
        facts |= {
            "output_token_logprobs": chosen,
            "output_top_logprobs": [[each, UNLIKELY] for each in chosen],
        }
        return answer

    return generate


@pytest.fixture
def compare(live_server, run, tmp_path):
    def compare(checked=None, *options, **reference):
        ours = live_server(generate=checked or answering())
        theirs = live_server(**{"server_info": lambda _: PLAIN, "generate": answering()} | reference)
        file = tmp_path / "report.json"
        status, out, err = run("--on", ours, "--reference", theirs, "--report", file, *options)
        return status, " ".join((out + err).split()), json.loads(file.read_text()) if file.exists() else None

    return compare


def test_a_server_that_is_wrong_alike_on_every_rank_passes_only_without_one(live_server, run, compare):
    status, out, _ = run("--on", live_server(generate=answering(shift=1)))
    assert status == 0 and "a wrong token that every rank agrees on goes unseen" in out
    status, out, report = compare(answering(shift=1))
    assert (status, [(each["kind"], each["ranks"]) for each in report["faults"]]) == (
        1,
        [("reference", [0, 1])],
    )
    assert "gave other outputs than the reference" in out and "differ from the reference's by" in out


@pytest.mark.parametrize(("logprob", "status"), [(-1.0, 0), (-1.5, 0), (-1.75, 1)])
def test_rounding_is_no_fault_and_more_is(compare, logprob, status):
    got, _, report = compare(answering(logprob))
    assert got == status
    measured = {
        "layout": "TP1 without DP attention",
        "logprob_difference": (-1 - logprob) / 2,  # The other token's is the same.
        "noise": 0,
        "tolerance": 0.25,
    }
    assert report["reference"].items() >= measured.items()
    assert f"--reference {report['reference']['url']}" in report["command"]


def test_only_the_rank_that_differs_is_named(compare):
    faults = compare(answering(shift=1, only_on=[1]))[2]["faults"]
    assert [each["ranks"] for each in faults if each["kind"] == "reference"] == [[1]]


@pytest.mark.parametrize(
    ("generate", "reason"),
    [
        (answering(float("nan")), "not a finite number"),
        (lambda request: request.reply(500), "500"),
        (lambda _: {"meta_info": {"completion_tokens": 4}}, "no prompt has logprobs from both"),
        (
            lambda request: answering(shift=-sum(request.body["input_ids"]))(request),
            "agreement proves nothing",
        ),
    ],
)
def test_a_broken_reference_blames_nobody_and_passes_nothing(compare, generate, reason):
    status, out, report = compare(generate=generate)
    assert (status, report["faults"], [each["kind"] for each in report["unknowns"]]) == (3, [], ["reference"])
    assert reason in out


def test_what_weakens_the_comparison_is_said(compare):
    status, out, _ = compare(server_info=lambda _: {"tp_size": 2, "attn_dp_size": 2, "model_path": "other"})
    assert status == 0 and "has DP attention too" in out and "The reference serves other," in out


def test_each_server_gets_its_own_key_alone(compare, monkeypatch):
    seen = []

    def locked(request):
        seen.append(request.headers["Authorization"])
        return PLAIN if seen[-1] == "Bearer theirs-0123" else request.reply(401)

    status, out, _ = compare(None, "--api-key", "ours-0123", server_info=locked)
    assert (status, seen) == (2, [None]) and "set SGLANG_GUARDS_REFERENCE_API_KEY" in out
    monkeypatch.setenv("SGLANG_GUARDS_REFERENCE_API_KEY", "theirs-0123")
    status, out, report = compare(None, "--api-key", "ours-0123", server_info=locked)
    assert status == 0 and "theirs-0123" not in f"{out} {report}"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--on URL --reference URL/v1/", "would agree with itself"),
        ("--on URL --reference host:30000", "--reference takes a URL"),
        ("--on gpu --reference URL", "--on gpu starts its own reference"),
        ("--reference URL", "--reference does not go with --on sim"),
        ("--on URL --reference URL --replay report.json", "--replay compares no values"),
    ],
)
def test_bad_input(live_server, run, words, message):
    status, _, err = run(*words.replace("URL", live_server()).split())
    assert status == 2 and message in err
