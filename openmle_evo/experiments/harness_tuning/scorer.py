"""Score harnesses as the arms of an ablation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from openmle_evo.experiments.ablation import cells, pairs, runner
from openmle_evo.experiments.ablation.design import against, design
from openmle_evo.experiments.harness_tuning.record import START, HarnessScore, Holdout, TuningPlan
from openmle_evo.experiments.statistics import FEWEST, paired
from openmle_evo.journal import Journal
from openmle_evo.output_folder import RUNS
from openmle_evo.records.node import FAILURES
from openmle_evo.settings.policy import Policy
from openmle_evo.settings.search import Settings
from openmle_evo.storage.batch import SHARED
from openmle_gym.errors import InfrastructureError
from openmle_gym.source import Source

TUNED = "tuned"
FAILURES_KEPT = 10


def resolved(settings: Settings, sources: Sequence[Source]) -> Settings:
    """Fill in an ablation's defaults, so that settings are the same when read back. One seed is enough."""
    batch = design(sources, {START: settings.model_copy(update={"seeds": settings.seeds})})
    return batch.arms[START].model_copy(update={name: getattr(batch.settings, name) for name in SHARED})


@dataclass(frozen=True)
class HarnessScorer:
    """Runs the searches of a tuning's stages, each in a folder under `out`."""

    plan: TuningPlan
    out: Path

    def calibrate(self, start: Policy) -> tuple[HarnessScore, ...]:
        """Score the starting harness several times, to measure the noise."""
        arms = {f"{START}-{n + 1}": self._arm(start, repeat=n) for n in range(self.plan.repeats)}
        return tuple(self._run("calibration", self.plan.evolve, arms)[0].values())

    def measure(self, stage: str, harnesses: Mapping[str, Policy]) -> dict[str, HarnessScore]:
        """Score these harnesses on the tasks to evolve on."""
        arms = {name: self._arm(harness) for name, harness in harnesses.items()}
        return self._run(stage, self.plan.evolve, arms)[0]

    def hold_out(self, start: Policy, tuned: Policy) -> Holdout:
        """Compare the two harnesses on the held-out tasks.

        With too few tasks for an interval over tasks, it is over their runs, and holds for those tasks alone.
        """
        harnesses = {START: start} | ({TUNED: tuned} if tuned != start else {})
        seeds = max(self.plan.settings.seeds, FEWEST)
        arms = {name: self._arm(harness, seeds=seeds) for name, harness in harnesses.items()}
        scores, found = self._run("holdout", self.plan.holdout, arms)
        if tuned == start:
            return Holdout(start=scores[START])
        if len(self.plan.holdout) < FEWEST:
            effect = paired({"": scores[TUNED].skills}, {"": scores[START].skills})
        else:
            effect = pairs.effect(found, against(TUNED, START), lambda pair, arm: pair[arm].ensemble)
        return Holdout(start=scores[START], tuned=scores[TUNED], effect=effect)

    def _arm(self, harness: Policy, **changes: int) -> Settings:
        return self.plan.settings.model_copy(update=dict(harness) | changes)

    def _run(
        self, stage: str, sources: Sequence[Source], arms: Mapping[str, Settings]
    ) -> tuple[dict[str, HarnessScore], list[pairs.Pair]]:
        batch, folder = design(sources, arms), self.out / RUNS / stage
        batch = batch.model_copy(update={"shares": self.plan.shares})
        runner.run(batch, folder)
        found, missing = cells.read(batch, folder)
        for name, reason in missing.items():
            raise InfrastructureError(
                f"{folder / name} has no result ({reason}). Resume, and should this recur, delete it first."
            )
        complete, unit = pairs.complete(found, arms), pairs.cost_unit(arms.values())
        scores = {
            arm: HarnessScore(
                skills=tuple(pair[arm].ensemble for pair in complete),
                costs=tuple(getattr(pair[arm].cost, unit) for pair in complete),
                failures=_failures([folder / pair[arm].folder for pair in complete]),
            )
            for arm in arms
        }
        return scores, complete


def _failures(runs: Sequence[Path]) -> dict[str, int]:
    """Count the commonest failures. A private run's error texts may quote the data, and are left out."""
    counts: Counter[str] = Counter()
    for run in runs:
        with Journal.read(run) as journal:
            private = journal.settings.private
            for node in journal.nodes():
                if node.status in {*FAILURES, "no_program", "duplicate"}:
                    cause = "" if private else node.plan if node.status == "no_program" else node.signature
                    counts[f"{node.operator}, {node.status}: {cause}".rstrip(": ")] += 1
    return dict(counts.most_common(FAILURES_KEPT))
