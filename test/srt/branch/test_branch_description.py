"""The pull-request description says what the given reports say, and no more."""

import dataclasses
import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from sglang_guards.check.report.record import Finding, Report

ENGRAM = "dsv4-engram-idle"
FAULT = Finding("exception", [2, 3], "warmup", "srt/layers/engram.py:7", "AssertionError:\nno mode")


@pytest.fixture
def report(tmp_path):
    def write(name="report.json", **fields):
        given = {"on": "sim", "gpu": "NVIDIA H200", "sglang": "0.5.21", "layout": "TP4/DP2"} | fields
        (tmp_path / name).write_text(Report(**given).to_json())
        return f"--report={tmp_path / name}"

    return write


@pytest.fixture
def describe(checkout, branch, tmp_path):
    def run(*reports):
        said = branch(checkout.path, f"--only={ENGRAM},mhc-sinkhorn", "--out", tmp_path / "out", *reports)
        return said, (tmp_path / "out/pull-request.md").read_text()

    return run


def test_without_a_report_no_result_is_claimed(describe):
    _, text = describe()
    sections = ["Motivation", "Modifications", "Accuracy Tests", "Speed Tests and Profiling", "Checklist"]
    assert re.findall("^## (.*)", text, re.MULTILINE) == sections
    assert "issues/39760" in text and "`mhc-sinkhorn`: hc_split_sinkhorn has its own fix" in text
    assert "have not been run" in text and "PASS" not in text


def test_a_report_of_the_last_release_is_still_read(describe):
    _, text = describe(f"--report={Path(__file__).parents[1] / 'check/report/data/report-2ed1644.json'}")
    assert "FAULT on simulated" in text and "written residual does not match the supplied output" in text


def test_before_and_after(describe, report):
    said, text = describe(
        report("before.json", patches=[], faults=[FAULT], logs="/home/me/server.log"),
        report("after.json", patches=[ENGRAM], requests={"lone": 2, "burst": 16}),
    )
    before, after = text.split("**PASS on simulated NVIDIA H200 GPUs**")
    assert "**FAULT on simulated" in before and "applied no patches" in before
    assert "ranks 2, 3 in warmup at `srt/layers/engram.py:7`: AssertionError: no mode" in before
    assert "18 requests answered" in after and "The same edits" in after and "No kernel ran on a GPU" in after
    assert "/home/me" not in text and "did not pass" not in said


def test_split_gives_each_fix_the_reports_that_bear_on_it(checkout, branch, report, tmp_path):
    fault = dataclasses.replace(FAULT, patch=ENGRAM, stack=[FAULT.where, "srt/a.py:9"], source="assert mode")
    request = {"tokens": [5] * 9, "dp_rank": 0, "new_tokens": 2}
    before = {"patches": [], "faults": [fault], "model": "/home/me/V4.1"}
    before["command"] = "sglang-guards check --stock -- --model-path /home/me/V4.1 --tp 2"
    before["reproducer"] = {"smallest": True, "rounds": [{"prompts": [request]}]}
    reports = (
        report("before.json", **before),
        report("after.json", patches=[ENGRAM, "mhc-stats"], model="/home/me/V4.1"),
        report("other.json", patches=[ENGRAM], model="Qwen3"),
    )
    said = branch(checkout.path, "--split", f"--only={ENGRAM},mhc-stats", "--out", tmp_path / "out", *reports)
    text, unshown = (
        (tmp_path / "out" / name / "pull-request.md").read_text() for name in (ENGRAM, "mhc-stats")
    )
    assert "1. `srt/layers/engram.py:7`: `assert mode`\n2. `srt/a.py:9`" in text
    assert "--model-path V4.1 --tp 2`" in text and "length 9 to DP rank 0" in text
    assert "FAULT on simulated" in text and "PASS on simulated" in text
    assert "Qwen3" not in text and "/home/me" not in text and "other.json shows no fault" in said
    assert "FAULT" not in unshown and "PASS" not in unshown


def test_a_fault_with_the_patches_is_not_hidden(describe, report):
    said, text = describe(report(patches=[ENGRAM], faults=[FAULT], on="gpu"))
    assert "**FAULT on real NVIDIA H200 GPUs**" in text and "PASS" not in text
    assert "did not pass" in said


def test_logprobs_are_quoted_and_the_models_folder_is_not(describe, report):
    _, text = describe(report(on="gpu", model="/home/me/V4.1", logprob_difference=0.0123, tolerance=0.5))
    assert "up to 0.0123 (tolerance 0.5)" in text and ", V4.1, TP4/DP2" in text and "/home/me" not in text


def test_a_run_with_other_patches_or_a_live_server_is_marked(describe, report):
    _, text = describe(report(patches=["idle-warmup"]), report("live.json", on="http://127.0.0.1:1234"))
    assert f"with `idle-warmup` and without `{ENGRAM}`" in text
    assert "PASS on a live server" in text and "does not say whether" in text and "127.0.0.1" not in text


def test_a_clones_report_has_the_version_that_was_built_or_none(checkout, branch, refused, report, tmp_path):
    checkout.module("_version.py").unlink()
    checkout.commit()
    words = (checkout.path, "--only", ENGRAM, "--out")
    assert "is from SGLang 0.5.21" in refused(*words, tmp_path / "a", report())
    branch(*words, tmp_path / "a", "--name=a", report(sglang="(unversioned)"))
    checkout.module("_version.py").write_text("__version__ = '0.5.22.dev3'\n")
    branch(*words, tmp_path / "b", "--name=b", report(sglang="0.5.22.dev3"))
    assert "SGLang 0.5.22.dev3" in (tmp_path / "b/pull-request.md").read_text()


def test_reports_that_cannot_be_quoted(checkout, refused, report, tmp_path):
    words = (checkout.path, "--out", tmp_path / "out")
    assert "is from SGLang 1.0.1" in refused(*words, report(sglang="1.0.1"))
    assert "reached no server" in refused(*words, report(sglang=""))
    assert "cannot read" in refused(*words, "--report", tmp_path / "missing.json")
    option, file = report(faults=[FAULT]), tmp_path / "report.json"
    for text in (file.read_text().replace('"fault"', '"pass"'), "", "[]", "{}", '{"format": 1}'):
        file.write_text(text)
        assert "is not a report" in refused(*words, option)
    file.write_text('{"format": 2}')
    assert "format 2" in refused(*words, option)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("requests", {"lone": "2"}),
        ("notes", "text"),
        ("patches", [1]),
        ("gpu", None),
        ("logprob_difference", 1),
    ],
)
def test_a_field_of_the_wrong_kind_is_named(checkout, refused, report, tmp_path, field, value):
    line = refused(checkout.path, "--out", tmp_path / "out", report(), edited(tmp_path, **{field: value}))
    assert "is not a report" in line and field.partition("_")[0] in line


def edited(folder, encoding="utf-8", **fields):
    """Saves the report anew, with these fields."""
    file = folder / "report.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields), encoding)
    return f"--report={file}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_from_a_later_version_or_an_editor_is_quoted(describe, report, tmp_path, encoding):
    report(requests={"lone": 2})
    _, text = describe(edited(tmp_path, encoding, new_field={"a": [1]}))
    assert "**PASS on simulated NVIDIA H200 GPUs**: SGLang 0.5.21, TP4/DP2, 2 requests answered." in text


def test_a_reports_text_stays_text(describe, report, checkout, refused, tmp_path):
    live = "\x1b[31m`x` <img src=x> [a](b) **bold** @team #12 https://example.org/a\n\n# Title \x07 \ud800"
    finding = Finding("exception", [0], live, live, live)
    fields = {"gpu": live, "model": live, "layout": live, "notes": [live], "patches": [live]}
    said, text = describe(report(**fields, faults=[finding], warnings=[finding]))
    quoted = text[text.index("**FAULT") : text.index("## Speed")]
    blocks = MarkdownIt().parse(quoted)
    assert {token.tag for token in blocks} == {"", "p", "ul", "li"}
    spans = [span for token in blocks for span in token.children or ()]
    assert [span.type for span in spans if span.type not in ("text", "code_inline")] == [
        "strong_open",
        "strong_close",
    ]
    assert not re.search(r"@|#\d|://", "".join(span.content for span in spans if span.type == "text"))
    assert "".join(span.content for span in spans).count("<img src=x> [a](b) **bold** @team #12") == 11
    line = refused(checkout.path, "--out", tmp_path / "other", report(sglang=live))
    assert "<img src=x>" in line and (said + text + line).replace("\n", "").isprintable()
