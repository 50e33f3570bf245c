import gzip
import io
import itertools
import json
import random
import sys

import pytest
from sglang_guards import cli

ROOT = "/sgl-workspace/sglang/python/sglang/srt"


def traceback(error, *frames, rank="DP1 TP1 EP1"):
    heading = f"[2026-11-02 03:14:07 {rank}] Scheduler hit an exception: " * bool(rank)
    lines = [f"{heading}Traceback (most recent call last):"]
    for path, function in frames:
        lines += [f'  File "{ROOT}/{path}", line 307, in {function}', "    Thing = call(", "    ^^^^^"]
    return [*lines, error]


IDLE = ("model_executor/runner/eager_runner.py", "_execute_idle")
DECODE = ("model_executor/runner/eager_runner.py", "_execute_decode")
ENGRAM = ("layers/engram.py", "forward")
STREAM = ("layers/layer_boundary/residual/stream.py", "check")
REFUSAL = "AssertionError: engram serves extend, target-verify and decode, not 4"
CRASH = traceback(REFUSAL, ENGRAM)
ECHO = traceback(
    "RuntimeError: Connection closed by peer [10.0.0.1]:80", ("managers/scheduler.py", "sync"), rank="TP0"
)
OUTLIVED = traceback(
    "ValueError: the prompt is too long", ("managers/tokenizer_manager.py", "check"), rank=""
)


@pytest.fixture
def explain(tmp_path, capsys):
    def run(lines, encode=str.encode):
        (file := tmp_path / "server.log").write_bytes(encode("\n".join(lines)))
        status = cli.main(["explain", str(file)])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


def test_a_known_fault_among_echoes_and_errors_that_the_server_outlived(explain):
    status, said = explain([*OUTLIVED, *ECHO, *CRASH, *OUTLIVED])
    assert status == 0 and "the patch dsv4-engram-idle mends it" in said
    assert "0.5.23 is the first release" in said and "line 11, DP1 TP1 EP1" in said


def test_an_error_that_quotes_a_cause_from_which_it_was_torn(explain):
    wrapped = traceback(f"IdleStepError: rank 1 failed in an idle step: {REFUSAL}", IDLE)
    status, said = explain([*traceback(REFUSAL, ENGRAM, rank=""), "INFO: another writer", *wrapped])
    assert status == 0 and "the patch dsv4-engram-idle mends it" in said


def test_a_peer_that_waits_in_vain_for_deepep_is_an_echo(explain):
    dispatch = ("layers/moe/token_dispatcher/deepep.py", "_dispatch_core")
    waited = traceback("RuntimeError: DeepEP error: CPU recv timeout", IDLE, dispatch, rank="DP0 TP0 EP0")
    assert "dsv4-engram-idle mends it" in explain([*waited, *CRASH])[1]
    status, said = explain(waited)
    assert status == 3 and "died or fell behind" in said


@pytest.mark.parametrize(
    ("error", "setting"),
    [
        (
            "RuntimeError: Failed: Assertion error deep_ep.cpp:1105 'x.size(0) == topk_idx.size(0) and"
            " x.size(0) <= num_max_dispatch_tokens_per_rank'",
            "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK",
        ),
        (
            "AssertionError: 9000 exceeds cap SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK=8192",
            "SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK",
        ),
    ],
)
def test_an_outgrown_buffer_gets_its_setting_and_no_patch(explain, error, setting):
    status, said = explain(traceback(error, DECODE, ("layers/moe/ep_moe/layer.py", "forward")))
    assert status == 3 and f"Or raise {setting}" in said and "mends it" not in said


def test_a_traceback_that_never_ends_does_not_take_a_later_line_for_its_error(explain):
    status, said = explain([*CRASH[:-1], *itertools.repeat("Decode batch", 2000), REFUSAL, *ECHO])
    assert status == 3 and "ends before this traceback's error" in said


def test_a_chain_of_more_errors_than_python_can_recurse_through(explain):
    again = ["During handling of the above exception, another exception occurred:", *OUTLIVED]
    assert "dsv4-engram-idle mends it" in explain([*CRASH, *again * 2000])[1]


def test_standard_input(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(CRASH).encode())))
    assert cli.main(["explain"]) == 0 and "dsv4-engram-idle" in capsys.readouterr().out


@pytest.mark.parametrize(
    "prefix",
    [
        "worker-{rank}  | ",
        "[pod/sglang-0-{rank}/server] 2026-11-02T03:14:07.{time:09}Z ",
        "{rank}: ",
        "[rank{rank}]: ",
        "\x1b[36m(SGLangEngine pid=66{rank})\x1b[0m ",
        "Nov 02 03:14:07.{time} node{rank} sglang[41]: ",
    ],
)
@pytest.mark.parametrize("seed", range(5))
def test_the_lines_of_several_ranks_are_told_apart_by_their_prefixes(explain, prefix, seed):
    ranks = {1: iter(ECHO), 10: iter(CRASH), 11: iter(ECHO)}
    turns = random.Random(seed).sample([*ranks] * len(CRASH), 3 * len(CRASH))
    lines = [prefix.format(rank=rank, time=time) + next(ranks[rank]) for time, rank in enumerate(turns)]
    status, said = explain(lines)
    assert status == 0 and REFUSAL in said


@pytest.mark.parametrize(
    "saved",
    [
        lambda lines: [f"{line}\r" for line in lines],
        lambda lines: ["\ufeff" + lines[0], *lines[1:]],
        lambda lines: lines[1:],
        lambda lines: [line.replace(" ", "\xa0") for line in lines],
        lambda lines: [f"    {line}" for line in lines],
        lambda lines: [line.strip() for line in lines],
        lambda lines: [json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in lines],
        lambda lines: [f"2026-11-02T03:14:07.{n}Z stderr F {line}" for n, line in enumerate(lines)],
        lambda lines: [*lines[:2], "INFO:     127.0.0.1:52230 - GET /health 200 OK", *lines[2:]],
        lambda lines: ["x" * 3_000_000, *itertools.repeat("Decode batch", 100_000), *lines],
    ],
)
def test_a_log_as_people_save_it(explain, saved):
    status, said = explain(saved(CRASH))
    assert status == 0 and REFUSAL in said


def test_an_error_that_sglang_wraps(explain):
    words = "Unsupported BCG output type: <class 'dict'>"
    inner = traceback(f"TypeError: {words}", ("backend.py", "capture"))
    outer = traceback(f"Exception: Capture cuda graph failed: {words}", ("runner.py", "__init__"), rank="")
    status, said = explain(
        [*inner, "", "During handling of the above exception, another exception occurred:", "", *outer]
    )
    assert status == 0 and "At srt/backend.py:307 in capture" in said


@pytest.mark.parametrize(
    "lines",
    [
        traceback("AssertionError: another one", ENGRAM),
        traceback(REFUSAL, ("layers/other.py", "forward")),
        traceback("RuntimeError: bad stream", DECODE, STREAM),
        traceback("RuntimeError: bad stream", STREAM),
        traceback("RuntimeError: CUDA error: an illegal memory access was encountered", IDLE, STREAM),
        traceback("RuntimeError: Timed out waiting 1800000ms for recv", IDLE, STREAM),
        traceback(REFUSAL, ("model_executor/runner/decode_cuda_graph_runner.py", "capture"), ENGRAM),
        ["image: lmsysorg/sglang:v0.5.23", *CRASH],
        ["sglang-guards: SGLang 0.5.21: applied mhc-combine, dsv4-engram-idle", *CRASH],
        CRASH[:-1],
        ECHO,
        [*OUTLIVED, "Fatal Python error: Segmentation fault"],
    ],
)
def test_no_patch_is_guessed(explain, lines):
    status, said = explain(lines)
    assert status == 3 and "not known" in said and "mends it" not in said and "too long" not in said


def test_a_message_that_goes_on_in_the_next_line(explain):
    lines = traceback("Exception: 1 errors happen:", ("batch_overlap/two_batch_overlap.py", "filter_batch"))
    assert "overlap-verify mends it" in explain([*lines, "Field max_seq_len_host has value, but ..."])[1]


def test_the_stack_shows_the_kind_of_step(explain):
    assert "nemotron-padded-idle mends it" in explain(traceback("RuntimeError: bad stream", IDLE, STREAM))[1]


@pytest.mark.parametrize(
    "line",
    [
        "+ python -m sglang.launch_server --model-path /m --tp-size 8 --enable-dp-attention --api-key k3y",
        "server_args={'model_path': '/m', 'api_key': 'k3y', 'tp_size': 8, 'enable_dp_attention': True}",
        "server_args=ServerArgs(model_path='/m', api_key='k3y', tp_size=8, enable_dp_attention=True)",
    ],
)
def test_an_unknown_fault_gets_the_check_that_may_reproduce_it(explain, line):
    _, said = explain(["sglang: 0.5.21", line, *traceback("KeyError: 3", STREAM)])
    command = (
        "sglang-guards check --sglang 0.5.21 --stock -- --model-path /m --tp-size 8 --enable-dp-attention"
    )
    assert command in said.replace(" \\ ", " ") and "k3y" not in said


@pytest.mark.parametrize(
    "encode", [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_a_log_that_is_not_plain_text(explain, encode):
    assert explain(CRASH, encode) == (
        2,
        "sglang-guards: the log is compressed or in UTF-16: give it as plain UTF-8 text",
    )


def test_a_log_without_an_error(explain):
    assert explain(["The server is fired up"]) == (
        3,
        "sglang-guards: the log holds no traceback, and no sign of a crash",
    )
