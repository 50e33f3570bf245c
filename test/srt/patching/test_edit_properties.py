"""The source edit, on functions laid out in every way that Python allows."""

import ast
import importlib.util
import tempfile
import textwrap
import traceback
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sglang_guards.patching import in_memory
from sglang_guards.patching.assessment import judge
from sglang_guards.patching.edit import edited_text
from sglang_guards.patching.patch import Edit, PatchState


def guard(rows):
    if len(rows) == 0:
        return "empty"


NEIGHBOURS = (
    "",
    "def total_of(rows):\n    return 1\n",
    "def outer():\n    def total(rows):\n        return 2\n",
    "class Other:\n    def total(self, rows):\n        return 3\n",
    'HELP = """\ndef total(rows):\n    return 4\n"""\n',
    "# def total(rows):\nNAME = 'né'\n",
)
HEADERS = (
    "({}rows):",
    "(\n    {}rows,\n):",
    "({}rows: list) -> 'a: b':  # why: because",
    "(\n{}rows  # ):\n):",
)
OPENINGS = (
    "",
    '"""One line."""\n',
    '"""Two\n\nlines."""\n',
    "# A comment.\n\n",
    "'Bare.'  # Note.\n# More.\n",
)
BODIES = (
    "return 10 // sum(rows)\n",
    "def add():\n    return sum(rows)\n\nreturn 10 // add()\n",
    "text = '''\ndef other():\n'''\nreturn (\n    10\n    // sum(rows)\n)\n",
)


@st.composite
def modules(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    in_class, indent = draw(st.booleans()), pick("    ", "  ")
    header = (
        pick("", "@(lambda function: function)\n") + "def total" + pick(*HEADERS).format("self, " * in_class)
    )
    text = f"{header}\n" + textwrap.indent(pick(*OPENINGS) + pick(*BODIES), indent)
    if in_class:
        text = "class Holder:\n" + textwrap.indent(pick("", "size = 1\n\n") + text, "    ")
    whole = "\n".join((pick(*NEIGHBOURS), text, pick(*NEIGHBOURS)))
    return whole if draw(st.booleans()) else whole.rstrip("\n"), "Holder.total" if in_class else "total"


def load(folder, name, text):
    (path := Path(folder, f"{name}.py")).write_text(text, "utf-8")
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def target(module):
    return module.Holder().total if hasattr(module, "Holder") else module.total


def failing_line(module):
    with pytest.raises(ZeroDivisionError) as caught:
        target(module)([0])
    return traceback.extract_tb(caught.tb)[-1].lineno


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(modules())
def test_both_ways_of_editing_add_the_guard_and_change_nothing_else(case):
    text, name = case
    edit = Edit("m.py", (name,), "self? rows", guard)
    judged = judge(edit, text)
    assert judged.state is PatchState.APPLIED
    written = edited_text(text, name, edit)
    assert judge(edit, written).state is PatchState.FIXED_UPSTREAM
    lines = iter(written.split("\n"))
    assert all(line in lines for line in text.split("\n")), "a line was changed or moved"
    assert sum(isinstance(node, ast.If) for node in ast.walk(ast.parse(written))) == 1
    with tempfile.TemporaryDirectory() as folder:
        stock, swapped, rewritten = (
            load(folder, *each) for each in (("a", text), ("b", text), ("c", written))
        )
        in_memory.apply(swapped, judged.target, edit)
        for module in (swapped, rewritten):
            assert (target(module)([]), target(module)([2, 3])) == ("empty", 2)
            assert target(module).__doc__ == target(stock).__doc__
        assert failing_line(swapped) == failing_line(stock)
