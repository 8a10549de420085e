"""Total where a run's time goes, and journal it."""

from openmle_evo.journal import Journal
from openmle_evo.records.time_spent import TimeSpent
from openmle_evo.search.clock import Clock
from openmle_evo.workers.jobs import Jobs

RECORD_EVERY = 2.0


class Timesheet:
    """Adds this command's time to what the run had spent before."""

    def __init__(self, journal: Journal, jobs: Jobs, clock: Clock) -> None:
        self._journal, self._jobs, self._clock = journal, jobs, clock
        self._before = journal.time or TimeSpent()
        self._resumed = self._recorded = journal.elapsed
        self._began: float | None = None
        self._last_call = journal.last_call()
        self._model = 0.0

    def begin(self) -> None:
        """Mark the end of the start-up."""
        self._began = self._clock.elapsed

    def record(self) -> None:
        """Journal the total, unless that has just been done."""
        if self._clock.elapsed - self._recorded > RECORD_EVERY:
            self._recorded = self._clock.elapsed
            self._journal.set(time=self.total())

    def total(self) -> TimeSpent:
        usage, workers, now = self._jobs.usage, self._jobs.size, self._clock.elapsed
        began = now if self._began is None else self._began
        self._last_call, calls = self._journal.calls_after(self._last_call)
        self._model += sum(call.seconds for call in calls)
        own = dict(usage.stages) | {
            "startup": workers * (began - self._resumed),
            "model": self._model,
            "tools": usage.tools,
            "harness": max(usage.busy - usage.stages.total - usage.tools, 0),
            "idle": max(workers * (now - began) - usage.busy, 0),
        }
        return TimeSpent(**{name: round(spent + own.get(name, 0), 3) for name, spent in self._before})
