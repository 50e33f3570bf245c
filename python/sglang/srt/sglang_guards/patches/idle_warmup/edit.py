"""The HTTP server's startup warmup."""

from typing import Any

from ...patching.patch import Edit, Patch

# Of the warmup's requests. SGLang ignores a field that it does not know.
_FIELDS = ("input_ids", "routed_dp_rank", "sampling_params", "stream", "bootstrap_host", "bootstrap_room")


def _execute_server_warmup(server_args: Any) -> Any:
    from .warmup import warm_up_idle_ranks

    # This comes first because the warmup below ends by marking the server as up.
    if not warm_up_idle_ranks(server_args):
        return False


PATCH = Patch(
    name="idle-warmup",
    group="warmup",
    models="Any",
    title="Make every DP-attention rank idle during warmup",
    reason="Warmup may keep every DP rank busy, so a ready server can die on its first lone request.",
    cause=(
        "The warmup sends one prompt to each DP rank, so it is a race whether any rank runs an idle step"
        " before the server reports that it is ready."
    ),
    edits=(
        Edit(
            "srt/entrypoints/http_server.py",
            ("_execute_server_warmup",),
            "server_args",
            _execute_server_warmup,
            also_uses=tuple(f"sglang.srt.managers.io_struct:GenerateReqInput.{name}" for name in _FIELDS),
        ),
    ),
    switch="SGLANG_ENABLE_IDLE_WARMUP",
)
