"""For generated scripts, our words and environment are those that a real bash hands to a stub."""

import os
import random
import subprocess
from pathlib import Path

import pytest
from sglang_guards.deployment import deployment_files

STUB = """#!/bin/bash
for word in "$@"; do printf '%s\\0' "$word"; done > "$OUT.args"
env -0 > "$OUT.env"
"""
NAMES = ("V_A", "V_B", "V_C", "V_D")
TEXTS = (
    "8",
    "a b",
    "",
    "--x=1  --y",
    "it's",
    '{"k": [1, 2]}',
    "a#b",
    "*.nothing",
    "two\nlines",
    "é$",
    "a\\b",
)


def script(chance):
    def name():
        return chance.choice(NAMES)

    def expansion():
        forms = (
            "${0}",
            "${{{0}}}",
            '${{{0}:-"d e"}}',
            "${{{0}-f}}",
            "${{{0}:+--on}}",
            "${{#{0}}}",
            "${{{0}%% *}}",
        )
        forms += (
            "${{{0}// /_}}",
            "$((N * 2 + 1))",
            "$(echo ${0})",
            "`echo x`",
            "${{list[1]}}",
            "${{list[*]}}",
        )
        return chance.choice(forms).format(name())

    def word():
        quoted = "'" + chance.choice(TEXTS).replace("'", "'\\''") + "'"
        forms = (
            quoted,
            expansion(),
            f'"{expansion()}"',
            f'p"{expansion()}"{quoted}',
            '"${list[@]}"',
            "{1..3}",
        )
        return chance.choice((*forms, "$'t\\tb'", "a\\ b", "~", "--flag", f"--flag={expansion()}"))

    def statement(depth=0):
        simple = (
            f"{name()}={word()}",
            f"export {name()}={word()}",
            f"export {name()}",
            f"export -n {name()}",
            f"unset {name()}",
            f"{name()}+={word()}",
            f"list+=({word()} {word()})",
            f': "${{{name()}:=set here}}"',
            f"N=$((N + {chance.randint(1, 3)}))",
            f"read -r {name()} {name()} <<< {word()}",
            f"printf -v {name()} '%s-' {word()}",
            f"echo {word()} > /dev/null  # it's a comment",
            chance.choice(("set -a", "set +a", "set -f", "IFS=' _'")),
        )
        if depth == 2 or chance.random() < 0.7:
            return chance.choice(simple)
        one, other = statement(depth + 1), statement(depth + 1)
        compound = (
            f"if (( N % 2 )); then\n{one}\nelse\n{other}\nfi",
            f'if [ -n "${name()}" ]; then\n{one}\nfi',
            f"if [[ ${name()} =~ (.)b ]]; then\n{name()}=${{BASH_REMATCH[1]}}\nfi",
            f'case "${name()}" in\n*a*|8) {one}\n;;\n*) {other}\n;;\nesac',
            f"for {name()} in {word()} {word()}; do\n{one}\ndone",
            f"f() {{\nlocal {name()}=$1\n{chance.choice(simple)}\n}}\nf {word()}",
            f"(\n{one}\n)",
        )
        return chance.choice(compound)

    before = chance.choice(("", f"{name()}={word()} ", f'env "{name()}={expansion()}" ', f"env -u {name()} "))
    before += (
        chance.choice(("", "nohup ", "timeout 60 ")) if before else chance.choice(("", "exec ", "command "))
    )
    program = chance.choice(("sglang serve", "$STUBS/sglang serve", '"$STUBS"/sglang serve'))
    words = "".join(chance.choice((" ", " \\\n  ")) + word() for _ in range(chance.randint(1, 6)))
    after = chance.choice(("", " > /dev/null 2>&1", " &\nwait", " | cat", " # --not-this"))
    lines = ["N=1 list=(x)", *(statement() for _ in range(chance.randint(2, 10))), "unset IFS"]
    return "\n".join([*lines, f"{before}{program} --first{words}{after}\n"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCRIPTS", 60))))
def test_words_and_environment(seed, tmp_path, monkeypatch):
    (stub := tmp_path / "sglang").write_text(STUB)
    stub.chmod(0o755)
    for name, value in {"STUBS": tmp_path, "OUT": tmp_path / "got", "V_A": "from outside"}.items():
        monkeypatch.setenv(name, str(value))
    (file := tmp_path / "serve.sh").write_text(script(random.Random(seed)))
    (server,) = deployment_files.from_files([file])
    assert not list(tmp_path.glob("got*"))

    subprocess.run(["bash", file], env=os.environ | {"PATH": f"{tmp_path}:{os.defpath}"}, check=True)
    theirs = dict(each.split("=", 1) for each in Path("got.env").read_text().split("\0")[:-1])
    ours = {name: os.environ[name] for name in os.environ if name not in server.unset} | server.environment
    assert ["serve", *server.args] == Path("got.args").read_text().split("\0")[:-1]
    assert [ours.get(name) for name in (*NAMES, "N")] == [theirs.get(name) for name in (*NAMES, "N")]
    assert not server.corrections and not server.unknown
