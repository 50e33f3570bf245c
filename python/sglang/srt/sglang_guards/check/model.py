"""Lays out the model folder that the server is started on. The user's own is only read."""

import copy
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import BadInput
from . import config as configs
from . import tokenizer
from .config import Config
from .presets import PRESETS

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.gguf")


@dataclass
class Model:
    name: str
    config: Config
    source: Path | None = None

    @classmethod
    def preset(cls, name: str) -> "Model":
        if name not in PRESETS:
            raise BadInput(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
        return cls(f"the {name} preset", copy.deepcopy(PRESETS[name]))

    @classmethod
    def at(cls, location: str, revision: str | None = None) -> "Model":
        """A folder, a config file, or a name on the Hugging Face hub."""
        path = Path(os.path.expanduser(location))
        if not path.exists():
            if not _HUB_ID.fullmatch(location) or path.parent.exists():
                raise BadInput(f"the model path {location} does not exist")
            path = _fetch_description(location, revision)
        if path.is_file():
            return cls(
                location, configs.read(path), path.parent.resolve() if path.name == "config.json" else None
            )
        return cls(location, configs.read(path / "config.json"), path.resolve())

    @property
    def has_tokenizer(self) -> bool:
        return self.source is not None and any((self.source / name).exists() for name in tokenizer.FILES)

    @property
    def is_recurrent(self) -> bool:
        return any(key.startswith(("mamba_", "linear_")) for key in configs.text_part(self.config))

    @property
    def has_weights(self) -> bool:
        return self.source is not None and any(any(self.source.glob(pattern)) for pattern in _WEIGHTS)

    def write(self, folder: Path) -> None:
        folder.mkdir()
        # Written anew, since SGLang itself reads plain UTF-8 only.
        (folder / "config.json").write_text(json.dumps(self.config))
        if not self.has_tokenizer:
            tokenizer.write(self.config, folder)
        for entry in self.source.iterdir() if self.source else ():
            if not (folder / entry.name).exists():
                (folder / entry.name).symlink_to(entry)


def _fetch_description(name: str, revision: str | None) -> Path:
    """Everything but the weights."""
    import huggingface_hub

    wanted = ["config.json", "*_config.json", "*token*", "vocab.*", "merges.txt", "*.py", "*.jinja"]
    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(f"{name} is no folder, and fetching it from the model hub failed: {cause}") from error
