"""V4.1's vision tower on SDPA. Its warmup sends an image."""

import pytest

pytestmark = pytest.mark.long
TOWER = "--gpu sm107 -- --tp 1 --mm-attention-backend sdpa --cuda-graph-backend-decode disabled"


def test_cudnn_9_24_kills_a_stock_server_on_sm107(check, explained):
    outcome = check("--sglang 0.5.23 --stock", TOWER)
    fault = outcome.fault
    assert "cuDNN 9.24 has no attention plan for SM 10.7" in fault["message"]
    assert fault["where"].startswith("srt/layers/attention/vision.py:")
    assert fault["patch"] == "sdpa-policy" and explained(outcome.report) == {"sdpa-policy"}


def test_the_policy_keeps_that_server_alive(check, tmp_path):
    outcome = check("--sglang 0.5.23 --logs", tmp_path / "logs", TOWER)
    assert (outcome.status, outcome.report["verdict"]) == (0, "pass"), str(outcome)
    logs = "".join(path.read_text() for path in (tmp_path / "logs").glob("*.log"))
    assert "SDPA runs on flash: SM 10.7 with cuDNN 9.24.0 cannot build" in logs
