"""Every layer must launch what the backend's own Python would have launched for it."""

from types import SimpleNamespace

import pytest
import torch
from sglang_guards.graphs.repeated_kernel import Layer, RepeatedKernel


def scale(plan, q, out, factor):
    out.copy_(q * factor + plan)


def negate(plan, q, out, factor):
    out.copy_(-q * factor + plan)


def usual(module, plan, q, out, factor):
    module.scale(plan, q.view(-1), out, factor)
    return out


def another_kernel(module, plan, q, out, factor):
    module.negate(plan, q.view(-1), out, factor)
    return out


def another_query(module, plan, q, out, factor):
    return usual(module, plan, q * plan, out, factor)


def a_step_after(module, plan, q, out, factor):
    return usual(module, plan, q, out, factor) + 7


def two_launches(module, plan, q, out, factor):
    return usual(module, plan, usual(module, plan, q, out, factor), out, factor)


def no_launch(module, plan, q, out, factor):
    return q + factor


@pytest.mark.parametrize("when_long", [another_kernel, another_query, a_step_after, two_launches, no_launch])
def test_it_follows_a_switch_both_ways(when_long):
    wrapper = SimpleNamespace(_cached_module=(module := SimpleNamespace(scale=scale, negate=negate)))
    queries, outputs, in_python = torch.zeros(3, 2), torch.zeros(3, 2), []

    def layer(number):
        def attend(forward_batch):
            in_python.append(number)
            way, plan = forward_batch
            return way(wrapper._cached_module, plan, queries[number], outputs[number], 0.5 + number)

        return Layer(
            lambda: queries[number].add_(1 + number), attend, outputs[number], outputs[number].data_ptr()
        )

    repeated, calls = RepeatedKernel(wrapper, [layer(number) for number in range(3)]), []
    for step, way in enumerate([usual, usual, when_long, when_long, usual, usual]):
        plan = torch.tensor(2.0 + step)
        in_python.clear()
        repeated.run((way, plan))
        calls.append(len(in_python))
        expected = [way(module, plan, queries[n], torch.zeros(2), 0.5 + n) for n in range(3)]
        assert torch.equal(outputs, torch.stack(expected))
    assert (calls[:3], calls[4:]) == ([3, 1, 3], [3, 1])
    assert wrapper._cached_module is module
