"""Which SGLang release a container image holds, where its name says so."""

import re

# Other images count their own versions: Dynamo's sglang-runtime:1.0.1, or NVIDIA's sglang:25.10.
_OFFICIAL = re.compile(r"(?:^|[/#+])sglang[:+]v?(\d\.\d+\.\d+(?:rc\d+)?(?:\.post\d+)?)(?![\d]|\.\d)")


def release(image: str | None) -> str | None:
    found = _OFFICIAL.search(image or "")
    return found[1] if found else None
