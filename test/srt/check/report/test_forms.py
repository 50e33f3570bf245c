"""A report as an operator reads it, as Markdown, and as JSON."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from sglang_guards.check.report import markdown, sections, stored
from sglang_guards.check.report.record import Memory, RankState, Report, Reproducer, to_json
from sglang_guards.check.traffic.rounds import Prompt, Round
from sglang_guards.common import terminal
from sglang_guards.launch import planner
from sglang_guards.launch.options import Options
from sglang_guards.launch.step_override import StepOverride

OLD_FILE = Path(__file__).with_name("data") / "report-2ed1644.json"
OLD = json.loads(OLD_FILE.read_text())
MARKUP = "[bold]x[/] :smile: <img src=x> [a](http://b.test) @someone \x1b[2J\u202e 模型"


@pytest.fixture
def report():
    """The last release's fault, with what a report has gained since."""
    (report,) = stored.read(OLD_FILE)
    fault = replace(report.faults[0], source="raise RuntimeError(", steps={1: ["padded-idle"]})
    command = "sglang-guards check --stock -- sglang serve --model-path /my/model"
    return replace(report, faults=[fault], finished=[*report.requests][:-1], command=command)


def text(report, verbose=False):
    return terminal.plain(sections.page(report, verbose))


def test_a_fault_comes_first_with_its_ranks_its_step_its_line_and_its_patch(report):
    assert text(report).splitlines()[:9] == [
        "FAULT on simulated NVIDIA H200 GPUs: rank 1 raised an exception",
        "  SGLang 0.5.21 with no patches, the nemotron-3-nano preset, TP2/DP2, 25 s",
        "",
        "Fault (exception) on rank 1",
        "  Step      rank 1: idle on a batch of padding",
        "  Scenario  decoding without CUDA graphs (no-graph)",
        "  Error     RuntimeError: written residual does not match the supplied output",
        "  At        srt/layers/layer_boundary/residual/stream.py:181 in check",
        "              raise RuntimeError(",
    ]
    assert "Next      The patch nemotron-padded-idle mends this" in text(report)


def test_without_a_patch_the_next_step_is_a_release_or_a_command(report):
    report.faults[0].patch = None
    assert f" command:\n    {report.command}\n" in text(report)
    report.faults[0].fixed_in = "1.0.1"
    assert "SGLang 1.0.1 mends it." in text(report) and report.command not in text(report)


@pytest.mark.parametrize("verbose", [False, True])
def test_64_ranks_fit_100_columns_and_share_rows(report, verbose):
    report.ranks = {rank: report.ranks[rank % 2] for rank in range(64)}
    scattered = [rank for rank in range(64) if rank % 3]
    report.faults = [replace(report.faults[0], ranks=scattered, message="模" * 900 + "\nx" * 50)] * 9
    lines = text(report, verbose).splitlines()
    assert max(map(cell_len, lines)) <= 100
    if not verbose:
        labels = [found[0] for line in lines if (found := re.match(r"  Ranks? .*?(?=  )", line))]
        assert labels == ["  Ranks 0, 2, ..., 62", "  Ranks 1, 3, ..., 63"]
        assert "5 more findings" in lines[-1]


def test_only_notes_that_bear_on_the_verdict_are_shown(tmp_path):
    words = ["--tp", "2", "--port", "1", "--enable-torch-compile"]
    args = planner.make(Options(sglang="0.5.21", serve_args=words), tmp_path).args
    report = Report("sim", notes=(notes := args.notes), routine_notes=args.routine_notes)
    assert re.findall("Note  (.*)", text(report)) == [
        "Left out --enable-torch-compile: the simulation has no counterpart."
    ]
    assert len(notes) > 5 and all(note in " ".join(text(report, verbose=True).split()) for note in notes)


@pytest.mark.parametrize(
    ("is_terminal", "no_color", "encoding"), [(True, "", "utf-8"), (True, "1", "utf-8"), (False, "", "ascii")]
)
def test_colour_is_for_terminals_and_text_is_never_markup(
    report, monkeypatch, is_terminal, no_color, encoding
):
    out = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    out.isatty = lambda: is_terminal
    for name, value in {"NO_COLOR": no_color, "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("sys.stdout", out)
    report.model = report.faults[0].message = MARKUP
    terminal.show(sections.page(report, verbose=False))
    printed = out.buffer.getvalue().decode()
    plain = re.sub(r"\x1b\[[\d;]*m", "", printed)
    assert (plain != printed) == (is_terminal and not no_color)
    assert "[bold]x[/] :smile:" in plain and "\x1b" not in plain and "\u202e" not in plain
    assert max(map(cell_len, plain.splitlines())) <= (80 if is_terminal else 100)


def test_markdown_holds_nothing_live(report):
    report.model = report.faults[0].source = MARKUP
    report.faults[0].message = f"{MARKUP}\n# heading\n```\n===\n| a |"
    report.command += " '\n```\n<b>'"
    tokens = MarkdownIt().parse(markdown.to_markdown(report))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
        "hardbreak",
    }
    assert not any(re.search("@|://", child.content) for child in inline if child.type == "text")
    assert [token.type for token in tokens if token.type in ("fence", "html_block")] == ["fence"]


def test_markdown_names_only_the_paths_that_the_user_typed(report):
    report.logs = "/home/me/server.log"
    report.faults[0].message = "no '/home/me/.cache/x.py' for /my/model; /v1/chat/completions answered 500"
    page = markdown.to_markdown(report)
    assert "/home" not in page and "no '.../x.py' for /my/model; /v1/chat/completions answered 500" in page


def types(value, path="$"):
    """Each place in a JSON value, with the type that it holds."""
    yield path, type(value)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from types(item, f"{path}.{key}")


def test_the_json_has_every_field_of_the_last_release(report):
    assert set(types(OLD)) <= set(types(json.loads(report.to_json())))


def test_a_report_is_read_back_whole(report, tmp_path):
    report.reproducer = Reproducer(True, [Round([Prompt((5, 6), 1, 2)], StepOverride.EAGER)])
    report.memory, report.coverage = Memory(0, 80, 20.5, 1), [RankState("idle", "reached", [1])]
    (file := tmp_path / "report.json").write_text(to_json(other := Report("sim"), report))
    assert stored.read(file) == [report, other, report]
    assert json.loads(file.read_text())["reproducer"]["rounds"][0]["override"] == 1
