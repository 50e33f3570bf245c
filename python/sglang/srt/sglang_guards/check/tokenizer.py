"""Makes a tokenizer for a model that came without one."""

import json
from pathlib import Path

from .config import Config, text_part

FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tiktoken.model")
_WORDS = 256


def write(config: Config, folder: Path) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers

    text = text_part(config)
    size = text["vocab_size"]
    special: dict[int, str] = {}
    for role in ("bos", "eos", "pad", "image"):
        number = config.get(f"{role}_token_id", text.get(f"{role}_token_id"))
        number = number[0] if isinstance(number, list) and number else number
        if isinstance(number, int) and 0 <= number < size:
            special.setdefault(number, f"<{role}>")
    # Engram insists on how many tokens still differ once case and spacing are ignored.
    distinct = max(1, (text.get("engram_compressed_vocab_size") or size) - len(special))
    words = (f"w{n % distinct}" + " " * (n // distinct) for n in range(size))
    # Loading a full vocabulary takes seconds, and only Engram reads all of it.
    numbers = range(size) if text.get("engram_layer_ids") else sorted({*range(min(size, _WORDS)), *special})
    vocabulary = {special.get(number) or next(words): number for number in numbers}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(list(special.values()))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    roles = {f"{token[1:-1]}_token": token for token in special.values() if token != "<image>"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def chat_template(config: Config, folder: Path) -> str:
    """Just enough of a chat template for SGLang's warmup, which sends a vision model an image."""
    image = None
    if "image_token_id" in config and (folder / "tokenizer.json").exists():
        from tokenizers import Tokenizer

        image = Tokenizer.from_file(str(folder / "tokenizer.json")).id_to_token(config["image_token_id"])
    return (
        "{% for message in messages %}{% if message['content'] is string %}{{ message['content'] }} "
        "{% else %}{% for content in message['content'] %}{% if content['type'] == 'image' %}"
        f"{image or ''}"
        "{% else %}{{ content['text'] }}{% endif %} {% endfor %}{% endif %}{% endfor %}"
    )
