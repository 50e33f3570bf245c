import json

import pytest
from sglang_guards.launch import plain_layout, planner
from sglang_guards.launch.model.presets import PRESETS
from sglang_guards.launch.options import Options
from sglang_guards.launch.server import cards
from sglang_guards.launch.server.layout import Layout

MIB = 1 << 20


@pytest.fixture
def checked(tmp_path, monkeypatch):
    def plan(command, card_count=8, weight_mib=0):
        monkeypatch.setattr(cards, "visible", lambda _: [cards.Card("a card", 10 * MIB)] * card_count)
        (model := tmp_path / "given").mkdir()
        (model / "config.json").write_text(json.dumps(PRESETS["qwen3-30b-a3b"]))
        if weight_mib:
            with (model / "model.safetensors").open("wb") as file:
                file.truncate(weight_mib * MIB)
        words = ["--model-path", str(model), *command.split()]
        return planner.make(Options(sglang="1.0.1", on="gpu", serve_args=words), tmp_path)

    return plan


@pytest.mark.parametrize(
    ("card_count", "weight_mib", "ranks"), [(1, 0, 1), (8, 7, 1), (8, 20, 4), (8, 70, 8), (2, 20, None)]
)
def test_it_has_the_fewest_ranks_that_hold_the_weights(checked, card_count, weight_mib, ranks):
    assert plain_layout.ranks_for(checked("--tp 8 --attn-dp-size 8", card_count, weight_mib)) == ranks


def test_it_keeps_the_model_and_its_kernels_and_nothing_of_the_layout(checked, tmp_path):
    command = (
        "--tp 8 --attn-dp-size 8 --enable-dp-lm-head --moe-a2a-backend deepep --moe-runner-backend deep_gemm"
    )
    ours = checked(
        f"{command} --kv-cache-dtype fp8_e4m3 --attention-backend triton --speculative-algorithm NGRAM"
    )
    before = ours.args.words()
    plain = plain_layout.plan(ours, 1, tmp_path / "reference")
    assert plain.layout == Layout() and not plain.args.matching("moe|speculative|dp-")
    for flag in ("--model-path", "--load-format", "--kv-cache-dtype", "--attention-backend"):
        assert plain.args.get(flag) == ours.args.get(flag) is not None
    assert ours.args.words() == before and plain.url != ours.url
