"""What a multimodal model needs beside its config, for the processors that come with SGLang or transformers.

These find an image in a prompt by how its tokens are spelt, which no config says.
"""

import re
from dataclasses import dataclass, field

from .config import Config

FILES = ("preprocessor_config.json", "processor_config.json")
# A processor's settings, by the vision tower's fields that they have to equal.
_FROM_TOWER = {
    "patch_size": "patch_size",
    "temporal_patch_size": "temporal_patch_size",
    "spatial_merge_size": "merge_size",
    "pooling_kernel_size": "pooling_kernel_size",
    "img_token_compression_config": "img_token_compression_config",
}


@dataclass(frozen=True)
class Convention:
    """`tokens` is by role: a config gives the number of each as ROLE_token_id."""

    tokens: dict[str, str] = field(default_factory=lambda: {"image": "<image>"})
    image: tuple[str, ...] = ("image",)  # The roles that stand for an image in a prompt.
    settings: Config = field(default_factory=dict)


# By model type.
_CONVENTIONS = {
    "deepseek_v4.*": Convention(),
    r"qwen\d.*_vl.*|qwen3_5(_moe)?": Convention(
        {
            "image": "<|image_pad|>",
            "video": "<|video_pad|>",
            "vision_start": "<|vision_start|>",
            "vision_end": "<|vision_end|>",
        },
        image=("vision_start", "image", "vision_end"),
        # Transformers does not know it for each of these model types.
        settings={"image_processor_type": "Qwen2VLImageProcessor"},
    ),
    "glm4v.*|glm5_next": Convention(
        {
            "image": "<|image|>",
            "video": "<|video|>",
            "image_start": "<|begin_of_image|>",
            "image_end": "<|end_of_image|>",
            "video_start": "<|begin_of_video|>",
            "video_end": "<|end_of_video|>",
        },
        image=("image_start", "image", "image_end"),
    ),
    "gemma4": Convention(
        {
            "image": "<|image|>",
            "video": "<|video|>",
            "audio": "<|audio|>",
            "boi": "<|image>",
            "eoi": "<image|>",
            "boa": "<|audio>",
            "eoa": "<audio|>",
        }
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


def has_tower(config: Config) -> bool:
    towers = ("vision_config", "audio_config", "sound_config")
    return any(map(config.get, towers)) and not config.get("language_model_only")


def is_needed(config: Config) -> bool:
    # SGLang prepares DeepSeek's images from the config alone.
    return has_tower(config) and convention(config) != Convention()


def default_settings(config: Config) -> Config:
    tower = config.get("vision_config") or {}
    sizes = {setting: tower[key] for key, setting in _FROM_TOWER.items() if key in tower}
    return (convention(config) or Convention()).settings | sizes
