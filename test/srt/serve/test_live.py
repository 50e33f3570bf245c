"""`check --on URL`, against simulated servers that were started apart from it."""

import http.server
import socket
import threading

import pytest

DP2 = ["--tp", "2", "--attn-dp-size", "2"]


@pytest.mark.long
def test_a_running_server_with_a_key(serve, check):
    server, url = serve(sglang="0.5.20", preset="qwen3-30b-a3b", serve_args=[*DP2, "--api-key", "secret"])
    refused = check("--on", url)
    assert refused.status == 2 and "wants its API key" in refused.err

    before = len(server.log.read_text())
    outcome = check("--on", f"{url}/v1/", SGLANG_GUARDS_API_KEY=server._plan.args.get("--api-key"))
    report = outcome.report
    fixed = {"lone-odd": 2, "lone-even": 2, "uneven": 7, "edges": 2, "scored": 1, "mixed": 1, "chunked": 1}
    assert report["requests"].items() >= (fixed | {"burst": 16}).items(), outcome
    assert report["finished"] == ["noise", *fixed, "burst", "random"]
    assert (report["on"], report["layout"], report["faults"]) == ("url", "TP2/DP2", [])
    assert "mhc-sinkhorn" in report["patches"] and "The server carries mhc-sinkhorn" in outcome.out
    # Simulated values are all alike, and that must not pass for agreement.
    assert (outcome.status, [unknown["kind"] for unknown in report["unknowns"]]) == (3, ["values"])
    calls = {line.split('"')[1] for line in server.log.read_text()[before:].splitlines() if " HTTP/" in line}
    paths = ("GET /server_info", "GET /model_info", "POST /generate", "POST /abort_request")
    assert calls == {f"{path} HTTP/1.1" for path in paths}


@pytest.mark.long
def test_a_running_server_whose_admin_key_we_lack(serve, check):
    server, url = serve(
        sglang="1.0.1", preset="qwen3-30b-a3b", serve_args=[*DP2, "--admin-api-key", "secret"]
    )
    report = check("--on", url).report
    assert '"POST /abort_request HTTP/1.1" 401' in server.log.read_text()
    assert report["finished"] == [*report["requests"]] and report["requests"]["burst"] == 16
    assert [unknown["kind"] for unknown in report["unknowns"]] == ["values"]


@pytest.mark.long
def test_an_unguarded_server_goes_down(serve, check):
    eager = [*DP2, "--skip-server-warmup", "--disable-cuda-graph"]
    _, url = serve(sglang="0.5.21", preset="nemotron-3-nano", stock=True, serve_args=eager)
    outcome = check("--on", url)
    # A live server takes requests as they come, so a rank may already idle while the noise is measured.
    assert outcome.fault["kind"] == "exit" and outcome.fault["scenario"] in ("noise", "lone-odd")
    assert outcome.report["patches"] == []


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "gave no answer in 0.5 s")])
def test_a_server_that_does_not_answer(check, listens, cause):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        outcome = check(f"--timeout 0.5 --on http://me:hunter2@127.0.0.1:{ours.getsockname()[1]}")
    assert "hunter2" not in f"{outcome} {outcome.report}"
    assert (outcome.status, outcome.report["verdict"]) == (3, "unknown")
    assert cause in outcome.err and len(outcome.err.splitlines()) == 1


def test_another_kind_of_server(check):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        outcome = check(f"--on http://127.0.0.1:{other.server_port}")
    assert outcome.status == 2 and "is no SGLang server" in outcome.err
