"""A generated test's assertions hold and fail as the probe's do."""

import unittest

import pytest
from sglang_guards.branch import assertions


@pytest.mark.parametrize(
    ("claim", "call"),
    [
        ("x == 1, f'{x} is wrong'", "assertEqual"),
        ("x is not None", "assertIsNot"),
        ("x not in (2, 3)", "assertNotIn"),
        ("0 < x < 2", "assertTrue"),
        ("not x - 1", "assertFalse"),
        ("x == 1, [][x]", None),
    ],
)
def test_an_assert_keeps_its_meaning(claim, call):
    text = assertions.as_methods(f"def test(self, x):\n    for _ in 'a':\n        assert {claim}")
    assert f"self.{call}(" in text if call else "self." not in text
    exec(text, names := {})
    names["test"](unittest.TestCase(), 1)
    with pytest.raises(AssertionError if call else IndexError):
        names["test"](unittest.TestCase(), None if "None" in claim else 2)
