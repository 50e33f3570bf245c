from dataclasses import dataclass, field
from types import SimpleNamespace

from sglang_guards.graphs.journal import Journal


@dataclass
class Schedule:
    tiles: object = None


@dataclass
class Metadata:
    indices: object = None
    schedules: dict = field(default_factory=lambda: {4: Schedule()})


def apply(changes):
    for fields, values in changes:
        fields.update(values)


def test_each_call_sees_what_the_captured_code_had_set_by_then():
    backend = SimpleNamespace(forward_metadata="raw", flag="as captured")
    journal = Journal(backend)
    backend.forward_metadata = made = Metadata("first")
    first = journal.changes()
    made.indices = "second"
    second = journal.changes()
    journal.close(lambda value: f"weak {value}" if isinstance(value, str) else value)
    assert backend.forward_metadata == "raw"

    backend.forward_metadata, backend.flag = "a prefill's", "left by a prefill"
    for _ in range(2):
        with journal.replaying():
            apply(first)
            assert (backend.forward_metadata.indices, backend.flag) == ("weak first", "as captured")
            apply(second)
            assert backend.forward_metadata.indices == "weak second"
        assert vars(backend) == {"forward_metadata": "a prefill's", "flag": "left by a prefill"}


def test_what_attention_caches_lasts_for_one_step():
    backend = SimpleNamespace(forward_metadata=None)
    journal = Journal(backend)
    backend.forward_metadata = Metadata()
    changes = journal.changes()
    journal.close(lambda value: value)
    for step in range(2):
        with journal.replaying():
            apply(changes)
            metadata = backend.forward_metadata
            assert metadata == Metadata() and not hasattr(metadata, "extra")
            metadata.schedules[4].tiles = metadata.schedules[128] = metadata.extra = step


def test_metadata_from_before_the_capture_keeps_its_memory_and_its_refreshed_values():
    backend = SimpleNamespace(forward_metadata=(metadata := Metadata("at capture")))
    journal = Journal(backend)
    assert journal.changes() == []
    journal.close(lambda value: "released")
    assert metadata.indices == "at capture"
    metadata.indices = "refreshed"
    with journal.replaying():
        assert backend.forward_metadata.indices == "refreshed"
