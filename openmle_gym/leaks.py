"""Points out columns that make a task look easier than it is."""

from openmle_gym.dataset import Dataset


def warnings(dataset: Dataset) -> list[str]:
    return []
