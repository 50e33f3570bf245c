"""Asked to keep attention out of the decode graph, a server steps down as far as it must and no further."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 1,
}


def probe(*targets: str) -> None:
    from sglang.srt.arg_groups.overrides import resolved_view
    from sglang.srt.server_args import ServerArgs

    def decode_mode(**options: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(_CONFIG))
            with mock.patch.dict(os.environ, SGLANG_GUARDS_DECODE_GRAPH="piecewise"):
                args = ServerArgs(model_path=folder, attention_backend="triton", device="cuda", **options)
                args.resolve_once()
        return resolved_view(args).cuda_graph_config.decode.backend

    assert decode_mode() == "breakable"
    assert decode_mode(enable_memory_saver=True) == "disabled"
    assert decode_mode(cuda_graph_backend_decode="full") == "full"
