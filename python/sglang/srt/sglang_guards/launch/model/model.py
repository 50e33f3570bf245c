"""Lays out the model folder that the server is started on. The user's own is only read."""

import copy
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...common.errors import BadInput, CouldNotTell
from . import config as configs
from . import processor, tokenizer
from .config import Config
from .presets import PRESETS

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")
_QUANTIZATION = "hf_quant_config.json"
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.gguf")


class NotHere(BadInput):
    """There is no model at that path, or under that name."""


@dataclass
class Model:
    name: str
    config: Config
    source: Path | None = None
    quantization: Config | None = None  # Its hf_quant_config.json.
    # Code that the config names and the folder lacks, by the transformers class that would load it.
    missing_code: dict[str, str] = field(default_factory=dict)

    is_preset: bool = False
    is_made_up: bool = False

    @classmethod
    def preset(cls, name: str) -> "Model":
        if name not in PRESETS:
            raise BadInput(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
        return cls(f"the {name} preset", copy.deepcopy(PRESETS[name]), is_preset=True)

    @classmethod
    def at(
        cls, location: str, revision: str | None = None, read: Callable[[Path], Config] = configs.read
    ) -> "Model":
        """A folder, a config file, or a name on the Hugging Face hub."""
        path = Path(os.path.expanduser(location))
        if not _exists(path):
            if not _HUB_ID.fullmatch(location) or os.path.exists(path.parent):
                raise NotHere(f"the model path {location} does not exist")
            path = _fetch_description(location, revision)
        file = path if path.is_file() else path / "config.json"
        if file.name != "config.json":
            return cls(location, read(file))
        beside = file.with_name(_QUANTIZATION)
        return cls(
            location,
            read(file),
            file.parent.resolve(),
            configs.read_partial(beside) if beside.exists() else None,
        )

    def has(self, *names: str) -> bool:
        """Whether any of these files came with it."""
        return self.source is not None and any((self.source / name).exists() for name in names)

    @property
    def has_tokenizer(self) -> bool:
        return self.has(*tokenizer.FILES)

    @property
    def architectures(self) -> list[str]:
        # SGLang serves V4.1 with V4's class.
        return [name.replace("DeepseekV41", "DeepseekV4") for name in self.config.get("architectures") or ()]

    @property
    def is_recurrent(self) -> bool:
        return any(key.startswith(("mamba_", "linear_")) for key in configs.text_part(self.config))

    @property
    def has_weights(self) -> bool:
        return self.source is not None and any(any(self.source.glob(pattern)) for pattern in _WEIGHTS)

    @property
    def weight_bytes(self) -> int:
        """On disk. A folder may have its weights in several formats."""
        files = (self.source.glob(pattern) if self.source else () for pattern in _WEIGHTS)
        return next(filter(None, (sum(file.stat().st_size for file in each) for each in files)), 0)

    def absent_code(self, settings: Config) -> dict[str, str]:
        """The files that the `auto_map` of `settings` names and the folder lacks."""
        named = settings.get("auto_map")
        files = {
            loader: f"{name.rpartition('.')[0]}.py"
            for loader, name in (named.items() if isinstance(named, dict) else ())
            if isinstance(name, str) and "--" not in name  # That would be another repository's.
        }
        return {loader: file for loader, file in files.items() if not self.has(file)}

    def forget_absent_code(self) -> None:
        """Transformers then falls back on its own classes and on those that SGLang registers."""
        self.missing_code = self.absent_code(self.config)
        for loader in self.missing_code:
            del self.config["auto_map"][loader]

    def spell_out_rope(self) -> None:
        """For a config that has no class of its publisher's to read it."""
        # A publisher's class leaves a second theta beside the usual RoPE settings, where SGLang reads it.
        # Unless those are spelt out, transformers' class would nest both by type of layer.
        has_class = "AutoConfig" in (self.config.get("auto_map") or ())
        if not has_class and self.config.keys() >= {"rope_theta", "swa_rope_theta"}:
            usual = {"rope_type": "default", "rope_theta": self.config["rope_theta"]}
            self.config.setdefault("rope_parameters", self.config.get("rope_scaling") or usual)

    def encoding_corrections(self) -> list[str]:
        """The check's copy is plain UTF-8, and SGLang reads nothing else."""
        files = [
            self.source / name for name in ("config.json", _QUANTIZATION) if self.source and self.has(name)
        ]
        return [
            f"the model's {file.name} is saved as UTF-8 with no byte order mark"
            for file in files
            if json.detect_encoding(file.read_bytes()) != "utf-8"
        ]

    def complete_quantization(self) -> list[str]:
        """Says what it added. NVFP4 has one group size, which SGLang still insists on being told."""
        given = (self.quantization or {}).get("quantization")
        if not isinstance(given, dict) or given.get("quant_algo") != "NVFP4" or "group_size" in str(given):
            return []
        given["group_size"] = 16
        return [f'"group_size": 16 is added to the model\'s {_QUANTIZATION}']

    @property
    def has_processor(self) -> bool:
        """Its settings, and any code that they name."""
        files = [self.source / name for name in processor.FILES if self.source and self.has(name)]
        return bool(files) and not any(self.absent_code(configs.read_json(file)) for file in files)

    def write(self, folder: Path) -> None:
        folder.mkdir()
        if not self.has_tokenizer and not configs.problem(self.config):
            tokenizer.write(self.config, folder)
        # Written anew, since SGLang itself reads plain UTF-8 only.
        (folder / "config.json").write_text(json.dumps(self.config))
        if self.quantization is not None:
            (folder / _QUANTIZATION).write_text(json.dumps(self.quantization))
        for entry in self.source.iterdir() if self.source else ():
            if not (folder / entry.name).exists():
                (folder / entry.name).symlink_to(entry)


def _exists(path: Path) -> bool:
    """Behind a folder that may not be read there is no telling."""
    try:
        path.stat()
    except PermissionError:
        raise
    except (OSError, ValueError):
        return False
    return True


def _fetch_description(name: str, revision: str | None) -> Path:
    """Everything but the weights."""
    try:
        import huggingface_hub
    except ImportError as error:
        raise CouldNotTell(
            f"{name} is no folder, and fetching it needs huggingface_hub: install sglang-guards[sim]"
        ) from error

    wanted = ["config.json", "*_config.json", "*token*", "vocab.*", "merges.txt", "*.py", "*.jinja"]
    wanted += tokenizer.FILES
    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        # Only the hub can say that a name is wrong. Anything else is the network's trouble, or the disk's.
        status = getattr(getattr(error, "response", None), "status_code", None)
        blame = (
            NotHere
            if status in (401, 403, 404) or type(error).__name__ == "HFValidationError"
            else CouldNotTell
        )
        raise blame(f"{name} is no folder, and fetching it from the model hub failed: {cause}") from error
