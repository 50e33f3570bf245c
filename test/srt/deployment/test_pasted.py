"""A command as people paste it reads as the clean one, or the stray word is named."""

import re
from pathlib import Path

import pytest
from sglang_guards.common.errors import BadInput
from sglang_guards.deployment import typed_command
from sglang_guards.launch import planner
from sglang_guards.launch.options import Options

ARGS = "--model-path M --tp 2 --attn-dp-size 2"
CLEAN = ({"X": "1"}, ARGS.split())


def typed(*words):
    (server,) = typed_command.from_words(words)
    return (server.environment, [*server.args, *server.added]), server.corrections


@pytest.mark.parametrize(
    "text",
    [
        f"X=1 python3 -u -m sglang.launch_server {ARGS}",
        f"X=1 {ARGS}",
        f"X=1 serve {ARGS}",
        f"export X=1 && cd /srv && sglang serve {ARGS}",
        f"export X=1;sglang serve {ARGS};",
        f"# Bob\u2019s \u201cserver\u201d \u2013tp\nX=1 sglang serve {ARGS}&",
        f"X=1 sglang serve {ARGS} 2>&1 | tee -a log",
        f"X=1 sglang serve {ARGS} >log 2>&1 </dev/null &",
        f"X=1 sglang serve {ARGS} &> 'my log'",
        "X=1 sglang serve --model-path M `# two cards` \\\n --tp 2 --attn-dp-size 2",
        'X=1 sglang serve --model-path "$MODEL" --tp ${NOT_SET:-2} --attn-dp-size 2',
    ],
)
def test_a_quoted_command(text, monkeypatch):
    monkeypatch.setenv("MODEL", "M")
    assert typed(text) == (CLEAN, [])


@pytest.mark.parametrize(
    "words",
    [
        [f"#!/bin/bash\r\n# Bob's server\r\nexport X=1\r\n\r\nsglang serve {ARGS}\r\n"],
        ["X=1 sglang serve \\\r\n  --model-path M \\ \r\n  --tp 2 \\ # two cards\r\n  --attn-dp-size 2 \\"],
        ["X=1 sglang serve \\ --model-path M \\ --tp 2 \\\n> --attn-dp-size 2"],
        [f"$ export X=1\n$ sglang serve {ARGS}"],
        [f"```bash\nX=1 sglang serve {ARGS}\n```"],
        [f"\ufeffX=1 sglang serve {ARGS}\u200b".replace(" ", "\u00a0")],
        [
            "X=\u201c1\u201d python \u2013m sglang.launch_server \u2014model\u2011path \u2018M\u2019"
            " \u2013tp 2 \u2013\u2013attn-dp-size 2"
        ],
        ["$", "X=1", "sglang", "serve", "\r", *ARGS.split(), "&"],
        [
            "X=1",
            "sglang\u00a0serve",
            "\u2014model-path",
            "\u201cM\u201d",
            " --tp\u00a02",
            "--attn-dp-size",
            "2\r",
        ],
    ],
)
def test_what_bash_would_stumble_on_is_a_correction(words):
    server, corrections = typed(*words)
    assert server == CLEAN and corrections


def test_words_after_a_quoted_command():
    assert typed("X=1 python3 -m sglang.launch_server --model-path M", *ARGS.split()[2:]) == (CLEAN, [])


def test_exact_refuses_a_script_from_windows(save, tmp_path):
    file = save("serve.sh", "sglang serve \\\r\n --tp 2\r\n")
    with pytest.raises(
        BadInput, match=r"Windows line ends become plain ones\. Corrected, it is: sglang serve --tp 2"
    ):
        planner.make(Options("1.0.1", exact=True, sources=[file]), tmp_path)


def test_quoted_text_stays_as_it_is():
    name = "a\u00a0#b; $HOME | \u201cc\u201d > d"
    assert typed(f"--served-model-name '{name}' --host <your ip>")[0][1] == [
        *("--served-model-name", name, "--host", "<your ip>")
    ]
    assert typed(r'--served-model-name "\"a\" \$HOME \b"')[0][1][1] == r'"a" $HOME \b'


def test_the_offered_command_can_be_checked_in_turn(monkeypatch, tmp_path):
    monkeypatch.setenv("SGLANG_ENABLE_CP_V2", "1")
    typed = "env -u SGLANG_ENABLE_CP_V2 sglang serve --tp 2"
    made = planner.make(Options("1.0.1", preset="qwen3-30b-a3b", exact=True, serve_args=[typed]), tmp_path)
    assert made.corrected.command == typed and "SGLANG_ENABLE_CP_V2" not in made.environment


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ([f"X=1 python3 -m sglang_router.launch_server {ARGS}"], "starts no SGLang server"),
        (["python3", "-m", "sglang_router.launch_server", "--tp", "2"], "starts no SGLang server"),
        ([f"# sglang serve {ARGS}"], "starts no SGLang server"),
        (["sglang serve --tp 2 --port 1 /my/model --port 2"], "'/my/model' is a stray word"),
        (["sglang serve --enable-torch-compile /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --numa-node 0 1 /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --torchao-config x /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --enable-ep-moe /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --host 0.0.0.0 -model-path M"], "'-model-path' is a stray word"),
        (["sglang serve --host 0.0.0.0 $(more-flags)"], "'$(more-flags)' is a stray word"),
        (["sglang serve --model-path $NOT_SET"], "--model-path has no value, as $NOT_SET is not set"),
        (['sglang serve --tp "${NOT_SET}"'], "--tp-size has no value, as $NOT_SET is not set"),
        (["SGLANG_X=$NOT_SET sglang serve"], "SGLANG_X has no value, as $NOT_SET is not set"),
        (["sglang serve --tp $(nproc)"], "--tp-size depends on $(nproc)"),
        (["sglang serve \\\n --model-path 'M"], "line 2: unexpected EOF while looking for matching"),
        (["X=1 --model-path M", "--tp", "2"], "--model-path is inside the value of X"),
        (["--port", "1", "--model-path M"], "'--model-path M' is a stray word"),
        (["--api-key", "=", "hunter2"], "'***' is a stray word"),
        (["--tp", "2", "--api_key hunter2"], "'--api_key ***' is a stray word"),
    ],
)
def test_a_stray_word_is_shown_and_no_preset_is_run(words, shown, tmp_path):
    with pytest.raises(BadInput, match=re.escape(shown)):
        planner.make(Options(sglang="1.0.1", serve_args=words), tmp_path)


def test_a_message_that_looks_pasted_is_no_correction(read):
    text = "cat <<E\n$ run <model> it's\nE\necho \u201cup\u201d\nsglang serve --tp 2 \\\n"
    assert read(text)[0].corrections == []


def test_files_from_windows_that_a_script_reads(read):
    Path("env.sh").write_text("export SGLANG_A=1\n", "utf-16", newline="\r\n")
    (server,) = read("source env.sh; sglang serve")
    assert server.environment == {"SGLANG_A": "1"} and "in env.sh, Windows" in server.corrections[0]
