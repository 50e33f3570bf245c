"""Stands in for the libraries that decode and resample a sound, which the simulation does not install."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...inventory import hooked
from ...trace import hooking

PASSES_ON = (Exception,)  # What SGLang says of the sound.
_USUAL_RATE = 16000


def install() -> None:
    hooking.wrap(hooked.LOAD_AUDIO, _load)


def _load(load: Callable[..., Any], audio_file: Any, sr: int | None = None, *args: Any, **kwargs: Any) -> Any:
    try:
        return load(audio_file, sr, *args, **kwargs)
    except ModuleNotFoundError:
        # The check only ever sends a second of silence.
        return np.zeros(sr or _USUAL_RATE, np.float32)
