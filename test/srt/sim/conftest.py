import pytest
from sglang_guards.trace import events


@pytest.fixture
def told(monkeypatch):
    """The events of this test, including those that a process tells only once."""
    monkeypatch.setattr(events, "_emitted", set())
    monkeypatch.setattr(events, "listeners", [(seen := []).append])
    return seen


@pytest.fixture
def suspicions(told):
    found = []
    events.listeners.append(lambda event: isinstance(event, events.Suspicion) and found.append(event))
    return found
