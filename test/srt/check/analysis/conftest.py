import dataclasses
import json

import pytest
from sglang_guards.check.analysis.timeline import Timeline
from sglang_guards.launch.server.layout import Layout
from sglang_guards.trace import events


@pytest.fixture
def timeline(tmp_path):
    """Reads a trace of these events, a list for each DP rank. They all happen at time 100."""

    def read(*by_rank):
        for rank, told in enumerate(by_rank):
            lines = (
                json.dumps([type(event).__name__, 100, dataclasses.asdict(event)]) + "\n"
                for event in (events.Rank(rank, 0, rank), *told)
            )
            (tmp_path / f"{rank + 1}.jsonl").write_text("".join(lines))
        made = Timeline(tmp_path, Layout(tp=len(by_rank), attention_dp=len(by_rank)))
        made.refresh()
        return made

    return read
