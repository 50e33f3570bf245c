import os

import pytest
from sglang_guards.launch.hooks.environment import Guess


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports under the guess, and gives what was read, and the settings after it if the guess held."""
    monkeypatch.setenv("SGLANG_GUARDS_CACHE", str(tmp_path))
    monkeypatch.setenv("INHERITED", "1")

    def run(**changes):
        before, guess = dict(os.environ), Guess("a model")
        with guess.assumed():
            seen = os.getenv("KERNEL"), "INHERITED" in os.environ
            os.environ["SET_BY_AN_IMPORT"] = "1"
        after = guess.settle(changes) and dict(os.environ.items() - before.items())
        os.environ.clear()
        os.environ.update(before)
        return seen, after

    return run


def test_settings_that_no_import_reads_need_no_guess(start):
    assert start(RUN_ID="a") == ((None, True), {"RUN_ID": "a", "SET_BY_AN_IMPORT": "1"})


def test_a_wrong_guess_is_never_used_and_is_right_the_next_time(start):
    assert start(KERNEL="fast", RUN_ID="a") == ((None, True), False)
    settings = {"KERNEL": "fast", "RUN_ID": "b", "SET_BY_AN_IMPORT": "1"}
    assert start(KERNEL="fast", RUN_ID="b") == (("fast", True), settings)
    assert start(RUN_ID="c") == (("fast", True), False)
    assert start(INHERITED=None) == ((None, True), False)
    assert start(INHERITED=None) == ((None, False), {"SET_BY_AN_IMPORT": "1"})
