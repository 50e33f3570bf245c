"""published_arguments.py ROOT: prints an image's kernel with deterministic inference, then without."""

import os
import sys

import torch
from sglang_guards import plugin, sim


def main(root):
    sys.path.insert(0, root)
    sim.install("h100")
    plugin.load()
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.model_loader.loader import get_model_loader
    from sglang.srt.runtime_context import get_context

    image = [torch.empty(1, 16, 577, 64, dtype=torch.float16, device="cuda")] * 3
    for deterministic in (True, False):
        get_context().override_server_args(enable_deterministic_inference=deterministic).install()
        os.environ.pop("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", None)
        get_model_loader(LoadConfig(load_format="dummy"))
        with sim.recording() as launches:
            torch.nn.functional.scaled_dot_product_attention(*image)
        print(launches[0].name)


if __name__ == "__main__":
    main(sys.argv[1])
