"""Refuses a `SGLANG_GUARDS_*` value that means nothing, before a command does any work."""

from collections.abc import Mapping

from . import settings
from .errors import BadInput
from .graphs import setting as graph_setting
from .policy import sdpa_setting


def refuse(environment: Mapping[str, str]) -> None:
    if mistakes := settings.read(environment).mistakes:
        raise BadInput(mistakes[0])
    try:
        graph_setting.wish(environment)
        sdpa_setting.validate(environment)
    except ValueError as error:
        raise BadInput(str(error)) from None
