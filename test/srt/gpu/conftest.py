import pytest


@pytest.fixture(scope="session", autouse=True)
def real_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a real NVIDIA GPU")


@pytest.fixture(scope="session")
def hopper(real_gpu):
    import torch

    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("the faults that this expects are Hopper's")
