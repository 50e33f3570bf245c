"""Puts a feature behind a setting of SGLang's, so that its commit changes nothing until that is set."""

import ast
import textwrap

from ..patching.patch import Patch
from . import imports
from .env_settings import Setting

ENVS = "from sglang.srt.environ import envs"


def with_switch(patch: Patch, settings: list[Setting]) -> list[Setting]:
    """The patch's settings, after the one that turns it on."""
    if not patch.switch:
        return settings
    title, section = patch.title or patch.name, settings[0].section if settings else ""
    return [
        Setting(patch.switch, "", False, section, f"Whether to {title[0].lower()}{title[1:]}."),
        *settings,
    ]


def around(code: str, switch: str) -> str:
    """An edit's statements."""
    return f"if envs.{switch}.get():\n{textwrap.indent(code, '    ')}"


def in_decorator(module_text: str, name: str, switch: str) -> str:
    """With the setting off, the decorator's wrapper only passes its call on."""
    functions = (node for node in ast.parse(module_text).body if isinstance(node, ast.FunctionDef))
    decorator = next(node for node in functions if node.name == name)
    (wrapper,) = (node for node in decorator.body if isinstance(node, ast.FunctionDef))
    given = wrapper.args
    arguments = [each.arg for each in (*given.posonlyargs, *given.args)]
    arguments += [f"*{given.vararg.arg}"] if given.vararg else []
    arguments += [f"{each.arg}={each.arg}" for each in given.kwonlyargs]
    arguments += [f"**{given.kwarg.arg}"] if given.kwarg else []
    guard = f"if not envs.{switch}.get():\n    return {decorator.args.args[0].arg}({', '.join(arguments)})"
    lines, first = module_text.split("\n"), wrapper.body[0]
    lines.insert(first.lineno - 1, textwrap.indent(guard, " " * first.col_offset))
    return imports.added_to("\n".join(lines), [ENVS])
