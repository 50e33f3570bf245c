"""The `SGLANG_GUARDS_*` environment variables, less those of the SDPA and graph policies."""

import os

DISABLE = "SGLANG_GUARDS_DISABLE"
STRICT = "SGLANG_GUARDS_STRICT"
CACHE = "SGLANG_GUARDS_CACHE"
API_KEY = "SGLANG_GUARDS_API_KEY"
REFERENCE_API_KEY = "SGLANG_GUARDS_REFERENCE_API_KEY"
KEYS = (API_KEY, REFERENCE_API_KEY)


def cache_folder() -> str:
    if chosen := os.environ.get(CACHE):
        return os.path.realpath(os.path.expanduser(chosen))
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sglang-guards")
