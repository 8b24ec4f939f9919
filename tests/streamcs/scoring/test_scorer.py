import numpy as np
import pandas as pd
import pytest

from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.labelling.labeller import Labeller
from streamcs.policy.prices import Prices
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from tests.samples import parse

HOUR, LONG_AFTER = 3600, 10**16


def decide(times, scorer=None, amount=400, batch=7, **values):
    """One card's payments at these seconds, each with a P of a half."""
    settings = Settings(entity=("card",), **values)
    schema = Schema.of(settings)
    scorer, ensemble = scorer or Scorer(schema, settings), Ensemble({}, layout_of(schema), "", 0.5)
    frame = pd.DataFrame({"time": times, "amount": amount, "card": "c"})
    rows = parse(frame.assign(id=frame.time.astype(str) + "/" + frame.index.astype(str)), settings)
    decided = [
        scorer.score(some, ensemble, EntityRisk(schema), np.full(len(some), LONG_AFTER))
        for some in rows.pieces(batch)
    ]
    return type(decided[0]).concat(decided), schema


def with_a_stray(shift, row=20):
    times = np.arange(0, 24 * HOUR, 180) + 100 * 24 * HOUR
    return times, times + shift * (np.arange(len(times)) == row)


@pytest.mark.parametrize("shift", [23 * HOUR, 50 * 24 * HOUR, -23 * HOUR])
@pytest.mark.parametrize("policy", [{"budget": "10/hour"}, {"suppress_repeats": "30m"}], ids=str)
def test_a_stray_time_costs_the_others_no_alerts(shift, policy):
    clean, strayed = (decide(times, **policy)[0].alert.sum() for times in with_a_stray(shift))
    assert clean >= 48 and abs(strayed - clean) <= 1


@pytest.mark.parametrize("shift", [20 * HOUR, 50 * 24 * HOUR, 500 * 24 * HOUR, -20 * HOUR])
@pytest.mark.parametrize("batch", [1, 1000])
def test_a_stray_time_leaves_the_cards_counts_to_the_others(shift, batch):
    (clean, schema), (strayed, _) = (decide(times[:60], batch=batch) for times in with_a_stray(shift, 40))
    counts = [at for at, name in enumerate(layout_of(schema).numbers) if "@count" in name]
    assert clean.numbers[41:, counts].min() > 16
    assert np.abs(strayed.numbers[41:, counts] - clean.numbers[41:, counts]).max() <= 1.1  # its own share


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_postdated_transaction_gives_no_postdated_evidence(batch):
    times, strayed = with_a_stray(20 * HOUR)
    decided, schema = decide(strayed[:40])
    labeller = Labeller(schema, Settings())
    for some in decided.pieces(batch):
        labeller.record(some, Prices(90), 0)
    assert np.abs(labeller.mature(decided).time / 1e6 - times[:40]).max() <= 360


@pytest.mark.parametrize(("before", "after", "alerts"), [(90, 500, [3, 0]), (500, 90, [0, 3])])
def test_recovery_replays_what_was_decided_whatever_the_cost_is_now(before, after, alerts):
    logged, schema = decide(range(5), budget="3/day", cost=before)
    scorer = Scorer(schema, Settings(entity=("card",), budget="3/day", cost=after))
    scorer.replay(logged)
    assert [logged.alert.sum(), decide(range(5, 10), scorer, amount=4000)[0].alert.sum()] == alerts


def test_a_budget_holds_when_its_period_changes_across_a_restart():
    schema = Schema.of(Settings(entity=("card",)))
    hourly, daily = (Scorer(schema, Settings(budget=budget)) for budget in ("2/hour", "3/day"))
    assert decide(np.arange(5) + 2400 * HOUR, hourly)[0].alert.sum() == 2
    daily.load(hourly.arrays())
    assert [decide(np.arange(5) + at * HOUR, daily, at)[0].alert.sum() for at in (2401, 2424)] == [1, 3]
