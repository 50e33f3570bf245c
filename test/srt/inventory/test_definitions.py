"""Finding a name in source text that is not parsed."""

import pytest
from sglang_guards.inventory.definitions import Definitions
from sglang_guards.inventory.name import Name

FILES = {
    "utils/__init__.py": "from sglang.utils.common import *\nfrom numpy import *\nfrom . import extra\n",
    "utils/common.py": "from sglang.utils import *\n\ndef is_cuda(): ...\n",
    "utils/extra.py": "class Input: ...",
    "base.py": "class Base:\n    def inherited(self): ...\n",
    "batch.py": """\
import torch.distributed as dist
from typing import TYPE_CHECKING

from .base import (
    Base as Parent,  # Not_imported
)
from sglang.base import gone_from_there

if TYPE_CHECKING:
    from sglang.utils import is_cuda

try:
    LIMIT: int = 1
except ImportError:

    def fallback(): ...


class Batch(Parent, metaclass=Meta):
    size: int = 0

    def pad(
        self,
        parameter: int,
    ):
        self.rows, self.columns = call(
            keyword=self.only_read,
        )
        local = self.compared == 1  # self.in_comment = 1
        self.register_buffer(
            "offsets", local
        )


class Other:
    elsewhere = 1
""",
}


@pytest.mark.parametrize(
    ("place", "file"),
    [
        ("utils:is_cuda", "utils/common.py"),
        ("utils:extra.Input", "utils/extra.py"),
        ("batch:Batch.inherited", "base.py"),
        *((f"batch:{name}", "batch.py") for name in ("dist", "LIMIT", "fallback", "*.elsewhere")),
        *((f"batch:Batch.{name}", "batch.py") for name in ("size", "pad", "rows", "columns", "offsets")),
    ],
)
def test_a_name_is_found_where_it_is_defined(place, file):
    assert Definitions(FILES.get).file_of(Name.at(f"sglang.{place}")) == file


@pytest.mark.parametrize(
    "place",
    [
        *("utils:is_cud", "utils:extra.Output", "missing:name", "batch:Missing.size"),
        *(f"batch:{name}" for name in ("Base", "Not_imported", "gone_from_there", "is_cuda", "pad", "local")),
        *(f"batch:Batch.{name}" for name in ("parameter", "keyword", "only_read", "compared", "in_comment")),
        *("batch:Batch.local", "batch:Batch.elsewhere", "batch:Batch.row"),
    ],
)
def test_a_mention_is_no_definition(place):
    name = Name.at(f"sglang.{place}")
    assert Definitions(FILES.get).missing([name, name._replace(is_optional=True)]) == [name]
