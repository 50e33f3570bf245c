"""The model loader, which every process that runs a model goes through."""

from ...patching.patch import Edit, Patch


def get_model_loader() -> None:
    from ...sdpa.entry import install

    # Torch's own choice of cuDNN attention crashes on SM 10.7, and builds a plan for every new shape.
    install()


PATCH = Patch(
    name="sdpa-policy",
    group="sdpa",
    title="Choose the SDPA backend by GPU and workload",
    reason="Torch prefers cuDNN attention, which crashes on SM 10.7 and builds a plan for every new shape.",
    report="https://github.com/NVIDIA/TensorRT-LLM/issues/20586",
    edits=(
        Edit(
            "srt/model_loader/loader.py", ("get_model_loader",), "load_config model_config", get_model_loader
        ),
    ),
    probe="sdpa_policy.probe",
    raised_in=(),
    symptom="cuDNN Frontend error",
    support=(
        "sdpa/cudnn_faults.py",
        "sdpa/choice.py",
        "sdpa/costs.py",
        "sdpa/setting.py",
        "sdpa/__init__.py",
        "sdpa/cudnn_api.py",
        "sdpa/entry.py",
        "sdpa/kernels.py",
        "sdpa/machine.py",
        "sdpa/router.py",
        "sdpa/shared_plan.py",
    ),
)
