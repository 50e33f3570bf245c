"""A command that a release would refuse is corrected, and the user is told."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sglang_guards import cli
from sglang_guards.check.report import junit, sections
from sglang_guards.check.report.record import Report
from sglang_guards.common import releases, terminal
from sglang_guards.deployment import typed_command
from sglang_guards.launch import planner
from sglang_guards.launch.options import Options
from sglang_guards.launch.server import accepted_options, corrections, renamed_flags
from sglang_guards.launch.server.serve_args import ServeArgs


def correct(command, version="1.0.1"):
    (server,) = typed_command.from_words([command])
    return corrections.apply(ServeArgs(server, releases.locate(version), Path()))


@pytest.mark.parametrize(
    ("version", "typed", "starts"),
    [
        ("1.0.1", "--tp 4 --dp 2 --enable-dp-attention", "--tp 4 --attn-dp-size 2"),
        ("1.0.1", "--enable-dp-attention --tp=4", "--tp=4"),
        ("0.5.20", "--tp 4 --attn-dp-size 2", "--tp 4 --dp-size 2 --enable-dp-attention"),
        ("1.0.1", "--cuda-graph-bs 1 2 --mem-frac=0.7", "--cuda-graph-bs-decode 1 2 --mem-frac=0.7"),
        ("0.5.20", "--cuda-graph-max-bs 8 --cuda-graph-max-bs-decode 4", "--cuda-graph-max-bs-decode 4"),
        ("1.0.1", "--mamba-scheduler extra_buffer", "--mamba-radix-cache-strategy extra_buffer"),
        ("0.5.20", "--pp 2", "--pp-size 2"),
        ("1.0.1", "--max-running 8", "--max-running-requests 8"),
        ("1.0.1", "--disable-cuda-graph", "--disable-decode-cuda-graph --disable-prefill-cuda-graph"),
        ("1.0.1", "--enable-flashinfer-allreduce-fusion", "--flashinfer-allreduce-fusion-backend auto"),
        ("1.0.1", "--monokernel-backend msa --show-time-cost", "--enable-nvidia-megakernel"),
        ("1.0.1", "--tp 4 --enable-ep-moe --torchao-config x", "--tp 4 --ep-size 4"),
        ("0.5.20", "--enforce-piecewise-cuda-graph", "--cuda-graph-backend-prefill tc_piecewise"),
        ("1.0.1", "--enforce-piecewise-cuda-graph", "--cuda-graph-backend-prefill breakable"),
        (
            "1.0.1",
            "--enable-nsa-prefill-context-parallel --nsa-prefill-cp-mode in-seq-split",
            "--enable-prefill-cp --cp-strategy zigzag",
        ),
        ("1.0.1", "--attention-backend=nsa", "--attention-backend dsa"),
        ("1.0.1", "--tool-call-parser glm45", "--tool-call-parser glm"),
        ("1.0.1", "--moe-a2a-backend flashinfer", "--moe-a2a-backend flashinfer_nvlink_one_sided"),
        ("0.5.20", "--moe-a2a-backend flashinfer_nvlink_one_sided", "--moe-a2a-backend flashinfer"),
        ("0.5.20", "--max-host-loras 2", "--max-loaded-loras 2"),
    ],
)
def test_stale_spellings(version, typed, starts):
    corrected = correct(f"sglang serve m {typed}", version)
    assert corrected.changes and corrected.command == f"sglang serve m {starts}"
    assert correct(corrected.command, version) == corrections.Corrected([], corrected.command)


@pytest.mark.parametrize("version", ["0.5.22", "0.5.23"])
def test_a_deprecated_spelling_still_starts(version):
    typed = (
        "SGL_ENABLE_JIT_DEEPGEMM=1 sglang serve m --tp 2 --dp 2 --enable-dp-attention --disable-cuda-graph"
    )
    assert correct(typed, version) == corrections.Corrected([], typed)


def test_every_new_name_in_our_table_is_an_option():
    names = {
        name for each in ("0.5.20", "1.0.1") for name in accepted_options.read(releases.locate(each)).names
    }
    written = " ".join(
        [*renamed_flags.SWITCHES.values(), *(group[-1] for group in renamed_flags.SYNONYMS)]
    ).split()
    assert {word for word in written if word.startswith("--")} <= names


def test_refused_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("SGLANG_ENABLE_CP_V2", "1")
    typed = "SGL_ENABLE_JIT_DEEPGEMM=0 SGLANG_PREFILL_DELAYER_MAX_DELAY_PASSES=9 sglang serve --tp 2"
    made = planner.make(Options(sglang="1.0.1", serve_args=[typed]), tmp_path)
    assert made.corrected.command == (
        "env -u SGLANG_ENABLE_CP_V2 SGLANG_ENABLE_JIT_DEEPGEMM=0 sglang serve --tp 2"
        " --prefill-delayer-max-delay-passes 9"
    )
    assert not {"SGLANG_ENABLE_CP_V2", "SGL_ENABLE_JIT_DEEPGEMM"} & made.environment.keys()


@pytest.mark.parametrize(
    ("version", "stored", "starts"),
    [
        ("1.0.1", "tp-size: 2", "--moe-a2a-backend deepep --config {file}"),
        ("1.0.1", "cuda-graph-bs: [1, 2]", "--moe-a2a-backend deepep --cuda-graph-bs-decode 1 2"),
        ("1.0.1", "tp_size: 2\nenable-dp-attention: false", "--moe-a2a-backend deepep --tp-size 2"),
        ("0.5.22", "enable-dp-attention: true", "--moe-a2a-backend deepep --enable-dp-attention"),
    ],
)
def test_a_config_file_stays_unless_it_needs_a_correction(tmp_path, version, stored, starts):
    (file := tmp_path / "serve.yaml").write_text(stored)
    corrected = correct(f"sglang serve --config {file} --enable-deepep-moe", version)
    assert corrected.command == f"sglang serve {starts.format(file=file)}"


def test_the_offered_command_is_the_users_own_without_its_secrets(tmp_path):
    typed = """HF_TOKEN=hunter2 CUDA_VISIBLE_DEVICES='1, 2' python3 -u -m sglang.launch_server \\\r
        --port 30000 --api-k=hunter2 --served-model-name 'a #b' `# the old way` \\
        --hicache-storage-backend-extra-config '{"secret_key": "hunter2", "at": "s3://me:hunter2@store"}' \\
        --enable-deepep-moe"""
    made = planner.make(Options(sglang="1.0.1", serve_args=[typed]), tmp_path)
    assert shlex.split(made.corrected.command) == [
        *("CUDA_VISIBLE_DEVICES=1, 2", "HF_TOKEN=***", "python3", "-u", "-m", "sglang.launch_server"),
        *("--port", "30000", "--api-k=***", "--served-model-name", "a #b"),
        *("--hicache-storage-backend-extra-config", '{"secret_key": "***", "at": "***"}'),
        *("--moe-a2a-backend", "deepep"),
    ]


def test_exact_names_every_stale_flag_and_offers_the_command(capsys):
    typed = "NCCL_X=1 sglang serve --tp 2 --dp 2 --enable-dp-attention --cuda-graph-max-bs 8 --show-time-cost"
    assert cli.main(["check", "--sglang", "1.0.1", "--exact", "--", typed]) == 2
    assert capsys.readouterr().err == (
        "sglang-guards: the command would not start as typed:"
        " --dp-size 2 --enable-dp-attention becomes --attn-dp-size 2;"
        " --cuda-graph-max-bs becomes --cuda-graph-max-bs-decode 8; --show-time-cost is left out."
        " Corrected, it is: NCCL_X=1 sglang serve --tp 2 --cuda-graph-max-bs-decode 8 --attn-dp-size 2\n"
    )


def test_typos_are_named_at_once_and_without_their_values(capsys):
    assert cli.main(["check", "--sglang", "1.0.1", "--", "--api_key=hunter2", "--page-sise", "1"]) == 2
    assert capsys.readouterr().err.endswith(
        "unrecognized arguments: --api_key (nearest: --api-key), --page-sise (nearest: --page-size)\n"
    )


def test_a_plugin_may_add_options(switching, tmp_path):
    (work := tmp_path / "work").mkdir()
    made = planner.make(Options(sglang="1.0.1", exact=True, serve_args=[*switching, "--its-own", "1"]), work)
    assert made.args.get("--its-own") == "1"


def test_each_form_of_the_report_says_that_the_command_would_not_start():
    report = Report("sim", corrections=["--a becomes --b"], corrected_command="sglang serve --b")
    verdict, *below = terminal.plain(sections.page(report, verbose=False)).splitlines()
    assert verdict.startswith("PASS") and "would not start as typed" in verdict
    assert {"  - --a becomes --b", "    sglang serve --b"} <= set(below)
    assert json.loads(report.to_json())["corrected_command"] == "sglang serve --b"
    (suite,) = ElementTree.fromstring(junit.to_xml(report))
    assert [each.get("value") for each in suite.iter("property")] == ["--a becomes --b", "sglang serve --b"]
    assert suite.get("tests") == "1"


@pytest.mark.parametrize(
    "typed",
    [
        "--model-loader-extra-config {} --speculative-draft-load-format auto",
        "--startup-weight-load-mode overlap",
        "--enable-strict-thinking",
        "--checkpoint-prepare-on-startup",
        "--hicache-storage-backend mooncake --hicache-host-memory-mode buffer_only",
        "--kv-events-config {} --load-publish-endpoint auto",
        "--enable-dsa-cache-layer-split --enable-kv-cache-sharding",
        "--encoder-only --enable-prefix-mm-cache",
    ],
)
def test_an_option_goes_with_the_one_that_it_needs(tmp_path, typed):
    made = planner.make(Options(sglang="1.0.1", preset="qwen3-30b-a3b", serve_args=typed.split()), tmp_path)
    for flag in (word for word in typed.split() if word.startswith("--")):
        assert flag not in made.args.options and any(flag in note for note in made.args.notes)
    assert not made.corrected.changes


@pytest.mark.long
def test_what_we_read_is_what_sglangs_parser_takes(release, tmp_path):
    script = """
import argparse, json
from sglang_guards.launch.hooks.prepare import prepare
prepare()
from sglang.srt.server_args import ServerArgs
ServerArgs.add_cli_args(parser := argparse.ArgumentParser(add_help=False))
print(json.dumps({name: action.nargs for name, action in parser._option_string_actions.items()}))
"""
    made = planner.make(Options(sglang=release.version), tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", script], env=made.environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    ours = accepted_options.read(release.root)
    options = {*ours.names, *ours.removed_flags} - {"--model-type", "--dry-run"}
    theirs = json.loads(done.stdout.splitlines()[-1])
    assert options == set(theirs)
    assert ours.value_counts == {
        name: 1 if theirs[name] is None else theirs[name] for name in ours.value_counts
    }
