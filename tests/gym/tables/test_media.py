import numpy as np
import pytest
from PIL import Image

from openmle_gym.loading.side_files import TYPES
from openmle_gym.tables.media import unreadable
from tests.gym.recordings import record


@pytest.mark.parametrize("suffix", [suffix for suffix, type in TYPES.items() if type in ("image", "audio")])
def test_missing_damaged_and_cut_off_files_are_unreadable(tmp_path, suffix):
    whole, missing, empty, damaged, cut = (tmp_path / f"{name}{suffix}" for name in "abcde")
    if TYPES[suffix] == "image":
        Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(whole)
    else:
        record(whole, seconds=2)
    empty.touch()
    damaged.write_bytes(b"<html>Not found</html>")
    cut.write_bytes(whole.read_bytes()[: whole.stat().st_size * 2 // 3])
    bad = [missing, empty, damaged, *([] if suffix == ".ogg" else [cut])]
    assert unreadable(iter([whole, *bad]), TYPES[suffix]) == bad


def test_a_wav_file_that_was_written_to_a_pipe_is_whole(tmp_path):
    path = record(tmp_path / "a.wav")
    data = bytearray(path.read_bytes())
    for at in (4, data.index(b"data") + 4):
        data[at : at + 4] = b"\xff" * 4
    path.write_bytes(data)
    assert unreadable([path], "audio") == []


def test_a_playlist_is_not_followed(tmp_path):
    record(tmp_path / "other.wav")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    assert unreadable([tmp_path / "list.wav"], "audio") == [tmp_path / "list.wav"]
