"""Steps that a CUDA graph may or may not capture. Run as a script, it tries one and prints how that ended."""

import sys

import torch

# How each ended on a real H100 with torch 2.11.
FINE, WAITS = "captured", "CUDA error: operation not permitted when stream is capturing"
EVENT = "CUDA error: operation not permitted on an event last recorded in a capturing stream"
PAGEABLE = (
    "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned"
)
# `x` and `index` are on the device, `host` is pageable and `pinned` is not.
STEPS = {
    "item": ("x.sum().item()", WAITS),
    "bool": ("bool(x[0] > 0)", WAITS),
    "tolist": ("index.tolist()", PAGEABLE),
    "to-host": ("x.cpu()", PAGEABLE),
    "to-host-not-blocking": ("host.copy_(x, non_blocking=True)", PAGEABLE),
    "to-pinned": ("pinned.copy_(x)", WAITS),
    "to-pinned-not-blocking": ("pinned.copy_(x, non_blocking=True)", FINE),
    "to-new-pinned": ("x.to('cpu', non_blocking=True)", FINE),
    "from-list": ("torch.tensor([1, 2], device='cuda')", PAGEABLE),
    "from-host": ("x.copy_(host)", PAGEABLE),
    "from-host-not-blocking": ("x.copy_(host, non_blocking=True)", PAGEABLE),
    "from-pinned": ("x.copy_(pinned)", WAITS),
    "from-pinned-not-blocking": ("x.copy_(pinned, non_blocking=True)", FINE),
    "moved-from-pinned": ("pinned[:2].to('cuda', non_blocking=True)", FINE),
    "index-by-list": ("x[[0, 1]]", PAGEABLE),
    "index-by-tensor": ("x[index]", FINE),
    "set-one": ("x[0] = 5", PAGEABLE),
    "set-slice": ("x[:2] = 5", FINE),
    "set-by-tensor": ("x[index] = 5", PAGEABLE),
    "set-by-mask": ("x[x > 1] = 5", FINE),
    "select-by-mask": ("x[x > 1]", WAITS),
    "nonzero": ("index.nonzero()", WAITS),
    "masked-select": ("x.masked_select(x > 1)", WAITS),
    "unique": ("index.unique()", WAITS),
    "bincount": ("index.bincount()", PAGEABLE),
    "repeat": ("index.repeat_interleave(index)", WAITS),
    "repeat-to-a-size": ("index.repeat_interleave(index, output_size=3)", FINE),
    "equal": ("torch.equal(x, x + 1)", WAITS),
    "host-scalar": ("x * torch.tensor(2.0)", FINE),
    "where": ("torch.where(x > 1, x, 0.0)", FINE),
    "full": ("torch.full((4,), 1.0, device='cuda')", FINE),
    "synchronize": ("torch.cuda.synchronize()", WAITS),
    "stream-synchronize": ("torch.cuda.current_stream().synchronize()", WAITS),
    "event-synchronize": ("torch.cuda.current_stream().record_event().synchronize()", EVENT),
}


def outcome(name):
    names = {"torch": torch, "x": torch.arange(4.0, device="cuda"), "host": torch.ones(4)}
    names |= {"index": torch.tensor([1, 2], device="cuda"), "pinned": torch.ones(4, pin_memory=True)}
    exec(STEPS[name][0], names)
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            exec(STEPS[name][0], names)
    except RuntimeError as error:
        return str(error.__context__ or error).partition("\n")[0]
    return "captured"


if __name__ == "__main__":
    print(outcome(sys.argv[1]))
