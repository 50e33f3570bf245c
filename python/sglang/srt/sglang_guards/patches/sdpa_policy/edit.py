"""The model loader, which every process that runs a model goes through."""

from ...patching.patch import Edit, Fault, Patch


def get_model_loader() -> None:
    from sglang.srt.runtime_context import get_context, get_exec

    from ...sdpa import install
    from ...sdpa.setting import follow_server

    if get_context().is_config_namespace_published("exec"):
        follow_server(get_exec().deterministic.enable_deterministic_inference)
    # Torch's own choice of cuDNN attention crashes on SM 10.7, and builds a plan for every new shape.
    install()


PATCH = Patch(
    name="sdpa-policy",
    group="sdpa",
    models="Any on torch's attention",
    title="Choose the SDPA backend by GPU and workload",
    reason="Torch prefers cuDNN attention, which crashes on SM 10.7 and builds a plan for every new shape.",
    cause=(
        "Models that call `scaled_dot_product_attention` get torch's choice of backend, which is cuDNN on"
        " recent GPUs. Torch does not fall back where cuDNN builds no plan, and does not weigh the cost of a"
        " plan for each new shape."
    ),
    report="https://github.com/NVIDIA/TensorRT-LLM/issues/20586",
    edits=(
        Edit(
            "srt/model_loader/loader.py", ("get_model_loader",), "load_config model_config", get_model_loader
        ),
    ),
    mends=Fault("cuDNN Frontend error", raised_in=()),
    switch="SGLANG_ENABLE_SDPA_POLICY",
)
