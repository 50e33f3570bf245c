"""A hook says when its target is gone."""

import importlib
import sys

import pytest
from sglang_guards.inventory.name import Name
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


RUN = Name.at("hooked.runner:Runner.run")


def test_the_later_hook_is_the_outer(lost):
    hooking.wrap(RUN, lambda run, runner, n: run(runner, n) + 1)
    hooking.wrap(RUN, lambda run, runner, n: run(runner, n) * 10)
    assert importlib.import_module("hooked.runner").Runner().run(1) == 20 and lost == []


def test_an_override_is_wrapped_once_and_an_heir_not_again(lost):
    hooking.wrap(RUN, lambda run, runner, n: run(runner, n) + 1, in_subclasses=True)

    class Heir(importlib.import_module("hooked.runner").Runner): ...

    class Draft(Heir):
        def run(self, n):
            return 100

    assert (Heir().run(1), Draft().run(1)) == (2, 101)


def test_a_renamed_method_and_a_moved_module_are_reported(lost):
    hooking.wrap(Name.at("hooked.runner:Runner.execute"), None)
    hooking.wrap(Name.at("hooked.worker:work"), None)
    assert not hasattr(importlib.import_module("hooked.runner").Runner, "execute")
    assert lost == ["hooked.worker.work", "hooked.runner.Runner.execute"]


def test_one_of_several_places_is_enough_and_an_optional_name_needs_none(lost):
    hooking.wrap(Name.at("hooked.old:Runner.run", *RUN.places), lambda run, runner, n: -n)
    hooking.wrap(Name.at("hooked.runner:Runner.execute", is_optional=True), None)
    assert importlib.import_module("hooked.runner").Runner().run(1) == -1 and lost == []
