"""A refusal is exit 2, so a crash must not pass for one."""

import runpy
import traceback

import pytest
from sglang_guards.launch.hooks.on_purpose import is_refusal


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("assert False, 'this kernel is deprecated'", True),
        ("if mode != 'low':\n    raise NotImplementedError('it supports low_latency mode only')", True),
        ("if len(x) == 0:\n    if mode:\n        raise ValueError('not supported')", True),
        ("assert len(x) > 0, 'the kernel requires rows'", False),
        ("if num_tokens % 8:\n    raise ValueError(\n'unsupported size')", False),
        ("assert mode == 'low', 'wrong mode'", False),
        ("raise RuntimeError('unsupported')", False),
    ],
)
def test_a_refusal_says_so_and_looks_at_no_batch(tmp_path, source, expected):
    (file := tmp_path / "layer.py").write_text(source)
    with pytest.raises((AssertionError, RuntimeError, ValueError)) as raised:
        runpy.run_path(str(file), {"mode": "normal", "x": [], "num_tokens": 3})
    place = traceback.extract_tb(raised.tb)[-1]
    assert is_refusal(raised.value, place.filename, place.lineno) == expected
