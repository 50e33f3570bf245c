"""The patching machinery, on small modules written for the purpose."""

import importlib.util
import textwrap
import traceback

import pytest
from sglang_guards.patching import in_memory, source, upstream_fixes
from sglang_guards.patching.assessment import assess_texts, judge
from sglang_guards.patching.edit import edited_text
from sglang_guards.patching.patch import Edit, Patch, PatchState


def guard(rows):
    """Not part of the edit."""
    if len(rows) == 0:
        # Part of the edit.
        nothing = 0
        return nothing, math.nan  # noqa: F821


def edit(name="mean", **fields):
    return Edit("m.py", (name,), "self? rows scale?", guard, fixed=upstream_fixes.empty_early_out, **fields)


MODULE = '''\
import functools
import math

def cached(function):
    def wrapper(*args):
        return function(*args)
    return wrapper

@cached
def mean(
    rows,
):
    """A docstring,
with a line that starts in the first column.
"""
    # A comment on the body.
    return len(rows), sum(rows) / len(rows)

TABLE = (mean,)

class Base:
    def mean(self, rows):
        return 1, 2

class Derived(Base):
    __offset = 10

    def mean(self, rows):
        return super().mean(rows)[0], self.__offset
'''


def load(tmp_path, text):
    (tmp_path / "m.py").write_text(text)
    spec = importlib.util.spec_from_file_location("m", tmp_path / "m.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def patched(tmp_path, name):
    module = load(tmp_path, MODULE)
    in_memory.apply(module, source.find(MODULE, name), edit(name))
    return module


def test_a_wrapped_function_is_patched_wherever_it_is_held(tmp_path):
    with pytest.raises(ZeroDivisionError):
        load(tmp_path, MODULE).TABLE[0]([])
    module = patched(tmp_path, "mean")
    assert module.TABLE[0]([])[0] == 0
    assert module.mean([1, 3]) == (2, 2)


def test_a_method_keeps_super_and_private_names(tmp_path):
    module = patched(tmp_path, "Derived.mean")
    assert module.Derived().mean([])[0] == 0
    assert module.Derived().mean([5]) == (1, 10)
    assert module.Base().mean([]) == (1, 2)


def test_tracebacks_keep_their_lines(tmp_path):
    with pytest.raises(TypeError) as caught:
        patched(tmp_path, "mean").mean(["a"])
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.filename, frame.line) == (str(tmp_path / "m.py"), "return len(rows), sum(rows) / len(rows)")


def test_a_replaced_function_is_left_alone(tmp_path):
    module = load(tmp_path, MODULE + "mean = lambda rows: 'theirs'\n")
    with pytest.raises(in_memory.CannotPatch, match="was replaced"):
        in_memory.apply(module, source.find(MODULE, "mean"), edit())
    assert module.mean([]) == "theirs"


def test_the_written_edit_goes_between_the_docstring_and_the_body(tmp_path):
    text = edited_text(MODULE, "mean", edit())
    assert '"""\n    if len(rows) == 0:\n        # Part of the edit.\n' in text
    assert "\n\n    # A comment on the body.\n" in text
    assert "Not part" not in text
    assert load(tmp_path, text).mean([])[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("    rows,\n", "    rows, axis,\n", "gained axis"),
        ("    rows,\n", "    values,\n", "lost rows"),
        ("def mean(\n", "def average(\n", "is gone"),
        ("/ len(rows)", "/ len(rows), 0", "returns 3 values"),
        ("/ len(rows)", "/ nothing", "global nothing"),
        ("/ len(rows)", "/ /", "does not parse"),
    ],
)
def test_drift(old, new, why):
    judged = judge(edit(), MODULE.replace(old, new))
    assert judged.state is PatchState.DRIFTED and why in judged.detail


def test_a_global_that_the_module_has_lost_is_drift():
    def state(text):
        (assessment,) = assess_texts({"m.py": text}.get, [Patch("name", "group", "reason", (edit(),))])
        return assessment.state, assessment.detail

    assert state(MODULE) == (PatchState.APPLIED, "edits mean")
    lost = PatchState.DRIFTED, "this SGLang no longer has math in sglang.m"
    assert state(MODULE.replace("import math\n", "# import math\n")) == lost


def test_a_known_new_parameter_or_a_new_body_is_no_drift():
    text = MODULE.replace("    rows,\n", "    rows, scale=1,\n").replace("sum(rows)", "scale * sum(rows)")
    assert judge(edit(), text).state is PatchState.APPLIED


def test_a_missing_target_is_drift_only_where_its_sign_shows():
    assert judge(edit("median", expected_with="middle"), MODULE).state is PatchState.NOT_APPLICABLE
    assert judge(edit("median", expected_with="middle"), None).state is PatchState.NOT_APPLICABLE
    assert judge(edit("median", expected_with="TABLE"), MODULE).state is PatchState.DRIFTED
    assert judge(edit("median"), None).state is PatchState.DRIFTED


@pytest.mark.parametrize(
    ("body", "guarded"),
    [
        ("if x.shape[0] == 0: return x", True),
        ("if not x.numel(): return x", True),
        ("b, s, _ = x.size()\nif b * s == 0 or off: return x", True),
        ("if x.shape[0] % 8 == 0: return x", False),
        ("if x.shape[0] == 0 and on: return x", False),
        ("if mode == 0: return x", False),
        ("if hip: return port(x)\nif x.shape[0] == 0: return x", False),
        ("kernel[grid](x)\nif x.shape[0] == 0: return x", False),
    ],
)
def test_upstreams_early_out_counts_only_if_it_comes_before_any_backend(body, guarded):
    function = source.find(f"def f(x):\n{textwrap.indent(body, '    ')}\n    launch(x)\n", "f")
    assert (upstream_fixes.empty_early_out(function) is not None) == guarded
