"""How `make mutants` finds SGLang's guards and takes one out."""

import ast
import runpy
from pathlib import Path

guards = runpy.run_path(str(Path(__file__).parents[2] / "scripts/guards.py"))
LAYER = """
def forward(x, mode, num_tokens, width):  # Größe
    if mode.is_idle() or x.shape[0] == 0:
        return x[:width]
    x[num_tokens:] = 0
    return x[
        :num_tokens
    ]
"""


def test_each_form_is_found_and_taken_out_with_the_lines_kept():
    mutants = {guard.kind: guards["without"](guard, LAYER) for guard in guards["find"]("", ast.parse(LAYER))}
    assert {kind: ast.unparse(ast.parse(text)) for kind, text in mutants.items()} == {
        kind: ast.unparse(ast.parse(LAYER)).replace(old, new)
        for kind, old, new in (
            ("idle test", "mode.is_idle()", "False"),
            ("empty test", "x.shape[0] == 0", "False"),
            ("pad fill", "x[num_tokens:] = 0", "pass"),
            ("slice", "x[:num_tokens]", "x"),
        )
    }
    assert {text.count("\n") for text in mutants.values()} == {LAYER.count("\n")}
