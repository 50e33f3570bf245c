"""Early-outs that give an mHC wrapper's usual outputs for zero tokens, with no launch and no compile."""

from collections.abc import Callable
from typing import Any

from ...patching.patch import Edit, Fault
from ...patching.upstream_fixes import empty_early_out

ON_NO_ROWS = Fault("", steps=("idle", "empty", "empty-half"))
LEFT_TO_CALLERS = (
    "The wrappers go straight to their kernels, and leave the case of no tokens to each caller. A new caller"
    " that forgets it would meet it on an idle DP rank."
)


def early_out(
    module: str,
    code: Callable[..., Any],
    params: str,
    *,
    expected_with: str | None = None,
    formerly: str = "",
    returns: str = "",
) -> Edit:
    """Puts `code` at the top of the wrapper of the same name in `sglang/kernels/ops/<module>.py`.

    `returns` is a pattern for several results, in the order in which `code` gives them.
    """
    names = (code.__name__, *formerly.split())
    path, needs = f"kernels/ops/{module}.py", (f"return {returns}",) if returns else ()
    return Edit(
        path,
        names,
        params,
        code,
        fixed=empty_early_out,
        expected_with=expected_with,
        needs=needs,
        stands_alone=True,
    )
