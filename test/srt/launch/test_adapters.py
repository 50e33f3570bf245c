import json
from pathlib import Path

import pytest
from sglang_guards.check.traffic.features import SwitchedOn
from sglang_guards.common.errors import BadInput
from sglang_guards.launch import adapters, pair
from sglang_guards.launch.options import Options

BARE = "--enable-lora --max-lora-rank 32 --lora-target-modules o_proj"


def plans(folder, *words):
    (work := folder / "work").mkdir()
    return pair.plan(Options(sglang="1.0.1", preset="qwen3-30b-a3b", serve_args=["--tp", "2", *words]), work)


def loaded(plan):
    """The name, pinning, rank and targets of each adapter that the server is given."""
    for each in map(json.loads, plan.args.options.get("--lora-paths", ())):
        config = json.loads(Path(each["lora_path"], "adapter_config.json").read_text())
        yield each["lora_name"], each["pinned"], config["r"], config["target_modules"]


@pytest.fixture
def trained(tmp_path):
    (folder := tmp_path / "trained").mkdir()
    (folder / "adapter_config.json").write_text('{"r": 4, "target_modules": ["down_proj"], "lora_alpha": 8}')
    (folder / "adapter_model.safetensors").touch()
    return folder


def test_adapters_keep_their_names_their_pinning_and_what_their_configs_state(tmp_path, trained):
    pinned = json.dumps({"lora_name": "c", "lora_path": str(trained), "pinned": True})
    stated = ["--max-lora-rank", "8", "--lora-target-modules", "all"]
    plan, _ = plans(tmp_path, *stated, "--lora-paths", "org/a", "b=/absent", pinned)
    assert [*loaded(plan)] == [
        ("org/a", False, 8, "all-linear"),
        ("b", False, 8, "all-linear"),
        ("c", True, 4, ["down_proj"]),
    ]
    assert plan.features == ["LoRA adapters"]


def test_a_guess_is_noted(tmp_path):
    plan, _ = plans(tmp_path, "--lora-paths", "a=/absent")
    assert any("rank 16 and attention's projections" in note for note in plan.args.notes)


def test_a_model_with_its_own_weights_keeps_the_adapters_that_are_here(tmp_path, trained):
    args = plans(tmp_path)[0].args
    args.options["--lora-paths"] = [f"a={trained}", "b=/absent"]
    adapters.place(args, tmp_path, has_weights=True)
    paths = [json.loads(each)["lora_path"] for each in args.options["--lora-paths"]]
    assert paths == [str(trained), str(tmp_path / "adapters/1")]


@pytest.mark.parametrize(
    ("more", "pinned", "ranks"),
    [
        ("", False, [32, 16]),
        ("--max-device-loras 1", False, [32]),
        ("--attn-dp-size 2", True, [32, 16]),
        ("--attn-dp-size 2 --max-loras-per-batch 2", True, [32]),
        ("--attn-dp-size 2 --max-device-loras 1", True, []),
    ],
)
def test_a_server_without_adapters_gets_as_many_as_it_can_take(tmp_path, more, pinned, ranks):
    plan, _ = plans(tmp_path, *f"{BARE} {more}".split())
    assert [each[1:] for each in loaded(plan)] == [(pinned, rank, ["o_proj"]) for rank in ranks]


def test_an_entry_without_a_name_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="lora_name"):
        plans(tmp_path, "--lora-paths", '{"lora_path": "/a"}')


def test_a_pair_is_asked_only_for_the_adapters_that_both_have(tmp_path):
    ours, peer = plans(tmp_path, *f"{BARE} --disaggregation-mode decode".split())
    assert SwitchedOn.of(ours, peer).adapters == ("made-up-1", "made-up-2")
    peer.args.options["--lora-paths"] = ["made-up-2=/b", "other=/c"]
    assert SwitchedOn.of(ours, peer).adapters == ("made-up-2",)
