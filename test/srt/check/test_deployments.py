"""Whole checks of deployments, each with real servers."""

import json
import tarfile
from xml.etree import ElementTree

import pytest

QWEN = "--sglang 1.0.1 --preset qwen3-30b-a3b"


@pytest.fixture
def script(tmp_path):
    def save(text):
        (file := tmp_path / "serve.sh").write_text(text)
        return file

    return save


def test_sglangs_parser_judges_the_values_that_the_check_replaces(check, script):
    wrong = (
        "--reasoning-parser qwen3-thinkin --load-format fastsafetensor --watchdog-timeout 30m --port 3000O"
    )
    outcome = check(QWEN, "--exact --from", script(f"sglang serve --tp 2 {wrong} --port 1"))
    assert (outcome.status, outcome.report) == (2, None), str(outcome)
    assert all(f"'{value}'" in outcome.err.splitlines()[-1] for value in wrong.split()[1::2])


@pytest.mark.long
def test_the_parser_judges_a_config_file_on_every_release(check, release, tmp_path):
    (file := tmp_path / "serve.yaml").write_text("port:\nenable-metrics: false\n")
    outcome = check(f"--sglang {release.version} --preset qwen3-30b-a3b -- --config {file} --port 1")
    assert outcome.status == 2 and "--port: invalid int value: 'None'" in outcome.err, str(outcome)


@pytest.mark.long
def test_a_bare_assertion_is_shown_with_its_source(check):
    outcome = check(QWEN, "-- --tp 2 --enable-eplb")
    assert outcome.status == 2 and "AssertionError at `assert " in outcome.err, str(outcome)


@pytest.mark.long
def test_flags_in_a_variable_are_checked(check, script):
    text = 'EXTRA="--port=30000 --moe-a2a-backend=deepep --enable-two-batch-overlap"\n'
    outcome = check(
        QWEN, "--stock --no-shrink --from", script(f"{text}sglang serve --tp 2 --attn-dp-size 2 $EXTRA")
    )
    assert outcome.fault["kind"] == "exception" and "--enable-two-batch-overlap" in outcome.report["command"]


@pytest.mark.long
@pytest.mark.parametrize("queued", [1, 4])
def test_a_short_queue_refuses_none_of_our_requests(check, queued):
    assert (
        check(QWEN, f"-- --tp 2 --attn-dp-size 2 --max-queued-requests {queued}").passed["requests"]["burst"]
        == 16
    )


@pytest.mark.long
def test_each_server_gets_a_verdict_and_no_file_holds_a_secret(check, script, small_llama, tmp_path):
    text = """
        export DB_PASS=not-for-reports-1 OTEL_EXPORTER_OTLP_HEADERS='Authorization=Bearer not-for-reports-2'
        sglang serve --port 3000O &
        sglang serve --otlp-traces-endpoint 'http://host/?token=not-for-reports-3' --api-key not-for-reports-4
    """
    files = f"--junit {tmp_path}/j.xml --markdown {tmp_path}/m.md --logs {tmp_path}/logs --verbose"
    outcome = check("--sglang 1.0.1", files, "--from", script(text), "-- --model-path", small_llama)
    assert outcome.status == 2, str(outcome)
    assert [each["verdict"] for each in outcome.report["servers"]] == ["unknown", "pass"]
    assert outcome.report["unknowns"][0]["kind"] == "refused" and "REFUSED" in outcome.out
    assert [suite.get("errors") for suite in ElementTree.parse(tmp_path / "j.xml").getroot()] == ["1", "0"]
    with tarfile.open(tmp_path / "logs/server-2/trace.tar.gz") as archive:
        trace = b"".join(archive.extractfile(member).read() for member in archive)
    kept = [file.read_text() for name in ("j.xml", "m.md", "logs/*/*.log") for file in tmp_path.glob(name)]
    assert len(kept) == 4 and "not-for-reports" not in str([outcome, json.dumps(outcome.report), trace, kept])
