"""The eager runner's idle steps."""

from ...patching.patch import Edit, Patch
from .idle_step import guard_idle_step

PATCH = Patch(
    name="eager-idle-step",
    group="runner",
    models="Any",
    title="Skip empty TileLang launches in idle steps, and explain failures",
    reason="One unguarded TileLang kernel kills an idle rank, with an error that does not say it was idle.",
    cause=(
        "A kernel that launches a block for each row gets an empty grid on an idle rank. Triton skips such"
        " a launch but TileLang raises, so each TileLang wrapper needs a guard of its own."
    ),
    report="https://github.com/sgl-project/sglang/issues/38952",
    edits=(
        Edit(
            "srt/model_executor/runner/eager_runner.py",
            ("EagerRunner.execute",),
            "self forward_batch pp_proxy_tensors? kwargs?",
            guard_idle_step,
            decorates=True,
        ),
    ),
    switch="SGLANG_ENABLE_IDLE_STEP_GUARD",
)
