import itertools

import pytest
from sglang_guards.check.report.record import Report, Reproducer
from sglang_guards.check.traffic import at_random, reproducer
from sglang_guards.check.traffic.scenarios import Traits
from sglang_guards.common.errors import BadInput
from sglang_guards.launch.server.layout import Layout
from sglang_guards.launch.step_override import StepOverride

SERVER = Traits(has_values=False, chunk=512, page=64, has_grammars=True)


def rounds(seed, count=200, server=SERVER):
    return list(itertools.islice(at_random.rounds(seed, Layout(tp=8, attention_dp=2), server), count))


def test_a_seed_repeats_its_traffic():
    assert rounds(7) == rounds(7) != rounds(8)


def test_it_meets_each_boundary_and_uses_each_option():
    prompts = [prompt for each in rounds(0) for prompt in each.prompts]
    around = {boundary + step for boundary in (4, 16, 64, 512) for step in (-1, 0, 1)}
    assert {len(prompt.tokens) for prompt in prompts} >= around
    for option in ("logprobs", "scored", "arrives", "aborted", "shares_prefix", "has_grammar", "sampling"):
        assert {bool(getattr(prompt, option)) for prompt in prompts} == {False, True}, option
    assert {each.override for each in rounds(0)} >= {StepOverride.EAGER, StepOverride.RETRACT}


def test_it_asks_nothing_that_the_server_lacks():
    prompts = [prompt for each in rounds(0, server=Traits(False, room=10)) for prompt in each.prompts]
    assert max(len(prompt.tokens) for prompt in prompts) == 10
    assert not any(prompt.has_grammar for prompt in prompts)


def test_the_fewest_requests_are_tried_first():
    last = next(each for each in rounds(0) if len(each.prompts) == 3)
    tried = list(reproducer.candidates(last))
    assert [len(each.prompts) for each in tried] == [1, 1, 1, 2, 2, 2, 3]
    assert {each.override for each in tried} == {last.override}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_gives_its_requests_back(tmp_path, encoding):
    report = Report("sim", reproducer=Reproducer(False, rounds(0, 20)))
    (file := tmp_path / "report.json").write_text(report.to_json(), encoding)
    assert reproducer.read(file) == rounds(0, 20)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a report"),
        (Report("sim").to_json(), "holds no requests"),
        ('{"format": 1, "reproducer": {"rounds": [{"prompts": [{"tokens": [-1]}]}]}}', r"tokens\[0\]"),
        (None, "cannot read"),
    ],
)
def test_another_file_is_refused(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "report.json").write_text(text)
    with pytest.raises(BadInput, match=cause):
        reproducer.read(tmp_path / "report.json")
