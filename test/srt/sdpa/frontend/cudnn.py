"""Takes the place of `nvidia-cudnn-frontend`, which needs a GPU.

Like cuDNN it knows a call only by the strides that were declared and the addresses that it is given.
"""

import ctypes
import json
import os
import pickle
from types import SimpleNamespace

data_type = SimpleNamespace(HALF="float16", BFLOAT16="bfloat16", FLOAT="float32", INT32="int32")
heur_mode = SimpleNamespace(A="A")
attention_implementation = SimpleNamespace(COMPOSITE="composite")
__version__ = "1.25.0"


def backend_version():
    import torch

    return torch.backends.cudnn.version()


def create_device_properties(device):
    return SimpleNamespace(serialize=lambda: json.dumps({"deviceVer": 900}))


def create_handle():
    return SimpleNamespace(stream=None)


def set_stream(handle, stream):
    handle.stream = stream


class Tensor(SimpleNamespace):
    ragged_offset = None

    def __getattr__(self, name):
        if not name.startswith("set_"):
            raise AttributeError(name)
        return lambda value: setattr(self, name.removeprefix("set_"), value) or self

    def view(self, pointers, sizes, start=0):
        import torch

        dtype = getattr(torch, self.data_type)
        assert pointers[self.uid] % 16 == 0 and all(a <= b for a, b in zip(sizes, self.dim, strict=True))
        count = start + 1 + sum((size - 1) * step for size, step in zip(sizes, self.stride, strict=True))
        memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(pointers[self.uid])
        return torch.frombuffer(memory, dtype=dtype).as_strided(sizes, self.stride, start)

    def numbers(self, pointers):
        return self.view(pointers, self.dim).flatten().tolist()


class pygraph:
    def __init__(self, **options):
        self.engines = ["written_in_python", "eng2"]

    def tensor(self, **fields):
        return Tensor(**fields)

    def sdpa(self, **options):
        self.call = SimpleNamespace(**{"bias": None, "seq_len_q": None} | options, o=Tensor())
        return self.call.o, None

    def validate(self, *arguments):
        print("cuDNN may log to the standard output")

    build_operation_graph = create_execution_plans = check_support = validate

    def get_execution_plan_count(self):
        return len(self.engines)

    def get_plan_name_at_index(self, index):
        return self.engines[index]

    def deselect_engines(self, names):
        self.engines = [name for name in self.engines if name not in names]

    def build_plans(self):
        assert self.engines == ["eng2"]
        if refusal := os.getenv("FRONTEND_REFUSES"):
            raise RuntimeError(refusal)

    def serialize(self):
        return list(pickle.dumps(self.call))

    def deserialize(self, handle, data):
        self.call = pickle.loads(bytes(data))

    def get_workspace_size(self):
        return 0

    def execute(self, pointers, workspace, handle):
        call = self.call
        operands = call.q, call.k, call.v, call.o
        if not call.seq_len_q:
            bias = call.bias and call.bias.view(pointers, call.bias.dim)
            return self._attend(*(t.view(pointers, t.dim) for t in operands), bias)
        lengths = zip(call.seq_len_q.numbers(pointers), call.seq_len_kv.numbers(pointers), strict=True)
        for item, (queries, keys) in enumerate(lengths):
            if not queries:
                continue
            tensors = [
                t.view(pointers, (1, t.dim[1], length, t.dim[3]), t.ragged_offset.numbers(pointers)[item])
                for t, length in zip(operands, (queries, keys, keys, queries), strict=True)
            ]
            if bias := call.bias:
                start = item * bias.stride[0] if bias.dim[0] > 1 else 0
                bias = bias.view(pointers, (1, bias.dim[1], min(queries, bias.dim[2]), keys), start)
            self._attend(*tensors, bias)

    def _attend(self, query, key, value, output, bias):
        key, value = (t.float().repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
        scores = query.float() @ key.mT * self.call.attn_scale + (0 if bias is None else bias)
        if self.call.use_causal_mask:
            scores[..., scores.new_ones(scores.shape[2:]).triu(1).bool()] = -float("inf")
        output.copy_(scores.softmax(-1) @ value)
