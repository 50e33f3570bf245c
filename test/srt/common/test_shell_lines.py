import shlex
import subprocess

import pytest
from rich.cells import cell_len
from sglang_guards.common import shell_lines


@pytest.mark.parametrize("width", [40, 41, 42, 100])
def test_a_shell_reads_the_same_words(width):
    words = ["--model-path", "/m" * 90, "--json", '{"it\'s": "$x \\ `y`"} ' * 12, "", "模型" * 60, "'" * 70]
    words += ["--tp", "2"] * 30
    lines = shell_lines.wrap(shlex.join(["printf", r"%s\n", *words]), width, "    ")
    assert max(map(cell_len, lines)) <= width
    done = subprocess.run(["sh"], input="\n".join(lines), capture_output=True, encoding="utf-8", check=True)
    assert done.stdout.splitlines() == words


def test_a_flag_stays_with_its_value():
    assert shell_lines.wrap("sglang serve --tp 2 --ep 2", 26) == ["sglang serve --tp 2 \\", "  --ep 2"]
