"""Requests for a model's towers. Each has one item, so that there are fewer items than ranks."""

import base64
import io
import struct
import wave
import zlib
from typing import Any

from .rounds import Prompt

_SAMPLES_A_SECOND = 16000


def content(prompt: Prompt) -> list[dict[str, Any]]:
    """A message of the chat API."""
    kind, url = ("image_url", _blank_image()) if prompt.image else ("audio_url", _silence())
    return [{"type": kind, kind: {"url": url}}, {"type": "text", "text": "Hi"}]


def _blank_image(side: int = 64) -> str:
    """A black PNG, as a URL. Checking a live server takes no imaging library."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes(side * (1 + 3 * side)))
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _silence() -> str:
    """A WAV of one second, as a URL."""
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, _SAMPLES_A_SECOND, 0, "NONE", ""))
        sound.writeframes(bytes(2 * _SAMPLES_A_SECOND))
    return "data:audio/wav;base64," + base64.b64encode(file.getvalue()).decode()
