"""The part of `status` that says which SDPA rules apply on this machine."""

from __future__ import annotations

import importlib.util
import os

from . import cudnn_faults, setting
from .choice import CudnnPreference
from .cudnn_faults import Device


def survey() -> dict[str, list[str]]:
    """The rules for each kind of GPU here."""
    return _survey_with_torch(setting.preference()) if _may_have_gpu() else {}


def render(survey: dict[str, list[str]]) -> str:
    if not survey:
        return "\nSDPA: torch sees no NVIDIA GPU here, so no rule applies"
    return "".join(f"\nSDPA on {device}:" + "\n  ".join(["", *rules]) for device, rules in survey.items())


def rules(device: Device, preference: CudnnPreference, preferred: bool, *, flash3: bool) -> list[str]:
    """Given whether torch by itself would pick cuDNN, and whether FlashAttention 3 loads."""
    found = []
    if fault := cudnn_faults.fault(device, one_query=True):
        found.append(f"broken: {fault}; such calls go to another backend, or fail if only cuDNN is allowed")
    if preference is not CudnnPreference.NOTHING:
        found.append(
            f"setting: {setting.NAME} {'asks for' if preference is CudnnPreference.ONLY else 'forbids'} cuDNN"
        )
    elif preferred and not cudnn_faults.builds_no_plan(device):
        found += [
            "growing KV: flash for a decode step",
            "varying shapes: cuDNN once a shape has recurred enough, or is large enough, to pay for its plan",
        ]
        if flash3 and device.capability[0] == 9:
            found.append("FlashAttention 3: used for large calls with no mask")
    return found or ["none: torch does not prefer cuDNN here, so its choice stands"]


def _may_have_gpu() -> bool:
    """Importing torch takes seconds, so look for the driver first. The second file is WSL's."""
    has_driver = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
    return has_driver and importlib.util.find_spec("torch") is not None


def _survey_with_torch(preference: CudnnPreference) -> dict[str, list[str]]:
    import torch

    from . import entry, machine

    if torch.version.cuda is None or not (devices := sorted(machine.devices(), key=str)):
        return {}
    if entry.load_router() is None:
        rule = "fallback: cuDNN is switched off if it is broken or forbidden, and torch chooses the rest"
        return {str(device): [rule] for device in devices}
    from . import backends, flash3

    preferred, loads = backends.prefers_cudnn(), flash3.library() is not None
    return {str(device): rules(device, preference, preferred, flash3=loads) for device in devices}
