import random
import re
from collections import defaultdict
from pathlib import Path

import pytest
from sglang_guards import cli

BEGUN = "Traceback (most recent call last):"
# With the errors that it was raised while handling.
TRACEBACK = re.compile(
    r"^Traceback .*\n(?: .*\n)+.*\n(?:(?!\[20|Traceback ).+\n)*"
    r"(?:\n(?:During handling|The above exception).*\n\nTraceback .*\n(?: .*\n)+.*\n)*",
    re.MULTILINE,
)
ECHO = f"""{BEGUN}
  File "/sglang/srt/managers/scheduler.py", line 9, in recv_requests
RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:80
"""
PREFIXES = ("worker-{0}  | ", "[pod/sglang-{0}/server] 2026-11-02T03:14:07.{1:09}Z ", "{0}: ")


def as_collected(log, prefix, chance):
    """Each rank's lines behind a prefix of its own, and all of them shuffled but for each rank's order.

    The check holds a rank that fails. So this adds what SGLang then logs: its heading, and the peers' errors.
    """
    by_writer = defaultdict(list)
    for line in TRACEBACK.sub("", log).splitlines():
        rank = re.match(r"\[[^\]]* TP(\d+)", line)
        by_writer[int(rank[1]) if rank else "launcher"].append(line)
    failures = TRACEBACK.findall(log)
    for rank, text in enumerate(chance.sample([*failures, ECHO, ECHO], len(failures) + 2)):
        by_writer[rank] += f"[2026-11-02 03:14:07 TP{rank}] Scheduler hit an exception: {text}".splitlines()
    turns = [writer for writer, lines in by_writer.items() for _ in lines]
    chance.shuffle(turns)
    return "".join(f"{prefix.format(each, n)}{by_writer[each].pop(0)}\n" for n, each in enumerate(turns))


@pytest.fixture
def explained(tmp_path, capsys):
    """The patches that `explain` names for a report's log: as it is, and as each collector would have it."""

    def run(report):
        log, named = Path(report["logs"]).read_text(errors="replace"), set()
        for text in (log, *(as_collected(log, prefix, random.Random(prefix)) for prefix in PREFIXES)):
            (file := tmp_path / "collected.log").write_text(text)
            cli.main(["explain", str(file)])
            found = re.search(r"the patch (\S+) mends it", capsys.readouterr().out)
            named.add(found and found[1])
        return named

    return run
