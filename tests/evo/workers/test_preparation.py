import asyncio

import numpy as np
import pytest

from openmle_evo.workers.preparation import Preparation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.sandbox.base import Limits
from openmle_gym.staged.times import StageTimes


def prepared(*requests, workers=1, start=2.0, pace=0.01):
    """The last request's result and pieces. Each request is a count of rows that no other has."""
    preparation, pieces = Preparation(), []

    async def prepare(rows):
        pieces.append(rows)
        return FoldResult("ok", "", StageTimes(prepare=start + pace * len(rows)))

    async def work():
        limits = Limits(seconds=60, memory=1 << 30, fit_seconds=10, prepare_seconds=160)
        for count in requests:
            pieces.clear()
            result = await preparation.ensure("never cached", np.arange(count), workers, limits, prepare)
        return result

    return asyncio.run(work()), pieces


def test_a_feature_of_unknown_pace_is_one_piece_for_each_worker():
    result, pieces = prepared(10_000, workers=2)
    assert result.status == "ok" and [len(piece) for piece in pieces] == [5000, 5000]


def test_a_slow_feature_is_cut_so_that_other_jobs_get_turns():
    result, pieces = prepared(500, 12_000)
    assert result.status == "ok" and sorted(np.concatenate(pieces)) == list(range(12_000))
    assert max(map(len, pieces)) < 4000 and result.times.prepare < 1.15 * 120


def test_a_feature_that_cannot_finish_is_given_up_after_one_piece():
    result, pieces = prepared(500, 50_000)
    assert result.status == "timeout" and len(pieces) == 1 and "its limit is 160 s" in result.log


def test_a_slow_start_is_not_taken_for_a_slow_feature():
    result, pieces = prepared(500, 50_000, start=4.0, pace=0.0001)
    assert result.status == "ok" and len(pieces) <= 3


@pytest.mark.parametrize(("start", "pace"), [(12.0, 0.0001), (12.0, 0.002), (30.0, 0.001)])
def test_a_feature_that_fits_its_limit_finishes_however_slowly_its_model_loads(start, pace):
    result, pieces = prepared(500, 50_000, start=start, pace=pace)
    assert result.status == "ok" and sum(map(len, pieces)) == 50_000 and len(pieces) <= 7
