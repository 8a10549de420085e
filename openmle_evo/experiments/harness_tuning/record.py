"""The whole record of a tuning, from which it resumes. What is not stored here follows from what is."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field, PositiveInt

from openmle_evo.experiments.harness_tuning import gates
from openmle_evo.experiments.harness_tuning.harness import HarnessEdit
from openmle_evo.experiments.statistics import FEWEST, Effect
from openmle_evo.settings.policy import Policy
from openmle_evo.settings.search import Settings
from openmle_gym.record import Record
from openmle_gym.source import Source

START = "start"
SLOTS = ("a", "b")


class TuningPlan(Record):
    """What `openmle tune` was asked to do."""

    evolve: tuple[Source, ...]
    holdout: tuple[Source, ...]
    settings: Settings
    rounds: PositiveInt = 10
    repeats: int = Field(default=3, ge=2)
    """Of the starting harness, to measure the noise."""
    gates: bool = True
    shares: PositiveInt = 1
    """Each search, and each request for edits, gets one of so many equal shares of the caps."""

    def sharing(self) -> "TuningPlan":
        """Return a copy with a share of the caps for every search and request that the tuning may make."""
        seeds, candidates = self.settings.seeds, len(SLOTS) * self.rounds
        searches = (self.repeats + candidates) * len(self.evolve) * seeds
        held_out = 2 * len(self.holdout) * max(seeds, FEWEST)
        return self.model_copy(update={"shares": searches + held_out + candidates})


class HarnessScore(Record):
    """A harness's results on some tasks: a skill and a cost for each run."""

    skills: tuple[float, ...]
    costs: tuple[float, ...]
    failures: dict[str, int] = Field(default_factory=dict)
    """The commonest, with their counts."""

    @property
    def skill(self) -> float:
        return fmean(self.skills)

    @property
    def cost(self) -> float:
        return fmean(self.costs)


class HarnessTrial(Record):
    """One candidate harness and what became of it. `gain` and `growth` are against its round's incumbent."""

    round: int
    slot: str
    purpose: Literal["free", "explore", "prune"] = "free"
    edits: tuple[HarnessEdit, ...] = ()
    tokens: int = 0
    """Spent on proposing it."""
    verdict: Literal["pending", "screened", "refused", "outscored", "accepted"] = "pending"
    reason: str = ""
    harness: Policy | None = None
    score: HarnessScore | None = None
    gain: float | None = None
    growth: float | None = None

    @property
    def name(self) -> str:
        return f"{self.round}{self.slot}"

    @property
    def components(self) -> set[str]:
        return {edit.component for edit in self.edits}


class Holdout(Record):
    """The scores on the held-out tasks. If no edit was kept, `start` is all there is."""

    start: HarnessScore
    tuned: HarnessScore | None = None
    effect: Effect | None = None


class TuningRecord(Record):
    """A tuning's whole state, as stored in tuning.json."""

    format: Literal[1] = 1
    plan: TuningPlan
    start: Policy
    fingerprints: tuple[str, ...] = ()
    repeats: tuple[HarnessScore, ...] = ()
    candidates: tuple[HarnessTrial, ...] = ()
    holdout: Holdout | None = None

    @property
    def baseline(self) -> HarnessScore:
        """The starting harness, averaged over its repeats."""

        def means(rows: Sequence[Sequence[float]]) -> tuple[float, ...]:
            return tuple(map(fmean, zip(*rows, strict=True)))

        return HarnessScore(
            skills=means([repeat.skills for repeat in self.repeats]),
            costs=means([repeat.costs for repeat in self.repeats]),
            failures=self.repeats[0].failures,
        )

    @property
    def tolerance(self) -> float:
        """The noise in mean skill."""
        return gates.tolerance([repeat.skills for repeat in self.repeats])

    @property
    def cost_tolerance(self) -> float:
        """The noise in mean cost, relative to the starting harness's."""
        return gates.tolerance([repeat.costs for repeat in self.repeats]) / (self.baseline.cost or 1)

    @property
    def accepted(self) -> list[HarnessTrial]:
        return [candidate for candidate in self.candidates if candidate.verdict == "accepted"]

    @property
    def harness(self) -> Policy:
        """The incumbent harness."""
        return next((one.harness for one in reversed(self.accepted) if one.harness), self.start)

    def standings(self, rounds: int) -> list[HarnessScore]:
        """The incumbent's score at the start, and after each of so many rounds."""
        won = {candidate.round: candidate.score for candidate in self.accepted}
        scores = [self.baseline]
        for round in range(1, rounds + 1):
            scores.append(won.get(round) or scores[-1])
        return scores

    def recording(self, *candidates: HarnessTrial) -> "TuningRecord":
        """Return a copy with these candidates added, or in place of their earlier states."""
        latest = {candidate.name: candidate for candidate in (*self.candidates, *candidates)}
        return self.model_copy(update={"candidates": tuple(latest.values())})
