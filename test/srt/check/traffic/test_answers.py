"""`check --on URL` against servers that answer badly, slowly or indiscreetly."""

import json
import time

import pytest

KEY = "sk-0123456789abcdef"


@pytest.fixture
def verdict(live_server, run, tmp_path):
    """Returns the exit status, the report if there is one, and all that was printed or written."""

    def check(*options, **routes):
        files = [word for form in ("report", "junit", "markdown") for word in (f"--{form}", tmp_path / form)]
        status, out, err = run("--on", live_server(**routes), *files, *options)
        written = {file.name: file.read_text() for file in tmp_path.iterdir()}
        assert "Traceback" not in err
        return status, json.loads(written.get("report", "{}")), "\n".join([out, err, *written.values()])

    return check


def changed(**facts):
    return lambda request: {"meta_info": request.generate()["meta_info"] | facts}


def endless(start, piece, pause):
    def answer(request):
        request.wfile.write(start)
        while True:
            request.wfile.write(piece)
            time.sleep(pause)

    return answer


def test_a_sound_server_passes(verdict):
    status, report, said = verdict()
    assert (status, report["notes"][1:]) == (0, [])
    assert " ".join(report["finished"]) == "noise lone-odd lone-even uneven edges scored mixed burst random"
    assert {state["status"] for state in report["coverage"]} == {"not-shown"}
    assert "a live server has no trace" in " ".join(said.split())
    assert said.startswith("PASS on a live server")


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"dp_size": "2"}, "got `str` - at `$.dp_size`"),
        ({"tp_size": True}, "$.tp_size"),
        ({"tp_size": 10**9}, "$.tp_size"),
        ({"tp_size": 1024, "dp_size": 1024}, "more than 1024 ranks"),
        ({"attn_dp_size": 4}, "no possible layout"),
        ({"internal_states": [None]}, "$.internal_states[0]"),
        ({"internal_states": [{"sglang_guards": {"patches": [1]}}]}, "sglang_guards.patches[0]"),
        ({"cuda_graph_config": {"decode": "full"}}, "$.cuda_graph_config"),
        ({"chunked_prefill_size": "big"}, "$.chunked_prefill_size"),
    ],
)
def test_server_info_of_the_wrong_type(verdict, facts, cause):
    status, report, said = verdict(server_info=lambda request: request.server_info() | facts)
    (line,) = said.strip().splitlines()
    assert (status, report) == (2, {}) and cause in line


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda request: {"meta_info": None}, "$.meta_info"),
        (lambda request: [], "got `array`"),
        (lambda request: request.reply(200, "[" * 100_000), "not JSON"),
        (changed(dp_rank=[0]), "$.meta_info.dp_rank"),
        (changed(output_token_logprobs=[["-1", 5, None]]), "output_token_logprobs[0][0]"),
        (changed(output_top_logprobs=[[[]]]), "output_top_logprobs[0][0]"),
    ],
)
def test_a_generation_of_the_wrong_type(verdict, answer, cause):
    status, report, _ = verdict(generate=answer)
    (unknown,) = report["unknowns"]
    assert (status, unknown["scenario"]) == (3, "noise") and cause in unknown["message"]


def test_a_nan_is_a_fault_and_no_bad_answer(verdict):
    status, report, _ = verdict(generate=changed(output_token_logprobs=[[float("nan"), 5, None]] * 4))
    assert (status, report["faults"][0]["kind"]) == (1, "nan")


def test_a_rank_without_logprobs_does_not_pass(verdict):
    def answer(request):
        silent = request.body["routed_dp_rank"] == 1
        return changed(output_token_logprobs=None)(request) if silent else request.generate()

    status, report, _ = verdict(generate=answer)
    assert (status, [(each["kind"], each["ranks"]) for each in report["unknowns"]]) == (3, [("values", [1])])


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([{"error": {"message": "out of memory"}}], "out of memory"),
        ([{"meta_info": {}}, {"error": {"message": "out of memory"}}], "out of memory"),
        ([{"meta_info": {"finish_reason": {"type": "abort", "message": "queue is full"}}}], "queue is full"),
        ([{"meta_info": None}], "neither `meta_info` nor `error`"),
        ([], "without a token"),
    ],
)
def test_a_stream_with_an_error_does_not_pass(verdict, events, cause):
    def stream(request):
        request.reply(200)
        for event in events:
            request.event(event)

    status, report, _ = verdict(stream=stream)
    (unknown,) = report["unknowns"]
    assert (status, unknown["scenario"]) == (3, "mixed") and cause in unknown["message"]


def test_without_the_admin_key_the_stream_is_closed(verdict):
    status, report, _ = verdict(abort_request=lambda request: request.reply(401))
    assert status == 0 and "mixed" in report["finished"]


@pytest.mark.parametrize("route", ["server_info", "stream"])
@pytest.mark.parametrize(
    "start",
    [b"HTTP/1.0 200 OK\r\nX: ", b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 302 Found\r\nLocation: /\r\n\r\n"],
)
def test_the_timeout_stops_a_trickle(verdict, route, start):
    status, report, _ = verdict("--timeout", 1, **{route: endless(start, b"x", 0.05)})
    assert status == 3 and "gave no answer in 1 s" in report["unknowns"][0]["message"]


def test_the_timeout_stops_a_stream_that_outlives_its_abort(verdict):
    status, report, _ = verdict("--timeout", 1, abort_request=lambda request: request.reply(200))
    assert (status, report["unknowns"][0]["kind"]) == (3, "timeout")


def test_a_flood_is_cut_off(verdict):
    status, _, said = verdict(server_info=endless(b"HTTP/1.0 200 OK\r\n\r\n", bytes(1 << 20), 0))
    assert status == 3 and "more than 64 MB" in said


@pytest.mark.parametrize("route", ["server_info", "generate"])
@pytest.mark.parametrize("filler", [0, 270])
def test_a_servers_words_carry_no_key_and_no_escape_code(verdict, route, filler):
    def answer(request):
        request.reply(400, f"{'.' * filler}\x1b[2J\x1b]0;x\x07[red]no {request.headers['Authorization']}")

    _, _, said = verdict("--api-key", KEY, **{route: answer})
    assert "[red]no Bearer ***" in " ".join(said.split())
    assert KEY[:6] not in said and "\x1b" not in said


def test_nor_do_its_names(verdict, monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_API_KEY", KEY)
    name = f"\x1b[2J\udc80{KEY}"
    facts = {"version": name, "model_path": name, "internal_states": [{"sglang_guards": {"patches": [name]}}]}
    status, report, said = verdict(server_info=lambda request: request.server_info() | facts)
    assert (status, report["sglang"]) == (0, "\x1b[2J\udc80***")
    assert KEY not in said and "\x1b" not in said
