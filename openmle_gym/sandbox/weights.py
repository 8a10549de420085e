"""Pretrained models: fetched by the host, and loaded by name inside a sandbox from a read-only cache."""

from openmle_gym.sandbox.layout import Layout


def mounts(layout: Layout) -> dict[str, str]:
    return {}
