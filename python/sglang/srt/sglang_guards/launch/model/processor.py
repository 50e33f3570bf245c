"""What a multimodal model needs beside its config, for the processors that come with SGLang or transformers.

These find an image or a sound in a prompt by how its tokens are spelt, which no config says.
"""

import re
from dataclasses import dataclass, field, replace

from .config import Config, served_part

FILES = ("preprocessor_config.json", "processor_config.json")
# A processor's settings, by the vision tower's fields that they have to equal.
_FROM_TOWER = {
    "patch_size": "patch_size",
    "temporal_patch_size": "temporal_patch_size",
    "spatial_merge_size": "merge_size",
    "pooling_kernel_size": "pooling_kernel_size",
    "img_token_compression_config": "img_token_compression_config",
}
_AUDIO_TOWERS = ("audio_config", "sound_config")


@dataclass(frozen=True)
class Convention:
    """`tokens` is by role: a config gives the number of each as ROLE_token_id."""

    tokens: dict[str, str] = field(default_factory=lambda: {"image": "<image>"})
    image: tuple[str, ...] = ("image",)  # The roles that stand for an image in a prompt.
    audio: tuple[str, ...] = ()
    settings: Config = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # The processor's own names for some roles.
    # For a transformers that is older than the model: a family whose processor gives the same tensors.
    sibling: str | None = None


_QWEN_VL = Convention(
    {
        "image": "<|image_pad|>",
        "video": "<|video_pad|>",
        "vision_start": "<|vision_start|>",
        "vision_end": "<|vision_end|>",
    },
    image=("vision_start", "image", "vision_end"),
    # Transformers does not know it for each of these model types.
    settings={"image_processor_type": "Qwen2VLImageProcessor"},
)
_GLM_V = Convention(
    {
        "image": "<|image|>",
        "video": "<|video|>",
        "image_start": "<|begin_of_image|>",
        "image_end": "<|end_of_image|>",
        "video_start": "<|begin_of_video|>",
        "video_end": "<|end_of_video|>",
    },
    image=("image_start", "image", "image_end"),
)
_WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor"}

# By model type.
_CONVENTIONS = {
    "deepseek_v4.*": Convention(),
    r"qwen\d.*_vl.*|qwen3_5(_moe)?": _QWEN_VL,
    "qwen3_omni_moe": Convention(
        _QWEN_VL.tokens
        | {"audio": "<|audio_pad|>", "audio_start": "<|audio_start|>", "audio_end": "<|audio_end|>"},
        image=_QWEN_VL.image,
        audio=("audio_start", "audio", "audio_end"),
        settings=_QWEN_VL.settings | _WHISPER,
        aliases={
            "vision_bos": "vision_start",
            "vision_eos": "vision_end",
            "audio_bos": "audio_start",
            "audio_eos": "audio_end",
        },
    ),
    "qwen2_audio": Convention(
        {"audio": "<|AUDIO|>", "audio_bos": "<|audio_bos|>", "audio_eos": "<|audio_eos|>"},
        image=(),
        audio=("audio_bos", "audio", "audio_eos"),
        settings=_WHISPER,
    ),
    "glm4v.*": _GLM_V,
    "glm5_next": replace(_GLM_V, sibling="Glm46V"),
    "gemma4": Convention(
        {
            "image": "<|image|>",
            "video": "<|video|>",
            "audio": "<|audio|>",
            "boi": "<|image>",
            "eoi": "<image|>",
            "boa": "<|audio>",
            "eoa": "<audio|>",
        },
        audio=("audio",),
    ),
    "minimax_m3_vl": Convention(
        {
            "image": "]<]image[>[",
            "video": "]<]video[>[",
            "image_start": "]<]start of image[>[",
            "image_end": "]<]end of image[>[",
        }
    ),
}


def convention(config: Config) -> Convention | None:
    model_type = str(config.get("model_type"))
    return next((found for types, found in _CONVENTIONS.items() if re.fullmatch(types, model_type)), None)


def sees(config: Config) -> bool:
    return bool(served_part(config).get("vision_config")) and not config.get("language_model_only")


def hears(config: Config) -> bool:
    return any(map(served_part(config).get, _AUDIO_TOWERS)) and not config.get("language_model_only")


def is_needed(config: Config) -> bool:
    # SGLang prepares DeepSeek's images from the config alone.
    return (sees(config) or hears(config)) and convention(config) != Convention()


def default_settings(config: Config, sibling: str | None = None) -> Config:
    tower = served_part(config).get("vision_config") or {}
    sizes = {setting: tower[key] for key, setting in _FROM_TOWER.items() if key in tower}
    if bands := (served_part(config).get("audio_config") or {}).get("num_mel_bins"):
        sizes["feature_size"] = bands
    classes = {"processor_class": f"{sibling}Processor", "image_processor_type": f"{sibling}ImageProcessor"}
    return (convention(config) or Convention()).settings | sizes | (classes if sibling else {})
