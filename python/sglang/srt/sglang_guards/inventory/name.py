"""One module, function, class or attribute of SGLang's."""

from __future__ import annotations

from typing import NamedTuple


class Name(NamedTuple):
    places: tuple[str, ...]
    """Each as `module:function` or `module:Class.attribute`. One that holds it is enough.

    `*` stands for any class of the module.
    """
    is_optional: bool = False
    """Whether our code does without it: a supported release lacks it, or no verdict rests on it."""

    @classmethod
    def at(cls, *places: str, is_optional: bool = False) -> Name:
        return cls(places, is_optional)

    def __str__(self) -> str:
        module, _, path = self.places[0].partition(":")
        return f"{path.removeprefix('*.')} in {module}"
