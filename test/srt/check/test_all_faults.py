"""The order of the servers in a search for all faults. `serve/test_all_faults.py` has real ones."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from sglang_guards.check import all_faults, follow_up
from sglang_guards.check.progress import Progress
from sglang_guards.check.report import markdown, record, same_fault, sections, several
from sglang_guards.check.report.record import Finding, Memory, Report
from sglang_guards.common import terminal, versions
from sglang_guards.common.errors import BadInput, CouldNotTell
from sglang_guards.launch.options import Options


def fault(scenario, name, patch=None, line=1):
    where = f"{name}.py:{line}"
    message = f"ValueError: {name} got {line} rows"
    return Finding(
        "exception", [0], scenario, where, message, patch=patch, stack=[f"{where} in run"], source="f()"
    )


PATCHED, PLAIN, AT_START = fault("warmup", "a", "mhc-combine"), fault("scored", "b"), fault("startup", "c")


def search(*faults, known=(), mends=True):
    """On a server that has these faults, in this order. Gives the report and each start's options."""
    starts, report = [], Report("sim")

    def run(options, report, rounds):
        starts.append(options)
        report.patches, report.logs = sorted(options.only_patches or ()), f"log {len(starts)}"
        for each in (each for each in faults if each.scenario not in options.left_out):
            if not (is_on := each.patch in report.patches) or not mends:
                report.faults.append(replace(each, patch=None if is_on else each.patch))
                return []
        report.finished = ["random"]
        return []

    options = Options(stock=True, all_faults=True)
    all_faults.search(options, report, {*map(same_fault.signature, known)}, None, run, Progress())
    return report, starts


def text(blocks):
    return " ".join(terminal.plain(blocks).split())


def test_it_switches_on_a_patch_or_leaves_out_a_scenario():
    report, starts = search(PATCHED, PLAIN)
    assert [(each.only_patches, each.left_out) for each in starts] == [
        (None, set()),
        ({"mhc-combine"}, set()),
        ({"mhc-combine"}, {"scored"}),
    ]
    assert (report.faults, report.unknowns, report.patches, report.logs) == (
        [PATCHED, PLAIN],
        [],
        [],
        "log 1",
    )
    assert "switched on mhc-combine" in report.notes[0] and report.notes[1].endswith("scenarios: scored.")


def test_one_line_may_need_two_patches():
    second = replace(PATCHED, scenario="burst", patch="mhc-stats")
    assert search(PATCHED, second)[0].faults == [PATCHED, second]


def test_a_patch_that_does_not_help_is_not_named():
    report, starts = search(replace(PATCHED, scenario="burst"), mends=False)
    assert ([(each.patch, each.confirmed) for each in report.faults], len(starts)) == ([(None, False)], 3)


def test_only_a_new_fault_fails():
    report, _ = search(PATCHED, PLAIN, known=[PATCHED, fault("burst", "b", line=77)])
    assert (report.exit_status, report.known) == (0, [PATCHED, PLAIN])
    assert "no new fault found, beside 2 known" in text(sections.page(report, verbose=False))
    report, _ = search(PATCHED, PLAIN, known=[PATCHED])
    assert (report.exit_status, report.faults, report.logs) == (1, [PLAIN], "log 2")


def test_a_known_fault_that_nothing_gets_past_is_no_pass():
    report, _ = search(AT_START, PLAIN, known=[AT_START])
    assert (report.exit_status, [each.kind for each in report.unknowns]) == (3, ["hidden"])


@pytest.mark.parametrize(
    "change", [{"source": "g()"}, {"stack": ["b.py:1 in other"]}, {"message": "KeyError: 1"}, {"kind": "sum"}]
)
def test_another_fault_in_the_same_file_is_new(change):
    assert same_fault.signature(replace(PLAIN, **change)) != same_fault.signature(PLAIN)


def test_what_a_report_knew_stays_known(tmp_path):
    reports = Report("sim", faults=[replace(PATCHED, steps={0: ["idle"]})]), Report("sim", known=[PLAIN])
    (file := tmp_path / "report.json").write_text(record.to_json(*reports), "utf-8-sig")
    assert same_fault.read(file) == {*map(same_fault.signature, (PATCHED, PLAIN))}
    file.write_text("[]")
    with pytest.raises(BadInput, match="is not a report"):
        same_fault.read(file)


def test_the_earlier_report_is_not_overwritten(run, tmp_path):
    (file := tmp_path / "report.json").write_text(before := Report("sim", faults=[PLAIN]).to_json())
    status, _, err = run("--known", file, "--report", file)
    assert (status, file.read_text()) == (2, before) and "among the inputs" in err


@pytest.mark.parametrize(
    ("sglang", "then", "advice"),
    [
        ("0.5.21", [], "SGLang 1.0.1 mends it"),
        ("0.5.21", [fault("scored", "b", line=9)], "No patch or release is known"),
        ("0.5.21", [AT_START], "If SGLang 1.0.1 has it too"),
        ("0.5.21", CouldNotTell("no network"), "could not be tried: no network"),
        ("./fork", None, "If SGLang 1.0.1 has it too"),
        ("1.0.1", None, "No patch or release is known"),
    ],
)
def test_the_newest_release_is_tried_before_anyone_is_sent_upstream(sglang, then, advice):
    def run(options, again, rounds):
        assert options.sglang == "1.0.1" and then is not None
        if isinstance(then, Exception):
            raise then
        again.faults += then
        return []

    report = Report("sim", sglang=sglang.replace("./fork", "0.5.21"), faults=[replace(PLAIN)])
    follow_up.after_a_fault(Options(sglang), report, [], run, Progress())
    assert advice in text(sections.page(report, verbose=False))


def test_releases_side_by_side():
    old = Report("sim", compared="0.5.21", command="c", faults=[PATCHED, PLAIN], needs=["mhc-combine"])
    old.may_need_more, old.memory = True, Memory(0, 80, 50, 1, 20, 9000, 2, 5)
    new = Report("sim", compared="1.0.1", faults=[fault("scored", "b", line=9)], needs=[])
    new.corrections, new.memory = ["--a is | now --b"], Memory(0, 80, 90, 1)
    assert terminal.plain(several.summary([old, new])).splitlines() == [
        "FAULT is the worst verdict on SGLang 0.5.21 and 1.0.1",
        "            0.5.21                              1.0.1",
        "  Verdict   FAULT                               FAULT",
        "  Flags     none to change                      --a is | now --b",
        "  Fault     ValueError: a got 1 rows            not seen",
        "            a.py:1",
        "  Fault     ValueError: b got 1 rows            ValueError: b got 9 rows",
        "            b.py:1                              b.py:9",
        "  Weights   50.0 GiB                            90.0 GiB",
        "  KV cache  20.0 GiB, for 9,000 tokens          -",
        "  Graphs    2.0 GiB                             -",
        "  Other     3.0 GiB: CUDA, NCCL and workspaces  -",
        "  Free      5.0 GiB                             -",
        "  Needs     mhc-combine                         no patch",
        "            and perhaps more",
    ]
    page = MarkdownIt().enable("table").render(markdown.to_markdown(old, new))
    assert "<td>none to change</td>\n<td>--a is | now --b</td>" in page


def test_five_releases_fit_100_columns():
    reports = [
        Report(
            "sim", compared=name, faults=[replace(PLAIN, message="x" * 500)], fit_unjudged="it is a preset"
        )
        for name in versions.RELEASES
    ]
    lines = terminal.plain(several.summary(reports)).splitlines()
    assert max(map(len, lines)) <= 100 and lines[1].split() == [*versions.RELEASES]
    assert {"Verdict", "Fault", "Memory", "Needs"} <= {line.split()[0] for line in lines}


def test_a_mistyped_second_release_is_refused_at_once(run):
    status, out, err = run("--sglang", "1.0.1", "--sglang", "nightly")
    assert (status, out) == (2, "") and "neither a release number nor a directory" in err
