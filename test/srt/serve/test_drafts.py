"""Each kind of speculation gets a verdict, and the report says which ran."""

import pytest
from small_servers import eagle

pytestmark = pytest.mark.long

QWEN = "--no-shrink --sglang 1.0.1 --preset qwen3-30b-a3b -- --cuda-graph-backend-prefill disabled"
ABSENT = "--speculative-draft-model-path /no/such/draft"


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("EAGLE3", f"--tp 2 {eagle(top_k=2).partition('EAGLE')[2]}"),
        ("DFLASH", "--tp 2 --attn-dp-size 2 --enable-dp-lm-head"),
        ("DSPARK", "--tp 2 --attn-dp-size 2 --enable-dp-lm-head"),
    ],
    ids=["EAGLE3-tree", "DFLASH", "DSPARK"],
)
def test_a_separate_draft_that_is_not_here(check, algorithm, options):
    report = check(QWEN, ABSENT, "--speculative-algorithm", algorithm, options).passed
    assert {f"{algorithm} speculation", "a draft model"} <= {*report["features"]}
    assert ("draft trees" in report["features"]) == (algorithm == "EAGLE3")
    assert report["not_run"] == ["the command's own draft model"]
