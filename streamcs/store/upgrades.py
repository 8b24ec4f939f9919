"""The steps that bring what an earlier release stored up to today's form. No other code knows an older one.

A `Format` applies its steps when it opens a container. Each is listed under the last version that needs it.
To change a format, raise its version, add a step here, and put a golden file in the tests.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamcs.columns.container import Stored, Upgrades, nest, part
from streamcs.columns.units import DAY, HOUR, NEVER, micros
from streamcs.features.evidence import QUIET_WEEK
from streamcs.labelling.cases import NOT_IN_LOG, Stage, minute_of
from streamcs.learning.delay import Delays
from streamcs.learning.gate import Spell, packed_spells
from streamcs.learning.level import Forecasts
from streamcs.ledger.money import MICRO
from streamcs.ledger.postings import account_of
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.policy.prices import Prices
from streamcs.reading.values.currencies import ISO_DECIMALS
from streamcs.records.actions import ALERTS, Action
from streamcs.records.decisions import Decisions
from streamcs.records.examples import Examples
from streamcs.records.labels import Label, Labels
from streamcs.schema import Schema
from streamcs.settings import DEFAULT_MATURITY, Settings

Arrays = dict[str, Any]
Step = Callable[[Arrays], Arrays]


# From release 0.1, whose trainer got a transaction only when it was mature.


def _examples_were_settled(stored: Stored) -> Stored:
    return stored._replace(arrays=Examples.settled(**stored.arrays).stored())


def _scorer_of_0_1(arrays: Arrays) -> Arrays:
    arrays = _with_zeros(arrays, "triage.investigated.", "lead")
    for name in [name for name in arrays if name.startswith("velocity.") and name.endswith(".key")]:
        arrays = _with_zeros(arrays, name.removesuffix("key"), "newest_time", "newest_amount", "has_newest")
    if budget := part("triage.allowance", arrays):
        arrays |= nest("triage.allowance", _budget_of_0_1(budget))
    return arrays


def _budget_of_0_1(budget: Arrays) -> Arrays:
    """It counted the alerts of its last period, whose candidates come last. A period is a day or an hour."""
    _, spent, first_period, _ = budget["counts"].tolist()
    times = budget["times"]
    first = NEVER
    if len(times):
        first = first_period * (DAY if first_period <= times.max() // DAY else HOUR)
    return {"first": np.array([first]), "granted": np.arange(len(times))[::-1] < spent}


def _labeller_of_0_1(arrays: Arrays) -> Arrays:
    """Its cases had their entities, which are kept beside them as `inherited`, and no offset in the log."""
    by_id = np.argsort(arrays["key"])
    inherited = {name: arrays[name][by_id] for name in ("entities", "signature", "amount")}
    inherited["id_hash"] = arrays["key"][by_id]
    costs, cost_indexes = np.unique(arrays["cost"], return_inverse=True)
    closes = minute_of(arrays["closes"])
    waiting = arrays["waiting"].clip(0, 2**16 - 1)
    return _with_zeros(arrays, "", "taught") | {
        **nest("inherited", inherited),
        "stage": np.array([Stage.WAITING, Stage.PENDING, Stage.MATURED])[arrays["stage"]],
        "place": np.full(len(by_id), NOT_IN_LOG),
        "cost": cost_indexes,
        "costs": costs,
        "chances": np.ones(len(costs)),
        "closes": closes,
        "waiting": waiting,
        "waiting_until": np.column_stack([closes, waiting])[waiting > 0],
        "closed_before": np.array([0]),
        "latest.id_hash": np.zeros(3, np.uint64),
        "latest.time": np.full(3, NEVER),
    }


def _trainer_of_0_1(arrays: Arrays) -> Arrays:
    arrays = arrays | nest("delays", Delays(maturity=0, horizon=0).arrays())
    arrays["held"] = np.empty((0, 2), np.int64)
    if buffer := part("buffer", arrays):
        arrays |= nest("buffer", Examples.settled(**buffer).stored())
    if rows := len(arrays.get("memory.age", ())):
        arrays["memory.id_hash"] = np.zeros(rows, np.uint64)
        arrays["memory.time"] = np.full(rows, -NEVER)
        arrays["memory.alert"] = np.zeros(rows, bool)
        arrays["memory.reported"] = np.ones(rows)
    return arrays


# From release 0.2, whose only alert was a review.


def _decisions_of_0_2(stored: Stored) -> Stored:
    head = stored.head | {"all_prices": Prices(cost=stored.head.get("cost", 0.0)).as_numbers()}
    return Stored(head, _with_wider_marks(stored.arrays))


def _with_wider_marks(decisions: Arrays) -> Arrays:
    if "marks" not in decisions:
        return decisions
    return decisions | {"marks": decisions["marks"].astype(np.uint16)}


def _examples_of_0_2(stored: Stored) -> Stored:
    return stored._replace(arrays=_with_action_and_p(stored.arrays))


def _with_action_and_p(rows: Arrays) -> Arrays:
    """The P that a row was given is not on record."""
    action = rows["alert"].astype(np.uint8)
    return rows | {"alert": action, "probability": np.full(len(action), np.nan, np.float32)}


def _segment_of_0_2(stored: Stored) -> Stored:
    """Each case gains a last byte, for the result of a step-up."""
    cases = stored.arrays["cases"].reshape(len(stored.arrays["ids"]), -1)
    return stored._replace(arrays=stored.arrays | {"cases": np.pad(cases, [(0, 0), (0, 1)]).ravel()})


def _scorer_of_0_2(arrays: Arrays) -> Arrays:
    arrays = _with_zeros(arrays, "triage.alerted.", "retry")
    if part("triage.allowance", arrays):
        arrays["triage.allowance.spent"] = np.empty((0, 2), np.int64)
    return arrays


def _labeller_of_0_2(arrays: Arrays) -> Arrays:
    prices = [Prices(cost).as_numbers() for cost in arrays["costs"].tolist()]
    return _with_zeros(arrays, "", "step_up") | {"costs": np.array(prices)}


def _trainer_of_0_2(arrays: Arrays) -> Arrays:
    """It had no refreshes, so one is due as soon as there are new rows."""
    arrays = arrays | nest("fitter.forecasts", Forecasts().stored())
    arrays["chunk"] = np.array([len(arrays.get("buffer.at", ())), 0])
    arrays["schedule"] = np.array([0, 0])
    for name in ("buffer", "corrections", "memory"):
        if rows := part(name, arrays):
            arrays |= nest(name, _with_action_and_p(rows))
    return arrays


def _state_of_0_2(stored: Stored) -> Stored:
    """It kept no books, and did not say what its currency was."""
    arrays = dict(stored.arrays)
    arrays |= nest("scorer", _scorer_of_0_2(part("scorer", arrays)))
    arrays |= nest("labeller", _labeller_of_0_2(part("labeller", arrays)))
    arrays |= nest("trainer", _trainer_of_0_2(part("trainer", arrays)))
    arrays |= nest("past", _with_wider_marks(part("past", arrays)))
    return Stored(stored.head | {"ledger": {}, "side_ledger": {}, "lacks_currency": True}, arrays)


def with_past_currency(settings: Settings, decisions: Iterable[Decisions]) -> Settings:
    """The settings of a state that `lacks_currency`, with a rate of 1 for the commonest in its decisions.

    This step has to wait for the hash key. Decisions hold only hashes, but there are few codes to try.
    """
    schema = Schema.of(settings)
    if settings.rates or settings.currency not in schema.categories:
        return settings
    column = schema.categories.index(settings.currency)
    codes = [*ISO_DECIMALS, *(code.lower() for code in ISO_DECIMALS)]
    hashes = schema.hasher(pa.array(codes))
    counts = np.zeros(len(codes), np.int64)
    for batch in decisions:
        for value, count in zip(*np.unique(batch.categories[:, column], return_counts=True), strict=True):
            counts[hashes == value] += count
    return replace(settings, rates={codes[counts.argmax()]: 1}) if counts.any() else settings


def totals_by_action(stored: Mapping[str, int], settings: Settings) -> Counter[str]:
    """The ledger in a labeller's checkpoint, with the accounts of each action if it had none.

    Its alerts were then all reviews, and each that has no label is taken to be an average one.
    """
    totals = Counter(stored)
    has_alerts = any(totals[name] for name in ("alerts", "pending_alerts", "unverified_alerts"))
    if not has_alerts or any(account_of(action, "mature") in totals for action in ALERTS):
        return totals
    hidden = HiddenLabels.of(settings)
    unconfirmed = totals["unverified_alerts"]
    mean_cost = totals["cost"] / totals["alerts"] if totals["alerts"] else settings.cost * MICRO
    mean_risk = mean_cost + totals["expected"] / max(totals["alerts"], 1)
    were_charged = hidden.trusts_silence or hidden.reviews_block
    cost_of_confirmed = totals["cost"] - round(unconfirmed * mean_cost) * were_charged
    # With a hold-out, what was recovered is itself an estimate.
    confirmed = 0 if totals["held_out"] else totals["recovered"] - totals["reversed"] - cost_of_confirmed
    accounts = {
        "confirmed": confirmed,
        "unconfirmed_risk": round(unconfirmed * mean_risk),
        "unconfirmed_cost": round(unconfirmed * mean_cost),
        "pending_expected": totals["pending_expected"],
        "mature": totals["alerts"] + unconfirmed * (not were_charged),
        "pending": totals["pending_alerts"],
    }
    totals.update({account_of(Action.REVIEW, name): total for name, total in accounts.items()})
    return totals


# From release 0.3.


def _scorer_of_0_3(arrays: Arrays) -> Arrays:
    """It kept the action for an id's retry, which after a review was to approve, and not its terms."""
    retry = arrays["triage.alerted.retry"]
    return arrays | {
        "triage.alerted.action": np.maximum(retry, Action.REVIEW),
        "triage.alerted.terms": np.zeros(len(retry), np.uint64),
    }


def _trainer_of_0_3(arrays: Arrays) -> Arrays:
    """Its gate had dropped the rows of some times. Their reports must stay out too, as for broken amounts."""
    spells = [Spell("amounts", "", start, end) for start, end in arrays["held"].tolist()]
    kept = {name: array for name, array in arrays.items() if name != "held" and not name.startswith("gate.")}
    return kept | {"gate.spells": packed_spells(spells)}


def _state_of_0_3(stored: Stored) -> Stored:
    """It had a backtest's maturity, and several queues of labels, in which a row's own zero waited too."""
    head, arrays = stored
    settings = Settings.of(head["settings"])
    queues = [Labels.of(queue) for number in range(3) if (queue := part(f"post.{number}", arrays))]
    expected = _without_own_zeros(Labels.concat(queues), part("past", arrays), settings, now=head["clock"][0])
    arrays = arrays | nest("expected", expected.stored())
    arrays |= nest("scorer", _scorer_of_0_3(part("scorer", arrays)))
    arrays = {name: array for name, array in arrays.items() if not name.startswith("trainer.")}
    arrays |= nest("trainer", _trainer_of_0_3(part("trainer", stored.arrays)))
    arrays["horizon"] = np.array([micros(settings.label_horizon)])
    if settings.maturity == settings.label_delay == Settings().label_delay and not settings.label_time:
        head = head | {"settings": replace(settings, maturity=DEFAULT_MATURITY).written()}
    return Stored(head, arrays)


def _without_own_zeros(labels: Labels, past: Arrays, settings: Settings, now: int) -> Labels:
    """Such a zero or blank is known by its time, which was made up from that of its decision."""
    if not past or not settings.label:
        return labels
    scored_at = dict(zip(past["id_hash"].tolist(), past["scored_at"].tolist(), strict=True))
    delay = labels.at - np.array([scored_at.get(id_hash, 0) for id_hash in labels.id_hash.tolist()], int)
    label_delay = micros(settings.label_delay)
    is_zero = (labels.label == Label.LEGITIMATE) & (delay == label_delay) & (labels.at >= now)
    longest_for_blank = min(label_delay, micros(settings.time_to_mature), QUIET_WEEK)
    is_blank = (labels.label == Label.UNKNOWN) & (delay == longest_for_blank)
    return labels[~is_zero & ~is_blank]


def _by_stage(scorer: Step, labeller: Step, trainer: Step) -> Callable[[Stored], Stored]:
    """A snapshot does not say which stage it is of, but each stage has an array that no other has."""

    def upgrade(stored: Stored) -> Stored:
        for name, step in (("triage.clock", scorer), ("stage", labeller), ("counts", trainer)):
            if name in stored.arrays:
                return stored._replace(arrays=step(stored.arrays))
        return stored

    return upgrade


def _with_zeros(arrays: Arrays, table: str, *columns: str) -> Arrays:
    """With more columns in the table whose arrays' names start so."""
    zeros = np.zeros(len(arrays[f"{table}key"]), np.int8)
    return arrays | {f"{table}{column}": zeros for column in columns}


DECISION_BATCH: Upgrades = {2: _decisions_of_0_2}
EXAMPLE_BATCH: Upgrades = {1: _examples_were_settled, 2: _examples_of_0_2}
CASE_SEGMENT: Upgrades = {1: _segment_of_0_2}
SNAPSHOT: Upgrades = {
    1: _by_stage(_scorer_of_0_1, _labeller_of_0_1, _trainer_of_0_1),
    2: _by_stage(_scorer_of_0_2, _labeller_of_0_2, _trainer_of_0_2),
    4: _by_stage(_scorer_of_0_3, dict, _trainer_of_0_3),
}
STATE: Upgrades = {1: _state_of_0_2, 3: _state_of_0_3}
