"""`attention-pad-rows` claims every idle return of attention, so each release is searched for them."""

import ast
import re

from sglang_guards.patches.attention_pad_rows.edit import PATCH
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.edit import edited_text
from sglang_guards.patching.patch import PatchState

# Memory that nothing has written, unless it is plainly for no rows.
UNWRITTEN = re.compile(r"(new_empty|empty_like|torch\.empty)\((?!\(?0\b)")
IDLE = re.compile(r"is_idle\b|\.IDLE\b")


def unwritten_idle_returns(text):
    """The lines at which a branch for idle batches returns such memory, directly or through a name."""
    if not (IDLE.search(text) and UNWRITTEN.search(text)):
        return []
    lines = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.If) and IDLE.search(test := ast.unparse(node.test)):
            branch = node.orelse if re.search(r"not [\w.]*is_idle", test) else node.body
            inside = [each for statement in branch for each in ast.walk(statement)]
            returns = [each for each in inside if isinstance(each, ast.Return)]
            returned = {name for each in returns for name in re.findall(r"\w+", ast.unparse(each))}
            named = [e for e in inside if isinstance(e, ast.Assign) and ast.unparse(e.targets[0]) in returned]
            lines += [each.lineno for each in returns + named if UNWRITTEN.search(ast.unparse(each))]
    return lines


def test_the_search_knows_the_forms():
    assert unwritten_idle_returns("if m.is_idle():\n if a:\n  return q.new_empty(n, 4)") == [3]
    assert unwritten_idle_returns("if m == Mode.IDLE:\n o = torch.empty_like(q)\n return o, None") == [2]
    assert unwritten_idle_returns("if not m.is_idle():\n pass\nelse:\n return torch.empty(n)") == [4]
    assert unwritten_idle_returns("if m.is_idle():\n return q.new_empty(0, 4)") == []


def test_no_backend_or_model_leaves_an_idle_ranks_rows_unwritten(release):
    package = release.root / "sglang"
    folders = [package / "srt" / name for name in ("layers", "models", "hardware_backend")]
    files = [file for folder in folders for file in folder.rglob("*.py")]
    texts = {str(file.relative_to(package)): file.read_text("utf-8") for file in files}
    stock = {path for path, text in texts.items() if unwritten_idle_returns(text)}
    assert len(stock) >= 5

    (planned,) = assess(release.root, [PATCH])
    for judged in (each for each in planned.edits if each.state is PatchState.APPLIED):
        texts[judged.edit.path] = edited_text(texts[judged.edit.path], judged.target.name, judged.edit)
    assert {path: lines for path in stock if (lines := unwritten_idle_returns(texts[path]))} == {}
