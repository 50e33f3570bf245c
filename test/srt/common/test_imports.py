import importlib
import importlib.machinery
import importlib.util
import sys
import uuid

import pytest
from sglang_guards.common.imports import after_import


@pytest.fixture
def name(tmp_path, monkeypatch):
    """The name of a module that can be imported and has not been."""
    name = f"module_{uuid.uuid4().hex}"
    (tmp_path / f"{name}.py").write_text("calls = []\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield name
    sys.modules.pop(name, None)


def test_callbacks_wait_for_the_import_and_run_in_order(name):
    after_import(name, lambda module: module.calls.append(1))
    after_import(name, lambda module: module.calls.append(2))
    assert name not in sys.modules
    module = importlib.import_module(name)
    assert module.calls == [1, 2]
    assert isinstance(module.__spec__.loader, importlib.machinery.SourceFileLoader)


def test_an_imported_module_is_called_back_at_once(name):
    module = importlib.import_module(name)
    after_import(name, lambda module: module.calls.append(1))
    assert module.calls == [1]


def test_looking_a_module_up_does_not_use_its_callbacks(name):
    after_import(name, lambda module: module.calls.append(1))
    assert importlib.util.find_spec(name) is not None
    assert importlib.import_module(name).calls == [1]


def test_a_failed_import_keeps_its_callbacks(name, tmp_path):
    after_import(name, lambda module: module.calls.append(1))
    (tmp_path / f"{name}.py").write_text("raise ImportError('not yet')\n")
    with pytest.raises(ImportError, match="not yet"):
        importlib.import_module(name)
    (tmp_path / f"{name}.py").write_text("calls = []\n")
    assert importlib.import_module(name).calls == [1]


def test_a_module_that_only_another_finder_knows(tmp_path, monkeypatch):
    (tmp_path / "elsewhere.py").write_text("calls = []\n")

    class Editable:
        def find_spec(self, fullname, path=None, target=None):
            if fullname == "mapped_by_finder":
                return importlib.util.spec_from_file_location(fullname, tmp_path / "elsewhere.py")

    monkeypatch.setattr(sys, "meta_path", [Editable(), *sys.meta_path])
    after_import("mapped_by_finder", lambda module: module.calls.append(1))
    assert importlib.import_module("mapped_by_finder").calls == [1]
    del sys.modules["mapped_by_finder"]


def test_a_finder_that_delegates_too_does_not_loop(name, monkeypatch):
    class Delegating:
        def find_spec(self, fullname, path=None, target=None):
            others = (finder for finder in sys.meta_path if finder is not self)
            return next(filter(None, (finder.find_spec(fullname, path, target) for finder in others)), None)

    after_import(name, lambda module: module.calls.append(1))
    monkeypatch.setattr(sys, "meta_path", [Delegating(), *sys.meta_path])
    assert importlib.import_module(name).calls == [1]
