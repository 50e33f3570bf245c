"""Recognises a file that an earlier check wrote. No other file is ever removed or replaced."""

import re
import tarfile
from pathlib import Path

LOG_FILES = ("checked-server.log", "trace.tar.gz", "ran-config.json")
MARKDOWN_END = "Written by `sglang-guards check --markdown`."
_END_BYTES = 4096
# Both ends count, as a user may have written notes above or below a result.
_FORMS = (
    (rb'\{\s*"format": \d+,\s*"verdict": "(pass|fault|unknown)",\s*"on": ', rb"\}"),
    (
        rb'<testsuites>\s*<testsuite name="SGLang [^<]*>\s*'
        rb'(<properties>\s*<property name="corrections"|<testcase classname="sglang-guards")',
        rb"</testsuites>",
    ),
    (rb"## (PASS|FAULT|UNKNOWN)\b", re.escape(MARKDOWN_END).encode()),
)


def is_result(file: Path) -> bool:
    try:
        if file.name in LOG_FILES:
            # A profiler's archive may have the same name. The other two names are the check's own.
            return file.name != LOG_FILES[1] or _is_trace(file)
        with file.open("rb") as opened:
            start = opened.read(_END_BYTES)
            opened.seek(max(0, file.stat().st_size - _END_BYTES))
            end = opened.read(_END_BYTES)
    except (OSError, EOFError, tarfile.TarError):
        return False
    return any(re.match(first, start) and re.search(last + rb"\s*\Z", end) for first, last in _FORMS)


def _is_trace(file: Path) -> bool:
    with tarfile.open(file) as archive:
        return all(re.fullmatch(r"\.|\./\d+\.\w+", member.name) for member in archive)
