"""No attribute that a server's code reads is left out of the inventory because its holder is unknown."""

import ast
import builtins
import re
from pathlib import Path

import sglang_guards
import torch
from sglang_guards.inventory import uses
from sglang_guards.inventory.holders import HOLDERS
from sglang_guards.inventory.name import Name

PACKAGE = Path(sglang_guards.__file__).parent
# What our code calls the objects of torch, TileLang, FlashInfer, requests and Python's own library.
OF_LIBRARIES = """
cuda device_module dtype function kernel kind lock logger module planned pool post prim_func process reply
side skipping spec store stream wrapper
"""


def nodes_in(*folders):
    files = (file for folder in folders for file in (PACKAGE / folder).rglob("*.py"))
    return [list(ast.walk(ast.parse(file.read_text()))) for file in files if "probe" not in file.name]


def our_members():
    for node in (node for nodes in nodes_in("graphs", "patches", "patching", "sdpa") for node in nodes):
        for statement in node.body if isinstance(node, ast.ClassDef) else ():
            yield re.match(r"(?:@.*\n)*(?:def )?(\w*)", ast.unparse(statement))[1]
            yield from re.findall(r"\bself\.(\w+)(?:[:,]| =)", ast.unparse(statement))


def test_each_attribute_is_sglangs_by_its_holder_or_is_someone_elses():
    kinds = (torch.Tensor, Path, Name, *(each for each in vars(builtins).values() if isinstance(each, type)))
    not_sglangs = {*our_members(), *(name for kind in kinds for name in dir(kind))}
    strays = set()
    for nodes in nodes_in("graphs", "patches", "plugin"):
        imported = {(node.asname or node.name).partition(".")[0] for node in nodes if type(node) is ast.alias}
        for node in (node for node in nodes if isinstance(node, ast.Attribute)):
            holder = uses.last_word(node.value)
            is_imported = re.split(r"\W", ast.unparse(node))[0] in imported
            is_placed = holder in (*HOLDERS, "self", "cls", *OF_LIBRARIES.split())
            if not (is_imported or is_placed or node.attr in not_sglangs or holder == ""):
                strays.add(f"{holder}.{node.attr}")
    assert not strays, f"add each holder to holders.py, or to OF_LIBRARIES: {sorted(strays)}"
