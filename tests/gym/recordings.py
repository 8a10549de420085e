"""Sound files of every format that a task may hold."""

import av
import numpy as np

CODECS = {
    ".wav": "pcm_s16le",
    ".flac": "flac",
    ".ogg": "libopus",
    ".mp3": "mp3",
    ".aif": "pcm_s16be",
    ".aiff": "pcm_s24be",
    ".m4a": "aac",
}


def record(path, pitch=440, rate=16000, seconds=0.5, codec=None, layout="mono", seed=0):
    """Writes a tone with some noise."""
    times = np.arange(int(rate * seconds)) / rate
    wave = 0.3 * np.sin(2 * np.pi * pitch * times) + np.random.default_rng(seed).normal(0, 0.03, len(times))
    frame = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), format="flt", layout="mono")
    frame.sample_rate = rate
    with av.open(path, "w") as file:
        stream = file.add_stream(codec or CODECS[path.suffix], rate=rate, layout=layout)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path
