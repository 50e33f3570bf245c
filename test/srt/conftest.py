from dataclasses import dataclass
from pathlib import Path

import pytest

from sglang_guards import releases

SUPPORTED = ("0.5.20", "0.5.21", "0.5.22", "0.5.23", "1.0.1")


@dataclass(frozen=True)
class Release:
    version: str
    root: Path


@pytest.fixture(scope="session", params=SUPPORTED)
def release(request):
    """Each supported SGLang release, as published."""
    return Release(request.param, releases.locate(request.param))
