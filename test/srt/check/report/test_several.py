"""Several servers in one result."""

import json

import pytest
from sglang_guards.check.report import earlier, junit, markdown, record
from sglang_guards.check.report.record import Finding, Report


def report(outcome):
    finding = [Finding(outcome, [], "startup", "", "why")]
    found = {"faults": finding} if outcome == "exception" else {"unknowns": finding * (outcome != "pass")}
    return Report("sim", role="both", source=f"{outcome}.sh", **found)


@pytest.mark.parametrize(
    ("outcomes", "status", "verdict"),
    [
        ("pass pass", 0, "pass"),
        ("pass gap", 3, "unknown"),
        ("gap refused pass", 2, "unknown"),
        ("pass gap refused exception", 1, "fault"),
    ],
)
def test_the_worst_stands_for_all(outcomes, status, verdict, tmp_path):
    reports = [*map(report, outcomes.split())]
    stored = json.loads(record.to_json(*reports))
    assert (record.worst(reports).exit_status, stored["format"], stored["verdict"]) == (status, 1, verdict)
    assert [each["source"] for each in stored["servers"]] == [f"{each}.sh" for each in outcomes.split()]
    for form in (record.to_json, junit.to_xml, markdown.to_markdown):
        (file := tmp_path / "result").write_text(form(*reports))
        assert earlier.is_result(file) and all(each.source in file.read_text() for each in reports)


def test_a_refusal_of_every_server_names_each_and_leaves_no_file(run, tmp_path):
    (file := tmp_path / "serve.sh").write_text("sglang serve --tp 3 &\nsglang serve --tp 0")
    status, out, _ = run("--sglang", "1.0.1", "--from", file, "--report", tmp_path / "r.json")
    assert status == 2 and not (tmp_path / "r.json").exists()
    assert "do not split over 3 ranks" in out and "not '0'" in out
