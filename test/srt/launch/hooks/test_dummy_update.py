from types import SimpleNamespace

import pytest
import torch
from sglang_guards.launch.hooks import dummy_update


def transposes(model):
    model.weight = torch.nn.Parameter(model.weight.t())


def fails_halfway(model):
    model.weight.data, model.is_packed = torch.zeros(1), True
    raise KeyError("scale")


def updated(model, process):
    def update(_):
        process(model)
        return True, "done"

    return dummy_update._update(update, SimpleNamespace(get_model=lambda: model))


@pytest.mark.parametrize("process", [transposes, fails_halfway])
def test_processing_that_cannot_run_twice_is_declined_and_undone(process):
    model = torch.nn.Linear(2, 3)
    weight, address = model.weight, model.weight.data_ptr()
    is_done, message = updated(model, process)
    assert not is_done and "the simulation cannot" in message
    assert model.weight is weight and weight.data_ptr() == address and not hasattr(model, "is_packed")


def test_a_weight_that_is_replaced_by_its_like_stays_replaced():
    model, fresh = torch.nn.Linear(2, 3), torch.nn.Parameter(torch.zeros(3, 2))
    assert updated(model, lambda model: setattr(model, "weight", fresh))[0] and model.weight is fresh
