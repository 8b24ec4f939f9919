import numpy as np
import pytest

from streamcs.columns.units import DAY
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.learning.level import Forecasts
from streamcs.learning.memory import Memory
from tests.samples import LAYOUT, examples

ROWS = examples(20_000).having(time=np.arange(20_000) * DAY // 100)


def shift_after(own_p, recorded_p):
    rows = ROWS.having(probability=np.full(len(ROWS), recorded_p, np.float32))
    ensemble = Ensemble({"": Member.constant(own_p, LAYOUT, rows.fraud)}, LAYOUT, "")
    forecasts = Forecasts().adding(rows, ensemble, now=rows.time[-1])
    return forecasts.next_shift(Memory.of_chunk(rows, rows.probability, np.random.default_rng(0)))


@pytest.mark.parametrize("error", [0.5, 1, 2])
@pytest.mark.parametrize("scorers_use_another", [False, True])
def test_the_shift_undoes_the_error_of_the_trainers_own_ensemble(error, scorers_use_another):
    rate = ROWS.fraud.mean()
    shift = shift_after(error * rate, rate if scorers_use_another else error * rate)
    assert np.exp(shift) == pytest.approx(1 / error, rel=0.2)
