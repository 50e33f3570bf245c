"""mhc_runner.py ROOT SHARD SHARDS OUT: calls some of the mHC wrappers on the GPU, stock and then patched."""

import contextlib
import hashlib
import json
import sys
from pathlib import Path

import torch
from sglang_guards import plugin
from sglang_guards.patches.shared import mhc_probe
from sglang_guards.patching import source


def fingerprint(value):
    if isinstance(value, torch.Tensor):
        data = value.contiguous().flatten().view(torch.uint8).cpu().numpy()
        return [list(value.shape), str(value.dtype), hashlib.sha256(data).hexdigest()]
    return [fingerprint(item) for item in value] if isinstance(value, tuple) else repr(value)


def attempt(function, *args):
    try:
        result = function(*args)
        torch.cuda.synchronize()
        return {"result": fingerprint(result)}
    except Exception as error:
        # CUDA keeps a refused launch's error for whoever asks next.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device="cuda")
        return {"error": f"{type(error).__name__}: {error}"}


def outcomes(target):
    major, minor = torch.cuda.get_device_capability()
    sample = mhc_probe.SAMPLES[target]
    counts = sample.counts if 10 * major + minor >= sample.min_sm else ()
    return {count: attempt(mhc_probe.call, target, count) for count in (*counts, 0)}


def main(root, shard, shards, out):
    sys.path.insert(0, root)
    targets = []
    for target in mhc_probe.SAMPLES:
        module, name = target.split(":")
        if source.find(source.read(root, module.split(".", 1)[1].replace(".", "/") + ".py") or "", name):
            targets.append(target)
    results = {target: {"stock": outcomes(target)} for target in targets[int(shard) :: int(shards)]}
    plugin.load()
    for target, result in results.items():
        result.update(patched=outcomes(target), probe=attempt(mhc_probe.probe, target))
    Path(out).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
