"""Makes a tokenizer for a model that came without one."""

import itertools
import json
import string
from pathlib import Path

from . import processor
from .config import Config, served_part, text_part

FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tiktoken.model", "tekken.json")
_WORDS = 256


def write(config: Config, folder: Path) -> None:
    """Adds to `config` the number of any token that its processor needs and it does not give."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    text = text_part(config)
    size = text["vocab_size"]
    special, roles = _special_tokens(config)
    # For some model types transformers turns the vocabulary into a BPE, which drops unknown letters.
    words = itertools.chain(["w0"], string.ascii_letters, (f"w{n}" for n in itertools.count(1)))
    # Loading a full vocabulary takes seconds.
    numbers = sorted({*range(min(size, _WORDS)), *special})
    vocabulary = {special.get(number) or next(words): number for number in numbers}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    # SGLang decodes a chat's prompt and then looks for an image's tokens side by side.
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(list(special.values()))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _special_tokens(config: Config) -> tuple[dict[int, str], dict[str, str]]:
    """By number, and by the tokenizer's attribute."""
    size = text_part(config)["vocab_size"]
    convention = processor.convention(config) or processor.Convention()
    media = convention.tokens
    spellings = {role: f"<{role}>" for role in ("bos", "eos", "pad")} | media
    numbers = {role: _number(config, role) for role in spellings}
    if processor.is_needed(config):
        free = (number for number in reversed(range(size)) if number not in numbers.values())
        for role in ("pad", *media):  # A processor pads its batch of one.
            if numbers[role] is None:
                numbers[role] = next(free, None)
                served_part(config).update({f"{role}_token_id": numbers[role]} if role in media else {})
    special: dict[int, str] = {}
    roles = {}
    for role, number in numbers.items():
        if number is not None:
            roles[f"{role}_token"] = special.setdefault(number, spellings[role])
    aliases = {f"{alias}_token": spellings[role] for alias, role in convention.aliases.items()}
    return special, roles | aliases


def _number(config: Config, role: str) -> int | None:
    text = text_part(config)
    for part, suffix in itertools.product((config, served_part(config), text), ("id", "index")):
        number = part.get(f"{role}_token_{suffix}")
        number = number[0] if isinstance(number, list) and number else number
        if isinstance(number, int) and 0 <= number < text["vocab_size"]:
            return number
    return None


def chat_template(config: Config, folder: Path) -> str:
    """Just enough of a chat template for an image, as in SGLang's warmup, or a sound."""
    convention = processor.convention(config) or processor.Convention()
    image, audio = (_spell(roles, config, folder) for roles in (convention.image, convention.audio))
    return (
        "{% for message in messages %}{% if message['content'] is string %}{{ message['content'] }} "
        "{% else %}{% for content in message['content'] %}{% if content['type'] == 'image' %}"
        f"{image}"
        "{% elif content['type'] == 'audio' %}"
        f"{audio}"
        "{% else %}{{ content['text'] }}{% endif %} {% endfor %}{% endif %}{% endfor %}"
    )


def _spell(roles: tuple[str, ...], config: Config, folder: Path) -> str:
    numbers = [number for role in roles if (number := _number(config, role)) is not None]
    if not numbers or not (folder / "tokenizer.json").exists():
        return ""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return "".join(tokenizer.id_to_token(number) or "" for number in numbers)
