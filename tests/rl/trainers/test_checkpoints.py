import pytest

from openmle_gym.errors import InputError
from openmle_rl.settings import SftSettings
from openmle_rl.trainers import checkpoints


def test_a_folder_is_only_ever_reused_by_the_training_that_made_it(tmp_path):
    checkpoints.claim(tmp_path / "out", {"steps": 3}).close()
    (tmp_path / "out" / "pool").mkdir()
    checkpoints.claim(tmp_path / "out", {"steps": 1}).close()  # The first had learnt nothing.
    assert not (tmp_path / "out" / "pool").exists()
    (tmp_path / "out" / "model.safetensors").touch()
    checkpoints.claim(tmp_path / "out", {"steps": 1}).close()
    checkpoints.claim(tmp_path / "out", {"steps": 1, "newer setting": True}).close()
    with pytest.raises(InputError, match="other newer setting, steps"):
        checkpoints.claim(tmp_path / "out", {"steps": 2})
    with pytest.raises(InputError, match="not an empty folder"):
        checkpoints.claim(tmp_path, {"steps": 1})


def test_a_checkpoint_that_a_kill_cut_off_is_passed_over(tmp_path):
    for step, state in ((9, "{}"), (10, "{}"), (11, "{")):
        (folder := tmp_path / "checkpoints" / f"checkpoint-{step}").mkdir(parents=True)
        (folder / "trainer_state.json").write_text(state)
    assert checkpoints.latest(tmp_path).endswith("checkpoint-10")


def test_a_training_that_is_older_than_some_settings_resumes_on_the_examples_that_it_had(tmp_path):
    settings = SftSettings(model="any")
    order = settings.model_dump(mode="json", exclude={"tool_turns", "nudges", "min_skill"})
    assert settings.resuming(checkpoints.stored(tmp_path)) == settings
    checkpoints.claim(tmp_path, order).close()
    (tmp_path / "checkpoints/checkpoint-1").mkdir(parents=True)
    (tmp_path / "checkpoints/checkpoint-1/trainer_state.json").write_text("{}")
    for _ in range(2):
        resumed = settings.resuming(checkpoints.stored(tmp_path))
        assert (resumed.tool_turns, resumed.nudges, resumed.min_skill) == (False, True, -1)
        checkpoints.claim(tmp_path, resumed.model_dump(mode="json")).close()
    assert checkpoints.latest(tmp_path)
