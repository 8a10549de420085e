"""The recipes for sound."""

import importlib

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

from openmle_evo.proposers.recipes import sound_models
from openmle_evo.proposers.recipes.drafts import drafts
from openmle_evo.proposers.recipes.profile import DataProfile
from tests.evo.proposers.recipes.bench import (
    TORCH,
    brief,
    dataset,
    holdout,
    imported,
    lint,
    predict,
    program,
)
from tests.gym.sandbox.boxes import require_deep

WHISPER = "openai/whisper-tiny"
AMPLE = 1000
"""Seconds. The epochs end a fit long before."""


def tone(pitch, seconds, rate=16_000):
    return np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate).astype(np.float32)


def tones(folder, target="y", **options):
    """Low and high tones of any length, rate and level. One file is unreadable, and one row has none."""
    random, high = np.random.default_rng(0), np.arange(48) // 4 % 2
    for row, label in enumerate(high):
        rate = random.choice([8000, 22_050])
        wave = tone([300, 1500][label] * random.uniform(0.9, 1.1), random.choice([0.02, 0.2, 0.7]), rate)
        wavfile.write(folder / f"{row}.wav", rate, wave * np.float32(random.uniform(0.05, 1)))
    (folder / "1.wav").write_bytes(b"broken")
    frame = pd.DataFrame({"clip": [f"{row}.wav" if row != 2 else "" for row in range(48)]})
    size = high + random.normal(0, 0.01, 48)
    columns = pd.DataFrame({"y": high, "low": 1 - high, "size": size, "w": random.uniform(1, 2, 48)})
    names = [*np.atleast_1d(target), *filter(None, [options.get("weight")])]
    return dataset(folder, frame.join(columns[names]), target, **options)


def skill(data, code):
    split = holdout(data)
    return data.skill(split.query, data.score(split.query, predict(data, code, split, AMPLE)))


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").mkdir()
    return tmp_path / "input"


@pytest.fixture
def sounds():
    require_deep()
    return importlib.import_module("openmle_evo.proposers.recipes.library.features.sounds")


@pytest.mark.slow
def test_a_tone_lights_its_own_mel_band_at_any_rate_and_level(sounds, inputs):
    wavfile.write(inputs / "a.wav", 44_100, tone(1000, 1, 44_100))
    wavfile.write(inputs / "b.wav", 8000, tone(1000, 1, 8000) / 100)
    edges = 2595 * np.log10(1 + np.array([20, 1000, 8000]) / 700)
    band = round((edges[1] - edges[0]) / (edges[2] - edges[0]) * (sounds.MELS + 1)) - 1
    for name in ("a.wav", "b.wav"):
        frames = sounds.log_mel(sounds.read_clip(name))
        assert frames.shape == (98, sounds.MELS) and (frames.argmax(axis=1) == band).all()
        assert frames[:, band].min() > 250
    assert not sounds.log_mel(sounds.read_clip("missing.wav")).any()


@pytest.mark.slow
def test_a_long_clip_is_cut_to_its_loudest_stretch(sounds, inputs, monkeypatch):
    monkeypatch.setattr(sounds, "MOST_SECONDS", 1)
    loud = tone(500, 1)
    wavfile.write(inputs / "a.wav", 16_000, np.concatenate([tone(500, 3) / 100, loud, tone(500, 2) / 100]))
    clip = sounds.read_clip("a.wav")
    assert len(clip) == len(loud) and clip.std() == pytest.approx(loud.std(), rel=0.01)


def test_encoders_are_drafted_where_they_load_and_hear_what_there_is_time_for(tmp_path):
    task, weights = tones(tmp_path).task, ("sentence-transformers/all-MiniLM-L6-v2", WHISPER)

    def profile(rows, libraries=TORCH):
        return DataProfile.of(brief(task.model_copy(update={"rows": rows}), libraries, weights, seconds=60))

    assert [sound_models.length(profile(rows), WHISPER) for rows in (100, 1500, 10_000)] == [30, 2, 0]
    assert [recipe.get("sounds") for recipe in drafts(profile(100), [])[:3]] == [None, WHISPER, 24]
    for lacking in (profile(10_000), profile(100, tuple(set(TORCH) - {"torch"}))):
        assert all(recipe.get("sounds") != WHISPER for recipe in drafts(lacking, []))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options", "wanted"),
    [
        ("y", {"metric": "accuracy", "weight": "w"}, {}),
        (("y", "low"), {}, {"stem": 0}),
        ("size", {}, {"stem": 0, "mask": 0.0}),
    ],
)
def test_the_network_learns_from_clips_of_any_length(tmp_path, target, options, wanted):
    require_deep()
    data = tones(tmp_path, target, **options)
    code = program(
        data.task, {"family": "spectrogram", "effort": 0.5, "channels": 32} | wanted, libraries=TORCH
    )
    assert skill(data, code) > 0.5
    (tmp_path / "program.py").write_text(code)
    assert lint(tmp_path) == ""


@pytest.mark.slow
def test_a_window_pads_a_short_clip_and_cuts_a_long_one(tmp_path):
    require_deep()
    clip = np.arange(1, 5)[:, None]
    with imported(program(tones(tmp_path).task, {"family": "spectrogram"}, libraries=TORCH)) as module:
        windows = [module.window_of(clip, *how)[:, 0].tolist() for how in [(6, 0), (6, 1), (2, 1), (2, 0, 2)]]
    assert windows == [[1, 2, 3, 4, 0, 0], [0, 0, 1, 2, 3, 4], [3, 4], [1, 3]]


@pytest.mark.slow
def test_whisper_tells_tones_apart_and_its_layers_are_run_as_it_runs_them(tmp_path, inputs):
    require_deep()
    data = tones(tmp_path, metric="accuracy")
    code = program(data.task, {"family": "linear"}, libraries=TORCH, weights=(WHISPER,), seconds=AMPLE)
    assert WHISPER in code and skill(data, code) > 0.8
    wavfile.write(inputs / "a.wav", 16_000, wave := tone(500, 30))
    with imported(code) as module:
        extractor, encoder = module.load_sound_model()
        found = module.embed_sound("a.wav")
        mels = extractor(wave, sampling_rate=16_000, return_tensors="pt").to(encoder.device)
        states = encoder(mels.input_features, output_hidden_states=True).hidden_states
    assert found == pytest.approx(np.hstack([state[0].mean(0).cpu() for state in states[1:3]]), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Wav2Vec2", "AST"])
def test_other_encoders_take_clips_however_short(tmp_path, kind):
    require_deep()
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"max_length": 64} if kind == "AST" else {"conv_dim": [8] * 7}
    name = str(tmp_path / f"a-{kind}-model")
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes)).save_pretrained(
        name
    )
    getattr(transformers, f"{kind}FeatureExtractor")(max_length=64).save_pretrained(name)
    data = tones(tmp_path)
    code = program(data.task, {"family": "linear"}, libraries=TORCH, weights=(name,), seconds=AMPLE)
    assert name in code and np.isfinite(skill(data, code))
