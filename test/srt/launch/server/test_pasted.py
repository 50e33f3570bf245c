"""A command as people paste it reads as the clean one, or the stray word is named."""

import re

import pytest
from sglang_guards.common import releases
from sglang_guards.common.errors import BadInput
from sglang_guards.launch import planner
from sglang_guards.launch.options import Options
from sglang_guards.launch.server.serve_args import ServeArgs

ARGS = "--model-path M --tp 2 --attn-dp-size 2"
CLEAN = ({"X": "1"}, ["--model-path", "M", "--tp-size", "2", "--attn-dp-size", "2"])


def read(*words, added=()):
    args = ServeArgs(words, releases.locate("1.0.1"), added)
    return args.environment, args.words()


@pytest.mark.parametrize(
    "text",
    [
        f"X=1 python3 -u -m sglang.launch_server {ARGS}",
        f"export X=1 && sglang serve {ARGS}",
        f"export X=1;sglang serve {ARGS};",
        f"#!/bin/bash\r\n# Bob's server\r\nexport X=1\r\n\r\nsglang serve {ARGS}\r\n",
        "X=1 sglang serve \\\r\n  --model-path M \\ \r\n  --tp 2 \\ # two cards\r\n  --attn-dp-size 2 \\",
        "X=1 sglang serve \\ --model-path M \\ --tp 2 `# two cards` \\\n> --attn-dp-size 2",
        f"$ export X=1\n$ sglang serve {ARGS}",
        f"```bash\nX=1 sglang serve {ARGS}\n```",
        f"\ufeffX=1 sglang serve {ARGS}\u200b".replace(" ", "\u00a0"),
        "X=\u201c1\u201d python \u2013m sglang.launch_server \u2014model\u2011path \u2018M\u2019"
        " \u2013tp 2 \u2013\u2013attn-dp-size=2",
        f"X=1 sglang serve {ARGS}&",
        f"X=1 sglang serve {ARGS} 2>&1 | tee -a log",
        f"X=1 sglang serve {ARGS} >log 2>&1 </dev/null &",
        f"X=1 sglang serve {ARGS} &> 'my log'",
        'X=1 sglang serve --model-path "$MODEL" --tp ${NOT_SET:-2} --attn-dp-size 2',
    ],
)
def test_a_quoted_command(text, monkeypatch):
    monkeypatch.setenv("MODEL", "M")
    assert read(text) == CLEAN
    assert read(text, added=["--ep-size", "2"])[1] == [*CLEAN[1], "--ep-size", "2"]


@pytest.mark.parametrize(
    "words",
    [
        ["$", "X=1", "sglang", "serve", "\r", *ARGS.split(), "&"],
        [
            "X=1",
            "sglang\u00a0serve",
            "\u2014model-path",
            "\u201cM\u201d",
            " --tp\u00a02",
            "--attn-dp-size=2\r",
        ],
        ["X=1 python3 -m sglang.launch_server --model-path M", "--tp", "2", "--attn-dp-size", "2"],
    ],
)
def test_a_command_that_the_shell_has_split(words):
    assert read(*words) == CLEAN


def test_quoted_text_stays_as_it_is():
    name = "a\u00a0#b; $HOME | \u201cc\u201d > d"
    assert read(f"--served-model-name '{name}' --host <your ip> --port $(cat port)")[1] == [
        *("--served-model-name", name, "--host", "<your ip>", "--port", "$(cat port)")
    ]
    assert read(r'--served-model-name "\"a\" \$HOME \b"')[1][1] == r'"a" $HOME \b'


def test_the_offered_command_can_be_checked_in_turn(monkeypatch, tmp_path):
    monkeypatch.setenv("SGLANG_ENABLE_CP_V2", "1")
    typed = "env -u SGLANG_ENABLE_CP_V2 sglang serve --tp 2"
    made = planner.make(Options("1.0.1", preset="qwen3-30b-a3b", exact=True, serve_args=[typed]), tmp_path)
    assert made.corrected.command == typed and "SGLANG_ENABLE_CP_V2" not in made.environment


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ([f"docker run --gpus all image python -m sglang.launch_server {ARGS}"], "'docker run'"),
        ([f"cd /srv && sglang serve {ARGS}"], "'cd /srv'"),
        ([f"X=1 python3 -m sglang_router.launch_server {ARGS}"], "'python3 -m'"),
        ([f"# sglang serve {ARGS}"], "all of it is a comment"),
        ([f"sglang serve --tp 2 & sglang serve {ARGS}"], "'& sglang'"),
        (["sglang serve --tp 2 | grep ready"], "'| grep'"),
        (["sglang serve --tp 2 --port 1\ncurl localhost"], "'curl' is a stray word"),
        (["sglang serve --tp 2 --port 1 /my/model --port 2"], "'/my/model' is a stray word"),
        (["sglang serve --enable-torch-compile /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --numa-node 0 1 /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --torchao-config x /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --enable-ep-moe /my/model"], "'/my/model' is a stray word"),
        (["sglang serve --host 0.0.0.0 -model-path M"], "'-model-path' is a stray word"),
        (["sglang serve --host 0.0.0.0 $NOT_SET"], "'$NOT_SET' is a stray word"),
        (["sglang serve --model-path $NOT_SET"], "$NOT_SET does not exist"),
        (["sglang serve --tp ${NOT_SET}"], "not '${NOT_SET}'"),
        (["SGLANG_X=$NOT_SET sglang serve"], "$NOT_SET, which is not set"),
        (["sglang serve \\\n --model-path 'M"], "' on line 2 that is never closed"),
        (["X=1 --model-path M", "--tp", "2"], "--model-path is inside the value of X"),
        (["--port", "1", "--model-path M"], "'--model-path M' is a stray word"),
        (["--api-key", "=", "hunter2"], "'***' is a stray word"),
        (["--tp", "2", "--api_key hunter2"], "'--api_key ***' is a stray word"),
    ],
)
def test_a_stray_word_is_shown_and_no_preset_is_run(words, shown, tmp_path):
    with pytest.raises(BadInput, match=re.escape(shown)):
        planner.make(Options(sglang="1.0.1", serve_args=words), tmp_path)
