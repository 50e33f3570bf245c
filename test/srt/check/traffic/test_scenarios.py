from collections import Counter

import pytest
from sglang_guards.check.traffic import scenarios
from sglang_guards.launch.server.layout import Layout


@pytest.mark.parametrize("name", ["uneven", "no-graph"])
def test_on_several_nodes_the_first_rank_also_decodes_beside_a_busier_one(name):
    layout = Layout(tp=16, attention_dp=2, nodes=2)
    fixed = {each.name: each for each in scenarios.for_layout(layout, scenarios.Traits(has_values=False))}
    loads = [
        Counter(prompt.dp_rank for prompt in each.prompts if prompt.new_tokens > 1)
        for each in fixed[name].rounds
    ]
    assert {0: 1, 1: 2} in loads and {0: 2, 1: 1} in loads
