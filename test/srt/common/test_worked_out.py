import pytest
from sglang_guards.common import worked_out


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_CACHE", str(tmp_path / "cache"))
    return __file__, "kernel", 7


def test_it_is_worked_out_once_for_each_key(key):
    assert worked_out.kept(key, lambda: [1]) == worked_out.kept(key, lambda: [2]) == [1]
    assert worked_out.kept((*key, 8), lambda: [3]) == [3]


def test_other_code_does_not_get_the_entry(key):
    worked_out.write(key, [1])
    assert worked_out.read((worked_out.__file__, *key[1:])) is None


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-3], lambda data: data.replace(b"right", b"wrong")]
)
def test_a_damaged_entry_is_worked_out_again(key, tmp_path, damage):
    worked_out.write(key, "right")
    (file,) = tmp_path.glob("cache/worked-out/*")
    file.write_bytes(damage(file.read_bytes()))
    assert worked_out.read(key) is None
    assert worked_out.kept(key, lambda: "again") == worked_out.read(key) == "again"


def test_a_cache_that_cannot_be_written_is_no_error(key, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert worked_out.kept(key, lambda: [1]) == [1]
