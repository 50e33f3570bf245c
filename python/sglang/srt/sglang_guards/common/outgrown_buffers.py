"""Advice for a batch that outgrew the experts' all-to-all buffer, whose size is the operator's to set."""

import re

# SGLang's own errors name the setting. DeepEP's assertion does not.
_NAMED = re.compile(r"\bSGLANG_\w+_NUM_MAX(?:_DISPATCH)?_TOKENS_PER_RANK\b")
_DEEP_EP = "x.size(0) <= num_max_dispatch_tokens_per_rank"
_DEEP_EP_SETTING = "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK, to 1024 at most"


def advice(error: str) -> str | None:
    if named := _NAMED.search(error):
        setting = named[0]
    elif _DEEP_EP in error:
        setting = _DEEP_EP_SETTING
    else:
        return None
    return (
        "This error comes when a rank's batch has more tokens than the experts' all-to-all buffer."
        " Lower --cuda-graph-max-bs-decode and --max-running-requests, or for a prefill"
        f" --chunked-prefill-size. Or raise {setting}."
    )
