"""A program that builds one plan. It reads a request as JSON, and writes the plan's bytes.

It is started by its path and imports nothing of this package. With no CUDA context, it takes no GPU memory.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any

# The ids by which a plan knows its tensors. Query, key, value and output each have offsets.
QUERY, KEY, VALUE, OUTPUT, BIAS = 1, 2, 3, 4, 5
OFFSETS, LENGTHS = (6, 7, 8, 9), (10, 11)


def describe(cudnn: Any, device: str, spec: dict[str, Any]) -> Any:
    """`spec` has the fields of `layout.Spec`, and `device` is cuDNN's own description of the GPU."""
    types = cudnn.data_type
    dtype = {"torch.float16": types.HALF, "torch.bfloat16": types.BFLOAT16}[spec["dtype"]]
    graph = cudnn.pygraph(
        io_data_type=dtype,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        device_property=cudnn.create_device_properties(device),
        sm_version=json.loads(device)["deviceVer"] // 10,
    )

    def tensor(uid: int, sizes: list[int], strides: list[int]) -> Any:
        return graph.tensor(uid=uid, dim=sizes, stride=strides, data_type=dtype)

    def integers(uid: int, count: int) -> Any:
        return graph.tensor(uid=uid, dim=[count, 1, 1, 1], stride=[1, 1, 1, 1], data_type=types.INT32)

    *layouts, (sizes, strides) = spec["operands"]
    query, key, value = (
        tensor(uid, *layout) for uid, layout in zip((QUERY, KEY, VALUE), layouts, strict=True)
    )
    options = {"attn_scale": spec["scale"], "use_causal_mask": spec["causal"], "generate_stats": False}
    if spec["bias"]:
        options["bias"] = tensor(BIAS, *spec["bias"])
    if spec["any_length"]:
        options["use_padding_mask"] = True
        options["seq_len_q"], options["seq_len_kv"] = (integers(uid, sizes[0]) for uid in LENGTHS)
        # For the other form, newer frontends pick an engine that works through the longest length every time.
        options["implementation"] = cudnn.attention_implementation.COMPOSITE
    output, _ = graph.sdpa(q=query, k=key, v=value, **options)
    output.set_uid(OUTPUT)
    output.set_output(True).set_dim(sizes).set_stride(strides).set_data_type(dtype)
    if spec["any_length"]:
        for uid, operand in zip(OFFSETS, (query, key, value, output), strict=True):
            operand.set_ragged_offset(integers(uid, sizes[0] + 1))
    return graph


def build(cudnn: Any, graph: Any) -> bytes:
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A])
    # Engines with other names are the frontend's own, in Python. Loading one would hold up the server.
    names = [graph.get_plan_name_at_index(index) for index in range(graph.get_execution_plan_count())]
    graph.deselect_engines([name for name in names if not name.startswith("eng")])
    graph.check_support()
    graph.build_plans()
    return bytes(graph.serialize())


def main() -> None:
    request = json.load(sys.stdin)
    sys.path[:] = request["path"]
    # The frontend would import these, for seconds, if it found them.
    sys.modules.update(dict.fromkeys(("torch", "cutlass")))  # type: ignore[arg-type]
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # cuDNN can be set to log to the standard output.
        cudnn = importlib.import_module("cudnn")
        answer.write(build(cudnn, describe(cudnn, request["device"], request["spec"])))


if __name__ == "__main__":
    main()
