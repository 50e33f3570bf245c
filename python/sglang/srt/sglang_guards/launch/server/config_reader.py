"""Run as a script, with SGLang's folder, a `--config` file and the release's switches. Prints the words.

Building SGLang's whole parser takes seconds. Its reader only asks a parser which options are switches, so
here it gets one that has just those. The whole parser judges the file later, as the server starts.
"""

import argparse
import importlib
import json
import sys
import types


def main(root: str, path: str, *switches: str) -> dict[str, object]:
    # Empty packages, as the real ones import torch.
    for package in ("sglang", "sglang.srt", "sglang.srt.utils", "sglang.srt.arg_groups"):
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [f"{root}/{package.replace('.', '/')}"]
    reader = importlib.import_module("sglang.srt.utils.server_args_config_parser")
    parser = argparse.ArgumentParser(add_help=False)
    for switch in switches:
        parser.add_argument(switch, action="store_true")
    merger = reader.ConfigArgumentMerger(parser)
    try:
        return {"words": merger.merge_config_with_args(["--config", path])}
    except Exception as error:
        return {"error": str(error).partition("\n")[0]}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
