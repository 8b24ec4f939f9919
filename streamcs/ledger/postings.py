"""The ledger's accounts, and what a decision posts to each. Workers and backtests keep the same ones."""

from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ledger.entries import Entries
from streamcs.policy.prices import share_of
from streamcs.records.actions import ALERTS, Action
from streamcs.records.labels import STEP_UP_RESULTS, Label

MONEY = (
    "recovered",
    "reversed",
    "cost",
    "missed",
    "perfect",
    "out_of_reach",
    "predicted",
    "expected",
    "pending_expected",
    "pending_recovered",
    "hold_out_cost",
)
COUNTS = (
    "transactions",
    "frauds",
    "alerts",
    "caught",
    "unverified_alerts",
    "unknown",
    "pending_transactions",
    "pending_alerts",
    "held_out",
)
# Each action but approve has these accounts, under a name such as "decline confirmed".
ACTION_MONEY = ("confirmed", "unconfirmed_risk", "unconfirmed_cost", "pending_expected")
ACTION_COUNTS = ("mature", "pending")
# Of the mature step-ups that have a result: how many there were by P, and how many passed by their labels.
STEP_UP_SUMS = ("expected_frauds", "expected_honest", "passed_frauds", "passed_honest")
STEP_UP_COUNTS = tuple(result.word for result in STEP_UP_RESULTS)

_WHOLE_NUMBERS = {*COUNTS, *ACTION_COUNTS, *STEP_UP_COUNTS}


class Posting(NamedTuple):
    """What some entries add to one account."""

    rows: Array  # a mask of the entries that add anything
    amounts: Array | None = None  # one for every entry. With none, each adds 1

    @property
    def values(self) -> Array:
        """What each of `rows` adds."""
        if self.amounts is None:
            return np.ones(np.count_nonzero(self.rows))
        return np.asarray(self.amounts[self.rows])

    @property
    def number(self) -> int:
        """The total, for an account that counts transactions."""
        if self.amounts is None:
            return int(np.count_nonzero(self.rows))
        return int(np.rint(self.values).sum())


def account_of(action: Action, name: str) -> str:
    return f"{action.word} {name}"


def is_count(account: str) -> bool:
    """Whether it holds a whole number. The other accounts hold millionths."""
    return account.rpartition(" ")[2] in _WHOLE_NUMBERS


def traffic_postings(entries: Entries) -> dict[str, Posting]:
    """The few accounts to which every transaction adds."""
    mature = entries.is_booked & entries.is_mature
    unknown = mature & entries.is_unpriced
    settled = mature & ~unknown
    return {
        "transactions": Posting(settled),
        "unknown": Posting(unknown),
        "pending_transactions": Posting(entries.is_booked & ~entries.is_mature),
        "predicted": Posting(settled, entries.expected_loss),
    }


def is_notable(entries: Entries) -> Array:
    """Which entries add to any other account."""
    return np.asarray(entries.is_booked & (entries.alert | entries.is_fraud | entries.was_in_the_draw))


def benefit_postings(entries: Entries) -> dict[str, Posting]:
    """What was saved, spent and missed. A fraud that was held out counts for all that it stands for."""
    mature = entries.is_booked & entries.is_mature
    pending = entries.is_booked & ~entries.is_mature
    settled = mature & ~entries.is_unpriced
    fraud = settled & entries.is_fraud
    alert = entries.alert
    held_out = settled & ~alert & entries.was_in_the_draw

    effect = entries.effect
    weight = entries.weight
    caught = entries.alerts_stood_for
    saved = effect.stops * entries.exposure
    lost_sale = effect.turns_away * entries.prices.sale(entries.exposure)
    # Each alert is charged as if it were honest, and each fraud that was caught gives the sale back.
    cost = alert * (effect.fee + lost_sale) - fraud * caught * lost_sale
    best_gain = entries.best_gain
    expected_gain = entries.prices.gain(entries.action, entries.risk, entries.exposure)
    return {
        "recovered": Posting(fraud, saved * caught),
        "cost": Posting(settled & (alert | fraud), cost),
        "missed": Posting(fraud, weight * entries.exposure - saved * caught),
        "perfect": Posting(fraud & (best_gain > 0), weight * best_gain),
        "out_of_reach": Posting(fraud & (best_gain <= 0), weight * entries.exposure),
        "expected": Posting(settled & alert, expected_gain),
        "pending_expected": Posting(pending & alert & ~entries.is_moot, expected_gain),
        "pending_recovered": Posting(pending & alert & entries.is_fraud, saved),
        "hold_out_cost": Posting(held_out, entries.gain_of(entries.alert_action)),
        "frauds": Posting(fraud, weight),
        "alerts": Posting(settled & alert),
        "caught": Posting(fraud & (effect.stops > 0), caught),
        "unverified_alerts": Posting(mature & alert & (entries.label == Label.NONE)),
        "pending_alerts": Posting(pending & alert),
        "held_out": Posting(held_out),
    }


def action_postings(entries: Entries) -> dict[str, Posting]:
    """What each action is confirmed to have gained, and apart from that, what its other alerts may have.

    An unconfirmed alert is expected to gain its `unconfirmed_risk`, less its `unconfirmed_cost`.
    """
    fee, stops, turns_away = entries.effect
    lost_sale = turns_away * entries.prices.sale(entries.exposure)
    cost_if_honest = fee + lost_sale
    more_if_fraud = stops * entries.exposure + lost_sale
    gain = entries.is_fraud * more_if_fraud - cost_if_honest
    risk = share_of(entries.exposure, entries.expected_loss) * more_if_fraud

    # A label alone does not say whether a step-up stopped its payment. One that was passed stopped nothing.
    has_label = entries.is_fraud | (entries.label == Label.LEGITIMATE)
    has_known_effect = (entries.action != Action.STEP_UP) | entries.has_result
    is_confirmed = (has_label & has_known_effect) | entries.has_passed

    accounts: dict[str, Posting] = {}
    for action in ALERTS:
        taken = entries.is_booked & (entries.action == action)
        if taken.any():
            mature = taken & entries.is_mature
            its_own = {
                "confirmed": Posting(mature & is_confirmed, gain),
                "unconfirmed_risk": Posting(mature & ~is_confirmed, risk),
                "unconfirmed_cost": Posting(mature & ~is_confirmed, cost_if_honest),
                "pending_expected": Posting(taken & ~mature & ~entries.is_moot, risk - cost_if_honest),
                "mature": Posting(mature),
                "pending": Posting(taken & ~mature),
            }
            accounts |= {account_of(action, name): posting for name, posting in its_own.items()}
    return accounts


def step_up_postings(entries: Entries) -> dict[str, Posting]:
    """The results of step-ups, from which their true rates are measured."""
    has_result = entries.is_booked & entries.has_result
    if not has_result.any():
        return {}
    mature = has_result & entries.is_mature
    passed = mature & entries.has_passed
    probability = share_of(entries.exposure, entries.risk)
    accounts = {result.word: Posting(has_result & (entries.step_up == result)) for result in STEP_UP_RESULTS}
    accounts["expected_frauds"] = Posting(mature, probability)
    accounts["expected_honest"] = Posting(mature, 1 - probability)
    accounts["passed_frauds"] = Posting(passed & entries.is_fraud)
    accounts["passed_honest"] = Posting(passed & ~entries.is_fraud)
    return {account_of(Action.STEP_UP, name): posting for name, posting in accounts.items()}
