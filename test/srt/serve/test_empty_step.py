"""What an idle DeepSeek-V4 or V4.1 rank launches in a step with no rows, without the mHC patches."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

idle_steps = runpy.run_path(str(Path(__file__).parents[3] / "scripts/compare_launches.py"))["idle_steps"]
SERVE = "-- SGLANG_DSV4_FP4_EXPERTS=0 --moe-runner-backend triton --tp 2 --ep 2 --attn-dp-size 2"
SERVE += " --cuda-graph-backend-decode disabled --disable-custom-all-reduce"


@pytest.fixture
def steps(check, tmp_path):
    """The launches and collectives of rank 1, in a step with no rows and in a padded one."""

    def run(options, without):
        logs = tmp_path / without
        assert check(options, "--logs", logs, SERVE, SGLANG_GUARDS_DISABLE=without).passed
        found = idle_steps(logs, 1)
        print(f"{options} without {without}: {len(found['zero-row'])} calls with no rows")
        return found

    return run


def on_no_rows(calls):
    return [call for call in calls if "grid=[0," in call or "[[0," in call]


@pytest.mark.parametrize("release", ["0.5.21", "1.0.1"])
def test_v41_drops_its_own_launches_and_nothing_else(steps, release):
    before, after = (steps(f"--sglang {release}", without) for without in ("mhc,dsv4-empty-step", "mhc"))
    empty = on_no_rows(before["zero-row"])
    assert empty and after["zero-row"] == [call for call in before["zero-row"] if call not in empty]
    assert after["padded"] == before["padded"]


def test_v4_has_none_to_drop(steps):
    calls = steps("--sglang 1.0.1 --preset v4-flash", "mhc")["zero-row"]
    assert calls and on_no_rows(calls) == []
