"""The pull-request description says what the given reports say, and no more."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from sglang_guards.check.report.record import Finding, Report, Reproducer
from sglang_guards.check.traffic.rounds import Prompt, Round
from sglang_guards.launch.step_override import StepOverride

ENGRAM = "dsv4-engram-idle"
FAULT = Finding("exception", [2, 3], "warmup", "srt/layers/engram.py:7", "AssertionError:\nno mode")
STACK = [f"{FAULT.where} in forward", "srt/a.py:9 in run"]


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
    fault = dataclasses.replace(FAULT, patch=ENGRAM, stack=STACK, source="assert mode", scenario="lone-odd")
    request = {"tokens": [5] * 9, "dp_rank": 0, "new_tokens": 2}
    serve = "sglang serve --model-path /home/me/V4.1 --tp 2"
    before = {"patches": [], "faults": [fault], "model": "/home/me/V4.1"}
    before["command"] = f"sglang-guards check --stock -- {serve}"
    before["reproducer"] = {"smallest": True, "rounds": [{"prompts": [request]}]}
    reports = (
        report("before.json", **before),
        report(
            "after.json", patches=[ENGRAM, "mhc-stats"], model="/home/me/V4.1", command=f"check -- {serve}"
        ),
        report("eager.json", patches=[ENGRAM], model="/home/me/V4.1", command=f"check -- {serve} --ep 2"),
        report("other.json", patches=[ENGRAM], model="Qwen3"),
    )
    said = branch(checkout.path, "--split", f"--only={ENGRAM},mhc-stats", "--out", tmp_path / "out", *reports)
    text, unshown = (
        (tmp_path / "out" / name / "pull-request.md").read_text() for name in (ENGRAM, "mhc-stats")
    )
    assert re.findall("^### (.*)", text, re.MULTILINE) == ["Symptom", "To reproduce", "Cause"]
    assert "### Cause\n\nWhile a peer decodes, an idle rank is padded" in text
    traceback, command, request = fenced(text)
    assert traceback.splitlines()[1:] == [
        '  File "sglang/srt/a.py", line 9, in run',
        '  File "sglang/srt/layers/engram.py", line 7, in forward',
        "    assert mode",
        "AssertionError: no mode",
    ]
    assert command == "sglang serve --model-path V4.1 --tp 2\n"
    assert [(body["input_ids"], body["routed_dp_rank"]) for body in posted(request)] == [([5] * 9, 0)]
    assert "together with 1 more" in text and "eager.json shows no fault" in said
    assert "FAULT on simulated" in text and "PASS on simulated" in text
    assert "Qwen3" not in text and "/home/me" not in text and "other.json shows no fault" in said
    assert "FAULT" not in unshown and "PASS" not in unshown and "This is hardening" in unshown


def fenced(text):
    return [token.content for token in MarkdownIt().parse(text) if token.type == "fence"]


def posted(script):
    """The bodies that these lines give to curl, which here only prints them."""
    said = subprocess.check_output(["bash", "-c", 'curl() { echo "${@: -1}"; }\n' + script], text=True)
    return sorted(map(json.loads, said.splitlines()), key=lambda body: len(body["input_ids"]))


def test_requests_are_given_with_all_that_the_check_did_to_them(describe, report):
    short = Prompt((5,), None, 2, logprobs=False, scored=True, sampling={"regex": "it's $(date)"})
    requests = Round([short, Prompt((5,) * 300, 1, 3, logprobs=False, arrives=2)], StepOverride.EAGER)
    fault = dataclasses.replace(FAULT, patch=ENGRAM, scenario="no-graph", confirmed=True)
    command = "sglang-guards check --preset v4.1-flash -- SGLANG_GUARDS_DISABLE=dsv4 sglang serve --port 81"
    fields = {"faults": [fault], "command": command, "model": "the v4.1-flash preset"}
    _, text = describe(report(patches=["mhc-stats"], reproducer=Reproducer(True, [requests]), **fields))
    serve, curls = fenced(text)
    first, second = posted(curls)
    assert (
        serve == "sglang serve --port 81 --model-path MODEL\n" and curls.count("127.0.0.1:81/generate") == 2
    )
    assert first["sampling_params"]["regex"] == "it's $(date)" and first["logprob_start_len"] == 0
    assert (len(second["input_ids"]), second["sampling_params"]["max_new_tokens"]) == (300, 3)
    for told in (
        "ran without a CUDA graph",
        "Request 2 arrived at step 2",
        "This edit was left out, and 1 more",
    ):
        assert told in text
    assert f"**A second run passed**, with only the edit `{ENGRAM}`" in text


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_server_answers_the_request_as_it_is_written(describe, report, serve, small_llama):
    _, url = serve(sglang="0.5.21", serve_args=["--model-path", str(small_llama)])
    rounds = Reproducer(True, [Round([Prompt((5,) * 70, None, 3, scored=True)])])
    fault = dataclasses.replace(FAULT, patch=ENGRAM, scenario="scored")
    command = f"check -- sglang serve --port {url.rpartition(':')[2]}"
    _, text = describe(report(patches=[], faults=[fault], reproducer=rounds, command=command))
    said = subprocess.check_output(
        ["bash", "-c", fenced(text)[-1]], env=os.environ | {"no_proxy": "127.0.0.1"}
    )
    answer = json.loads(said)["meta_info"]
    assert (len(answer["input_token_logprobs"]), answer["completion_tokens"]) == (70, 3)


def test_a_fault_in_warmup_needs_no_request_and_a_real_gpu_comes_first(describe, report):
    fields = {"patches": [], "faults": [dataclasses.replace(FAULT, patch=ENGRAM)], "command": "check"}
    _, text = describe(report(**fields), report("real.json", on="gpu", **fields))
    assert "Without this change, on real NVIDIA H200" in text and "No request was sent" in text


@pytest.mark.parametrize(
    ("after", "is_shown"),
    [
        ({"patches": ["mhc-stats", ENGRAM]}, True),
        ({"patches": ["mhc-stats", "idle-warmup", ENGRAM]}, False),
        ({"patches": ["mhc-stats", ENGRAM], "warnings": [FAULT]}, False),
        ({"patches": ["mhc-stats", ENGRAM], "layout": "TP2/DP2"}, False),
    ],
)
def test_a_finding_that_names_no_patch_counts_if_that_patch_alone_removes_it(
    describe, report, after, is_shown
):
    _, text = describe(report(patches=["mhc-stats"], warnings=[FAULT]), report("after.json", **after))
    assert ("the server stays up, but the check warns: AssertionError" in text) == is_shown


@pytest.mark.parametrize(("other", "is_shown"), [("", True), (" --ep 2", False)])
def test_a_server_is_known_by_its_command_though_one_died_before_it_told_its_layout(
    describe, report, other, is_shown
):
    command = "check -- sglang serve --tp 4 --attn-dp-size 2 --moe-a2a-backend deepep"
    before = report(patches=[], warnings=[FAULT], command=command)
    after = report("after.json", patches=[ENGRAM], command=command + other, layout="TP4/EP4/DP2")
    assert ("Without this change" in describe(before, after)[1]) == is_shown


def test_an_error_that_only_the_simulation_raises_is_marked(describe, report):
    fault = dataclasses.replace(FAULT, patch=ENGRAM, message="OutOfRange: the kernel reads element 9")
    assert "That error is the simulation's" in describe(report(patches=[], faults=[fault]))[1]


def test_a_fault_that_stays_with_its_patch_is_not_told_as_one_without_it(describe, report):
    _, text = describe(report(patches=[ENGRAM], faults=[dataclasses.replace(FAULT, patch=ENGRAM)]))
    assert "Without this change" not in text and "FAULT on simulated" in text


@pytest.mark.long
def test_verify_tells_what_the_tests_did(checkout_of, branch, tmp_path):
    checkout = checkout_of("0.5.21", whole=True)
    # A second fault, which the patch does not mend, in a function that its test calls.
    with checkout.module("kernels/ops/layernorm/mhc.py").open("a") as file:
        file.write("\n\nmhc_post = None\n")
    checkout.commit()
    words = ("--split", "--verify", f"--only={ENGRAM},mhc-pre-post", "--out", tmp_path / "out")
    assert "did not fail before and pass after: mhc-pre-post\n" in branch(checkout.path, *words)
    text, unmended = (
        (tmp_path / "out" / name / "pull-request.md").read_text() for name in (ENGRAM, "mhc-pre-post")
    )
    assert "server fails with `engram serves ..., not` in `forward`" in text and "/tmp" not in text
    assert "were run on a CPU." in text and "were run on a simulated NVIDIA B200" in unmended
    assert re.search(r"\| fails: .* \| passes \|", text)
    assert re.search(r"test_mhc_post` \| fails: .* \| fails: `TypeError", unmended)


def test_a_fault_with_the_patches_is_not_hidden(describe, report):
    said, text = describe(report(patches=[ENGRAM], faults=[FAULT], on="gpu"))
    assert "**FAULT on real NVIDIA H200 GPUs**" in text and "PASS" not in text
    assert "did not pass" in said


def test_logprobs_are_quoted_and_the_models_folder_is_not(describe, report):
    _, text = describe(report(on="gpu", model="/home/me/V4.1", logprob_difference=0.0123, tolerance=0.5))
    assert "up to 0.0123 (tolerance 0.5)" in text and ", V4.1, TP4/DP2" in text and "/home/me" not in text


def test_a_run_with_other_patches_or_a_live_server_is_marked(describe, report):
    _, text = describe(report(patches=["idle-warmup"]), report("live.json", on="http://127.0.0.1:1234"))
    assert "This edit was left out, and 1 more" in text
    assert "PASS on a live server" in text and "does not say whether" in text and "127.0.0.1" not in text


def test_a_series_names_the_patches_in_which_a_run_differs(checkout, branch, report, tmp_path):
    run = report(patches=["idle-warmup", "mhc-stats"])
    branch(checkout.path, f"--only={ENGRAM},mhc-stats", "--out", tmp_path / "out", run)
    assert f"with `idle-warmup` and without `{ENGRAM}`" in (tmp_path / "out/pull-request.md").read_text()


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
    assert "".join(span.content for span in spans).count("<img src=x> [a](b) **bold** @team #12") == 10
    line = refused(checkout.path, "--out", tmp_path / "other", report(sglang=live))
    assert "<img src=x>" in line and (said + text + line).replace("\n", "").isprintable()
