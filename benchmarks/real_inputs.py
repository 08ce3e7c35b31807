"""Real text, pictures and speech, from Python's manual, scikit-image and a piper voice."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from matcher.runtime.runner import optimized_session

SPEECH_RATE = 16000
_PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "camera.png",
)


def paragraphs(count: int) -> list[str]:
    """English prose that every Python has: its own reference manual."""
    found = (" ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n"))
    prose = list(dict.fromkeys(text for text in found if re.fullmatch(r"[A-Z][^=|*>]{400,}", text)))
    return prose[:: len(prose) // count][:count]


def sentences(count: int, words: int = 24) -> list[str]:
    """Plain ones, which can be read aloud."""
    text = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
    plain = re.findall(rf"(?<=\. )[A-Z][a-z]*(?:,? [a-z]+){{{words // 2},{words}}}\.", text)
    plain = list(dict.fromkeys(plain))
    return plain[:: len(plain) // count][:count]


def pictures(crops: int = 2) -> Iterator[Any]:
    """As ImageNet models take them: [1, 3, 224, 224]."""
    import skimage
    from PIL import Image

    for name in _PHOTOGRAPHS:
        with Image.open(Path(skimage.__file__).with_name("data") / name) as image:
            for crop in range(crops):
                side = min(image.size) * (1 - crop / (2 * crops))
                left, top = ((size - side) / 2 for size in image.size)
                square = image.convert("RGB").resize((224, 224), box=(left, top, left + side, top + side))
                pixels = (np.asarray(square) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
                yield np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def _phonemes(sentence: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", "en-us", sentence]
    return ", ".join(subprocess.check_output(command, encoding="utf-8").strip().splitlines()) + "."


def piper_feeds(model: Path, sentence: str) -> dict[str, Any]:
    """With the noise scales at 0, so that two runs can be compared."""
    table = json.loads(model.with_name(model.name + ".json").read_bytes())["phoneme_id_map"]
    ids = [table[each][0] for sound in "^" + _phonemes(sentence) if sound in table for each in (sound, "_")]
    ids.append(table["$"][0])
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def kokoro_feeds(model: Path, sentence: str) -> dict[str, Any]:
    """The voice is a random direction."""
    table = json.loads(model.with_name("tokenizer.json").read_bytes())["model"]["vocab"]
    ids = [0, *(table[sound] for sound in _phonemes(sentence) if sound in table), 0]
    style = np.random.default_rng(7).standard_normal((1, 256), np.float32) / 16
    return {"input_ids": np.array([ids]), "style": style, "speed": np.ones(1, np.float32)}


def speech(piper: Path, count: int) -> Iterator[Any]:
    """Sentences that piper reads, at 16 kHz."""
    voice = optimized_session(piper)
    for sentence in sentences(count):
        sound = voice.run(None, piper_feeds(piper, sentence))[0].ravel()
        yield np.fft.irfft(np.fft.rfft(sound), len(sound) * SPEECH_RATE // 22050).astype(np.float32)


def log_mel(sound: Any, rate: int, size: int = 400, hop: int = 160) -> Any:
    """[80, frames] in bels, over a range of 8, with the filters of Slaney that Whisper has."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, size // 2, "reflect"), size)[::hop][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(rate / 2000) / np.log(6.4), 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bins = np.fft.rfftfreq(size, 1 / rate)
    bank = [np.interp(bins, edges[i : i + 3], [0, 2, 0]) / (edges[i + 2] - edges[i]) for i in range(80)]
    bels = np.log10(np.maximum(bank @ power.T, 1e-10))
    return np.maximum(bels, bels.max() - 8).astype(np.float32)


def whisper_features(sound: Any) -> Any:
    return (log_mel(np.pad(sound, (0, 30 * SPEECH_RATE - len(sound))), SPEECH_RATE)[None] + 4) / 4


def wav2vec2_values(sound: Any) -> Any:
    return ((sound - sound.mean()) / sound.std())[None]
