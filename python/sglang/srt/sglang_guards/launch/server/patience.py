"""Lifts SGLang's time limits, which would make a verdict depend on this machine's speed.

A first compilation, or 32 ranks on two cores, would pass for a hang. `--timeout` is what ends a real one.
"""

from ..hooks.setup import DAY_SECONDS
from .serve_args import ServeArgs

_SETTINGS = (
    "SGLANG_WARMUP_TIMEOUT",
    "SGLANG_UVICORN_WORKER_HEALTHCHECK_TIMEOUT",
    "SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT",
    "SGLANG_DISAGGREGATION_WAITING_TIMEOUT",
    "SGLANG_DISAGGREGATION_HEARTBEAT_MAX_FAILURE",
)
# These are off unless the user sets them. They stay on, so that their code still runs.
_OPTIONAL_SETTINGS = ("SGLANG_REQ_WAITING_TIMEOUT", "SGLANG_REQ_RUNNING_TIMEOUT")
_OPTIONAL_FLAGS = ("--soft-watchdog-timeout",)


def lift_limits(args: ServeArgs, environment: dict[str, str]) -> None:
    day = str(DAY_SECONDS)
    for flag in ("--watchdog-timeout", "--dist-timeout", *args.options.keys() & _OPTIONAL_FLAGS):
        args.options[flag] = [day]
    environment |= dict.fromkeys((*_SETTINGS, *environment.keys() & _OPTIONAL_SETTINGS), day)
