"""Cross-validate a candidate fold by fold, and stop early if it fails or is clearly behind."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace

from openmle_evo import sizing
from openmle_evo.ensemble.fold_models import FoldModels
from openmle_evo.ensemble.selection import clearly_behind
from openmle_evo.population import Population
from openmle_evo.records.node import NodeStatus
from openmle_evo.search.static_checks import StaticCheck
from openmle_evo.settings.policy import Policy
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.waiting import until_failure
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.evaluator import SECONDS_VARIABLE, Purpose
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.splits import smaller
from openmle_gym.staged.source import feature_codes, parse
from openmle_gym.staged.times import StageTimes

SLOW_SECONDS = 6.0
"""While programs that may have typos take longer than this on a fold, each gets a first try."""
MANY_ROWS = 50_000
"""Until that is known, so does one on so many rows, on files, or that is told to take long."""
TRY_ROWS, TRY_QUERY_ROWS = 500, 32
TRY_FIT_SECONDS, TRY_LIMIT = 2.0, 20.0
CHECKED_FOLDS = 2
"""The folds that run one at a time, each followed by a check for early stopping. The rest run together."""


@dataclass(frozen=True)
class CandidateResult:
    """What came of a candidate. Only one that ran on every fold has a score and predictions."""

    status: NodeStatus
    log: str = ""
    score: float | None = None
    predictions: Predictions | None = None
    fold_scores: tuple[float | None, ...] = ()
    fold_logs: tuple[str, ...] = ()
    per_fold: StageTimes = field(default_factory=StageTimes)
    scalable: bool = False


@dataclass
class Candidate:
    """A program that is to be scored. `times` grow with each execution, so they are right after a cancel."""

    id: int
    code: str
    syntax: StaticCheck
    may_have_typos: bool
    priority: float
    """The lowest runs first."""
    times: StageTimes = field(default_factory=StageTimes)


class FoldRunner:
    """Runs candidates, all at one fidelity. `predictions` are the elite's, to compare a candidate with.

    With `fold_models` it keeps their models, and has a new incumbent predict the sealed and test rows.
    `settle_folds` gets the first working program's seconds on a fold, and decides how many folds are used.
    The predictions of `promoted` nodes are of a higher fidelity, so those are no rivals.
    """

    def __init__(
        self,
        jobs: Jobs,
        cv: CrossValidation,
        limits: Limits,
        population: Population,
        predictions: Mapping[int, Predictions],
        policy: Policy,
        fold_models: FoldModels | None = None,
        settle_folds: Callable[[float], None] | None = None,
        promoted: Container[int] = (),
    ) -> None:
        self._jobs, self._cv, self._limits, self._dataset = jobs, cv, limits, cv.dataset
        self._population, self._predictions, self._policy = population, predictions, policy
        self._fold_models, self._settle_folds = fold_models, settle_folds
        self._promoted = promoted
        self._features: set[str] = set()
        self._usual_seconds: float | None = None
        """A moving average of what the first fold takes a program that may have typos."""
        fold, size = cv.plan.folds[0], max(TRY_ROWS, 5 * len(cv.dataset.task.classes))
        self._sample = smaller(cv.dataset, fold, size, TRY_QUERY_ROWS, 0)

    async def run(self, candidate: Candidate) -> CandidateResult:
        if failure := await self._first_try(candidate):
            return failure
        cv = self._cv
        results: list[FoldResult] = []
        measured = await self._measure(candidate)
        if measured and measured.status != "ok":
            return CandidateResult(measured.status, measured.log)
        splits = cv.splits_for(candidate.code)

        async def run(fold: int) -> FoldResult:
            known = measured if fold == cv.bagged.start else None
            result = known or await self._execute(candidate, splits[fold], self._limits, f"fold {fold + 1}")
            return self._fold_models.save(candidate.id, fold, result) if self._fold_models else result

        while len(results) < len(splits) and all(result.status == "ok" for result in results):
            if self._policy.early_stop and results and (rival := self._beaten_by(candidate, results)):
                note = f"[Stopped after {len(results)} of {len(splits)} folds: clearly behind node {rival}]"
                log, logs = f"{results[0].log}\n{note}".lstrip(), tuple(result.log for result in results)
                return CandidateResult("stopped", log, fold_scores=cv.fold_scores(results), fold_logs=logs)
            done = len(results)
            results += await until_failure(
                map(run, range(done, done + 1 if done < CHECKED_FOLDS else len(splits)))
            )
            if not done and candidate.may_have_typos and results[0].status in ("ok", "timeout"):
                self._usual_seconds = (
                    0.7 * (self._usual_seconds or results[0].seconds) + 0.3 * results[0].seconds
                )
        return await self._conclude(candidate, results)

    async def _first_try(self, candidate: Candidate) -> CandidateResult | None:
        """Run a program briefly on a few rows, where that may save a slow failure. Return it if it fails."""
        sample, limits = self._sample, self._limits
        fewer = len(sample.train) < len(self._cv.plan.folds[0].train) / 2
        shorter = _is_told(candidate.code) and limits.aim > 2 * TRY_FIT_SECONDS
        features = set(feature_codes(candidate.code))
        new_features, self._features = features - self._features, features | self._features
        if shorter and new_features:
            slow = True
        elif self._usual_seconds is None:
            slow = shorter or bool(self._dataset.file_columns) or self._dataset.task.rows > MANY_ROWS
        else:
            slow = self._usual_seconds > SLOW_SECONDS
        if not (candidate.may_have_typos and slow and (fewer or shorter)):
            return None
        short = {"seconds": min(TRY_LIMIT, limits.seconds), "fit_seconds": min(TRY_FIT_SECONDS, limits.aim)}
        result = await self._execute(
            candidate, sample, limits.model_copy(update=short), "a first try", "first_try"
        )
        if result.status in ("ok", "timeout"):
            return None
        preface = f"[A first try on {len(sample.train)} training rows with little time, which must work too]"
        return CandidateResult(result.status, f"{preface}\n{result.log}")

    async def _measure(self, candidate: Candidate) -> FoldResult | None:
        """While the number of folds is open, run one that is kept in any case, and go by its time."""
        if self._settle_folds is None:
            return None
        cv = self._cv
        result = await self._execute(
            candidate, cv.splits_for(candidate.code)[cv.bagged.start], self._limits, "fold 1"
        )
        if result.status == "ok" and (settle := self._settle_folds) is not None:
            self._settle_folds = None
            settle(result.times.fit + result.times.predict)
        return result

    async def _conclude(self, candidate: Candidate, results: list[FoldResult]) -> CandidateResult:
        judged, limits = self._cv.result(results), self._limits
        per_fold = StageTimes(
            fit=judged.times.fit / len(results), predict=judged.times.predict / len(results)
        )
        held_back = sizing.used_its_time(per_fold.fit, limits.aim)
        result = CandidateResult(
            judged.status,
            judged.log,
            judged.score,
            judged.predictions,
            judged.fold_scores,
            tuple(result.log for result in results),
            per_fold,
            scalable=judged.status == "ok" and held_back and _is_told(candidate.code),
        )
        models, best = self._fold_models, self._population.incumbent
        if (
            not models
            or judged.score is None
            or judged.predictions is None
            or models.is_complete(judged.predictions)
        ):
            return result
        if best and self._dataset.task.fitness(judged.score) <= self._population.fitness(best):
            return result
        whole = await models.complete(candidate.id, candidate.code, judged.predictions, limits)
        candidate.times += whole.times
        if whole.status != "ok":
            return CandidateResult(whole.status, whole.log, None, None, result.fold_scores, result.fold_logs)
        return replace(result, predictions=whole.predictions)

    async def _execute(
        self, candidate: Candidate, split: Split, limits: Limits, label: str, purpose: Purpose = "fold"
    ) -> FoldResult:
        name = f"node {candidate.id} ({candidate.syntax.family}), {label}"
        result = await self._jobs.run(candidate.code, split, limits, candidate.priority, name, purpose)
        candidate.times += result.times
        return result

    def _beaten_by(self, candidate: Candidate, results: list[FoldResult]) -> int | None:
        """Find the node that the candidate is clearly behind, on the rows that it has predicted so far.

        Clearly means by `stop_margin` jackknife standard errors. The rival is the best of its own family,
        because the ensemble gains from a weaker family's best. The first of a family stops only if it lacks
        half of the incumbent's skill.
        """
        cv, dataset = self._cv, self._dataset
        family_best = self._population.family_bests.get(candidate.syntax.family)
        rival = (
            family_best if family_best and family_best.id in self._predictions else self._population.incumbent
        )
        if rival is None or rival.id in self._promoted:
            return None
        own = cv.out_of_fold(results)
        rows, other = cv.held_out[: len(own)], self._predictions[rival.id][: len(own)]
        if not clearly_behind(dataset, rows, own, other, self._policy.stop_margin):
            return None
        if rival is family_best:
            return rival.id
        skill, rivals = (dataset.skill(rows, dataset.score(rows, each)) for each in (own, other))
        return None if skill > rivals / 2 else rival.id


def _is_told(code: str) -> bool:
    """Whether a program learns how long its fit should take."""
    return SECONDS_VARIABLE in code or parse(code) is not None
