"""Show Ray's autoscaler the workers for which the cluster has no room."""

from typing import Any


class Demand:
    """Empty tasks, each the size of a worker. The autoscaler adds machines for tasks that have to wait.

    They end with this process, however it ends. What `request_resources` asks for would stay, and be billed.
    """

    def __init__(self, cpus: float, gpus: int, memory: int) -> None:
        self._size: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus, "memory": memory}
        self._waiting: list[Any] = []

    def ask(self, count: int) -> None:
        """Have this many wait. One that finds room ends at once, so call it again while they are wanted."""
        import ray

        if self._waiting:
            _, self._waiting = ray.wait(self._waiting, num_returns=len(self._waiting), timeout=0)
        while len(self._waiting) > count:
            ray.cancel(self._waiting.pop())
        while len(self._waiting) < count:
            # By default, Ray would start a process for each task with a GPU.
            self._waiting.append(ray.remote(max_calls=0, **self._size)(_nothing).remote())


def _nothing() -> None:
    pass
