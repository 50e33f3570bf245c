"""The manual's table of faults is the patches' own, and its links lead somewhere."""

import re
from pathlib import Path

import fault_table
import pytest
from sglang_guards.patches import PATCHES

ROOT = Path(__file__).parents[2]


def test_the_table_of_faults_is_current():
    assert [patch.name for patch in PATCHES if not patch.models] == []
    assert fault_table.PAGE.read_text("utf-8") == fault_table.page(), "run scripts/fault_table.py"


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"^AssertionError|q\.shape\[0\]", ["AssertionError", "q.shape[0]"]),
        (r"size of (the )?tensor|== idx\S+size", ["size of the tensor", "== idx...size"]),
        (r"type\(s\) for \*: .*, not", ["type(s) for *: ..., not"]),
        (r"glm(4v|_ocr)\.py", ["glm4v.py"]),
    ],
)
def test_an_errors_pattern_becomes_text_to_search_for(pattern, words):
    assert fault_table.wordings(pattern) == words


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {"", *(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)}


def test_every_link_within_the_manual_has_its_target():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.is_file() or anchor not in anchors(target):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
