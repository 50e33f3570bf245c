"""Other people's text stays text."""

import pytest
from markdown_it import MarkdownIt
from sglang_guards.common.text import markdown_code, markdown_text, printable, without_secrets

AWKWARD = [
    "# a *b* _c_ ~~d~~ <img src=x> &amp; $x$",
    "[a](b) ![c](d) <http://e.test>",
    "a | b \\| c || d \\",
    "`a` ``b`` `",
    "1. first",
    "- item",
    "> quote",
    "---",
]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[31mred\x1b[0m \x1b]0;title\x07\x9b2Jplain", "red plain"),
        ("a\nb\r\tc\u2028d", "a b  c d"),
        ("\x00\x07\x1b\x7f", r"\x00\x07\x1b\x7f"),
        ("a\u202eb\udc80\uffff", r"a\u202eb\udc80\uffff"),
        ("模型 é [bold]", "模型 é [bold]"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == shown


@pytest.mark.parametrize("text", AWKWARD)
@pytest.mark.parametrize("escape", [markdown_text, markdown_code])
@pytest.mark.parametrize("page", ["{}", "| {} |\n|---|"])
def test_markdown_reads_as_the_text(text, escape, page):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(page.format(escape(text)))
    assert tokens[0].type == ("paragraph_open" if page == "{}" else "table_open")
    (inline,) = [token for token in tokens if token.type == "inline"]
    assert {child.type for child in inline.children} <= {"text", "code_inline"}
    assert "".join(child.content for child in inline.children) == text


def test_what_github_would_link_is_code():
    text = "ask @someone at https://a.test or www.a.test about #12"
    assert markdown_text(text) == "ask `@someone` at `https://a.test` or `www.a.test` about `#12`"


def test_secrets_go_in_every_spelling_but_not_out_of_words():
    text = """sk/"long"key sk/\\"long\\"key sk%2F%22long%22key, test, latest"""
    assert without_secrets(text, ['sk/"long"key', "test", ""]) == "*** *** ***, ***, latest"
