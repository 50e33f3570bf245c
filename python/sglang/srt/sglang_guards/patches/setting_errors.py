"""Refuses a `SGLANG_GUARDS_*` value that means nothing, before a command does any work."""

from collections.abc import Mapping

from ..common.errors import BadInput
from ..graphs import setting as graph_setting
from ..sdpa import setting
from . import selection


def refuse(environment: Mapping[str, str]) -> None:
    if problems := selection.read(environment).problems:
        raise BadInput(problems[0])
    try:
        graph_setting.read(environment)
        setting.validate(environment)
    except ValueError as error:
        raise BadInput(str(error)) from None
