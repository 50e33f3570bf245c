import pytest
from sglang_guards.check.report import junit, sections
from sglang_guards.check.report.record import Report
from sglang_guards.launch import pair
from sglang_guards.launch.options import Options
from sglang_guards.launch.server import swaps


def plans(command, folder):
    words = f"--tp 4 --attn-dp-size 2 {command}".split()
    return pair.plan(Options(sglang="1.0.1", preset="qwen3-30b-a3b", serve_args=words), folder)


@pytest.mark.parametrize(
    ("command", "features"),
    [
        ("--host 0.0.0.0 --port 1 --api-key k --watchdog-timeout 5 --enable-trace --base-gpu-id 2", []),
        ("--enable-torch-compile --enable-symm-mem", ["torch.compile", "collectives on shared memory"]),
        ("--enable-eplb --enable-hierarchical-cache --hicache-size 9", ["HiCache", "EPLB's rebalancing"]),
        ("--enable-memory-saver", ["the memory saver", "weight updates"]),
        ("--checkpoint-engine-wait-weights-before-ready", ["weight updates"]),
        ("--disaggregation-mode prefill --disaggregation-ib-device mlx5_0", []),
        ("--disaggregation-mode decode --disaggregation-transfer-backend mori", ["this transfer backend"]),
        ("--disaggregation-mode decode --disaggregation-transfer-backend fake", ["KV transfer"]),
    ],
)
def test_a_flag_either_cannot_matter_or_is_a_feature_that_has_to_be_seen(command, features, tmp_path):
    assert plans(command, tmp_path)[0].features == features


def test_a_flag_that_the_table_lacks_is_a_feature():
    assert swaps.of_options({"--new": ["1"], "--kept": []}, {"--new": ["2"], "--kept": []}) == ["--new"]


def test_what_did_not_run_is_on_the_verdicts_line_and_skipped_in_junit():
    report = Report("sim", not_run=["torch.compile"])
    assert sections.verdict(report)[0].text.endswith("no fault found; not run: torch.compile")
    assert 'name="torch.compile">' in junit.to_xml(report) and 'skipped="1"' in junit.to_xml(report)


def test_a_plain_peer_has_the_other_role_and_a_cache_of_the_same_form(tmp_path):
    command = (
        "--disaggregation-mode decode --disaggregation-transfer-backend nixl --page-size 16 --host 10.0.0.1"
    )
    ours, peer = plans(command, tmp_path)
    assert (peer.setup.role, str(peer.layout)) == ("prefill", "TP2 without DP attention")
    for flag in ("--model-path", "--page-size", "--disaggregation-transfer-backend", "--host"):
        assert peer.args.get(flag) == ours.args.get(flag)
    assert ours.args.get("--host") == "127.0.0.1" and ours.setup.pair_key == peer.setup.pair_key != ""
