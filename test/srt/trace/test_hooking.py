"""A hook says when its target is gone."""

import importlib
import sys

import pytest
from sglang_guards.trace import events, hooking


@pytest.fixture
def lost(tmp_path, monkeypatch):
    (tmp_path / "hooked").mkdir()
    (tmp_path / "hooked/__init__.py").touch()
    (tmp_path / "hooked/runner.py").write_text("class Runner:\n    def run(self, n): return n\n")
    monkeypatch.syspath_prepend(tmp_path)
    targets = []
    monkeypatch.setattr(events, "listeners", [lambda event: targets.append(event.target)])
    yield targets
    for name in ("hooked", "hooked.runner"):
        sys.modules.pop(name, None)


def test_a_method_is_wrapped(lost):
    hooking.wrap("hooked.runner", "Runner.run", lambda run, runner, n: run(runner, n) + 1)
    assert importlib.import_module("hooked.runner").Runner().run(1) == 2 and lost == []


def test_a_renamed_method_and_a_moved_module_are_reported(lost):
    hooking.wrap("hooked.runner", "Runner.execute", None)
    hooking.wrap("hooked.worker", "work", None)
    assert not hasattr(importlib.import_module("hooked.runner").Runner, "execute")
    assert lost == ["hooked.worker", "hooked.runner.Runner.execute"]
