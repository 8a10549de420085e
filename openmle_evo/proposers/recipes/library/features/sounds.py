"""The `prepare_NAME` stages for sound. As in prepared.py, nothing here may use a model's settings."""

import itertools
from contextlib import suppress
from functools import cache
from typing import Any

import av
import numpy as np
import pandas as pd
import torch
from scipy.signal import spectrogram
from transformers import AutoFeatureExtractor, AutoModel

from openmle_evo.proposers.recipes.library.constants import SOUNDS, Array
from openmle_evo.proposers.recipes.library.devices import device

BANDS: int = 24
SOUND: str = ""
SOUND_MODEL: str = ""
MOST_SECONDS: float = 10.0  # of each clip; the loudest stretch is kept
MELS: int = 48
WHISPER: bool = False


def decode(path: str) -> Array | None:
    """Read about the first minute, in one channel at 16 kHz; None where the file cannot be read."""
    parts, length, resampler = [], 0, av.AudioResampler("fltp", rate=16_000, threads=1)
    quickly = {"max_probe_packets": "1"}
    with (
        suppress(av.FFmpegError, OSError, IndexError, ValueError),
        av.open(f"input/{path}", container_options=quickly, metadata_errors="ignore") as file,
    ):
        for frame in itertools.chain(file.decode(audio=0), [None]):  # None empties the resampler
            for part in resampler.resample(frame):
                parts.append(part.to_ndarray())
                length += part.samples
            if length >= 1_000_000:
                break
    return np.hstack(parts).mean(axis=0)[:1_000_000] if parts else None


def listen(path: str) -> Array:
    """Summarise the loudness of each frequency band over time."""
    wave = decode(path)
    if wave is None:
        return np.full(5 * BANDS, np.nan)
    power = spectrogram(np.pad(wave, (0, 1024)), nperseg=512)[2]
    level = np.log(np.add.reduceat(power, np.geomspace(1, 240, BANDS).astype(int)) + 1e-10)
    change = np.abs(np.diff(level)).mean(axis=1)
    return np.concatenate([*np.quantile(level, [0.1, 0.5, 1], axis=1), level.std(axis=1), change])


def read_clip(path: str) -> Array:
    """Read the loudest stretch of a clip. One that is very short or unreadable is padded with silence."""
    wave, most = decode(path), int(16_000 * MOST_SECONDS)
    wave = np.zeros(0, np.float32) if wave is None else np.nan_to_num(wave, posinf=0, neginf=0)
    if len(wave) > most:
        energy = np.square(wave, dtype=float).cumsum()
        wave = wave[(energy[most:] - energy[:-most]).argmax() :][:most]
    return np.pad(wave, (0, max(1600 - len(wave), 0)))


@cache
def load_sound_model() -> tuple[Any, Any]:
    model = AutoModel.from_pretrained(SOUND_MODEL).float().eval().requires_grad_(False)
    encoder = model.encoder if WHISPER else model
    return AutoFeatureExtractor.from_pretrained(SOUND_MODEL), encoder.to(device)


def embed_sound(path: str) -> Any:
    """Average a frozen encoder's states over time, at two depths."""
    extractor, encoder = load_sound_model()
    if WHISPER:
        # The encoder's own forward() insists on 30 seconds, so go through its layers with the clip alone.
        mels = extractor(read_clip(path), sampling_rate=16_000, padding="longest", return_tensors="pt")
        gelu = torch.nn.functional.gelu
        frames = gelu(encoder.conv2(gelu(encoder.conv1(mels.input_features.to(device))))).mT
        states = [frames + encoder.embed_positions.weight[: frames.shape[1]]]
        for layer in encoder.layers[: len(encoder.layers) // 2]:  # later ones know words, and little else
            states.append(layer(states[-1], None))
    else:
        inputs = extractor(read_clip(path), sampling_rate=16_000, return_tensors="pt")
        states = encoder(**inputs.to(device), output_hidden_states=True).hidden_states
    return torch.cat([states[len(states) // 2], states[-1]], dim=2)[0].mean(0).cpu().numpy()


def prepare_sounds(rows: pd.DataFrame) -> Array:
    """Describe each row's sounds by a vector."""
    describe = embed_sound if SOUND_MODEL else listen
    return np.hstack([[describe(path) for path in rows[name]] for name in SOUNDS], dtype=np.float32)


@cache
def mel_filters() -> Array:
    """Give triangular filters from 20 Hz to 8 kHz, evenly spaced on the mel scale."""
    edges = np.geomspace(700 + 20, 700 + 8000, MELS + 2) - 700
    frequencies = np.fft.rfftfreq(512, 1 / 16_000)
    return np.array([np.interp(frequencies, edges[i : i + 3], [0, 1, 0]) for i in range(MELS)], np.float32)


def log_mel(wave: Array) -> Any:
    """Give a frame for every 10 ms, in bytes: 255 is the clip's peak, and 0 is 80 dB below it."""
    power = mel_filters() @ spectrogram(wave, window="hann", nperseg=400, noverlap=240, nfft=512)[2]
    decibels = 10 * np.log10(power / (power.max() or 1) + 1e-8)
    return np.round((decibels.T + 80) * 255 / 80).astype(np.uint8, order="C")


def prepare_spectrograms(rows: pd.DataFrame) -> list[Array]:
    """Give each row's log-mel spectrogram, which is as long as its clip."""
    return [log_mel(read_clip(path)) for path in rows[SOUND]]
