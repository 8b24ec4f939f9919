"""The ledger as finance wants it: by day and by month, with amounts apart from fees, and an interval."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, NEVER, iso
from streamcs.ledger.card_groups import GROUPS, interval_95
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sums
from streamcs.ledger.postings import Posting, benefit_postings, is_notable, traffic_postings
from streamcs.records.actions import Action

_COUNT_LINES = ("frauds", "frauds_caught", "priced_alerts")
_COSTS = ("investigation_cost", "step_up_fees", "lost_sales")
_MONEY_LINES = ("caught_amount", "missed_amount", "refund_amount", "fees_saved", "fees_lost", *_COSTS)
# These are reported for the whole run and drawn by day, but are not lines of a month.
_YARDSTICKS = ("perfect_benefit", "alert_all_benefit", "predicted_fraud_amount", "predicted_fees")

Lines = dict[str, Any]


@dataclass(frozen=True)
class Particulars(Columns):
    """What a statement needs to know of each transaction, beyond its entry."""

    time: Array
    amount: Array
    group: Array  # of its card


class Statement:
    """Adds entries up by day, as the lines that a finance team would read."""

    def __init__(self) -> None:
        self._by_day = defaultdict[int, Counter[str]](Counter)  # each line's total, in millionths
        self._benefit_by_group = Counter[int]()
        self._first_time = NEVER
        self._last_time = -NEVER

    def post(self, entries: Entries, details: Particulars, sign: int = 1) -> None:
        """Add these entries or, with a sign of -1, take them back."""
        if not len(entries):
            return
        self._first_time = min(self._first_time, int(details.time.min()))
        self._last_time = max(self._last_time, int(details.time.max()))
        days = details.time // DAY
        self._add(_lines_of_traffic(entries, details.amount), days, sign)
        rows = np.flatnonzero(is_notable(entries))
        notable = entries[rows]
        self._add(_lines_of_benefit(notable, details.amount[rows]), days[rows], sign)
        priced = notable.alert & ~notable.is_unknown
        gains = notable.gain_of(notable.action)[priced]
        for group, total in micro_sums(gains, details.group[rows][priced]).items():
            self._benefit_by_group[group] += sign * total

    @property
    def by_day(self) -> dict[int, Lines]:
        """The lines of each day, by its number since the epoch."""
        return {day: _with_sums(_in_cents(self._by_day[day])) for day in sorted(self._by_day)}

    def summary(self) -> Lines:
        """The lines of the whole run, with those of each month under `by_month`."""
        by_month = defaultdict[str, Counter[str]](Counter)
        for day in sorted(self._by_day):
            by_month[iso(day * DAY)[:7]].update(self._by_day[day])

        # A month is a step in the rounded running total, so that the months add up to the cent.
        running = Counter[str]()
        months = {}
        for month, totals in by_month.items():
            before = _in_cents(running)
            running.update(totals)
            step = {line: cents - before[line] for line, cents in _in_cents(running).items()}
            months[month] = {line: it for line, it in _with_sums(step).items() if line not in _YARDSTICKS}

        whole = _with_sums(_in_cents(running))
        by_group = [self._benefit_by_group[group] / MICRO for group in range(GROUPS)]
        dates = [iso(self._first_time), iso(self._last_time)] if self._first_time < NEVER else []
        return whole | {
            "benefit_interval": interval_95(whole["benefit"], by_group),
            "dates": dates,
            "by_month": months,
        }

    def _add(self, lines: dict[str, Posting], days: Array, sign: int) -> None:
        for line, posting in lines.items():
            for day, total in micro_sums(posting.values, days[posting.rows]).items():
                self._by_day[day][line] += sign * total


def _lines_of_traffic(entries: Entries, amount: Array) -> dict[str, Posting]:
    """The lines to which every transaction adds."""
    settled = traffic_postings(entries)["transactions"].rows
    paid = amount.clip(0)
    predicted = np.divide(entries.risk * paid, entries.exposure, out=np.zeros(len(paid)), where=paid > 0)
    review_could_pay = entries.exposure > entries.prices.cost
    return {
        "alert_all_benefit": Posting(settled & review_could_pay, entries.gain_of(Action.REVIEW)),
        "predicted_fraud_amount": Posting(settled, predicted),
        "predicted_fees": Posting(settled, entries.risk - predicted),
    }


def _lines_of_benefit(entries: Entries, amount: Array) -> dict[str, Posting]:
    """The ledger's own postings, with each exposure split into the payment's amount and the fee."""
    accounts = traffic_postings(entries) | benefit_postings(entries)
    fraud = accounts["frauds"].rows
    settled = accounts["transactions"].rows
    honest = settled & ~fraud
    effect = entries.effect
    paid = amount.clip(0)
    fraud_fee = entries.exposure - paid
    return {
        "frauds": accounts["frauds"],
        "frauds_caught": accounts["caught"],
        "priced_alerts": accounts["alerts"],
        "caught_amount": Posting(fraud, effect.stops * paid),
        "missed_amount": Posting(fraud, (1 - effect.stops) * paid),
        "refund_amount": Posting(fraud, amount - paid),
        "fees_saved": Posting(fraud, effect.stops * fraud_fee),
        "fees_lost": Posting(fraud, (1 - effect.stops) * fraud_fee),
        "investigation_cost": Posting(settled & (entries.action == Action.REVIEW), effect.fee),
        "step_up_fees": Posting(settled & (entries.action == Action.STEP_UP), effect.fee),
        "lost_sales": Posting(
            honest & entries.alert, effect.turns_away * entries.prices.sale(entries.exposure)
        ),
        "perfect_benefit": accounts["perfect"],
    }


def _in_cents(totals: Counter[str]) -> dict[str, int]:
    return {line: round(totals[line] * 100 / MICRO) for line in (*_COUNT_LINES, *_MONEY_LINES, *_YARDSTICKS)}


def _with_sums(cents: dict[str, int]) -> Lines:
    """The lines in whole units, with the sums. Those are made from the rounded lines, so that they agree."""
    cents = dict(cents)
    cents["fraud_amount"] = cents["caught_amount"] + cents["missed_amount"] + cents["refund_amount"]
    cents["recovered"] = cents["caught_amount"] + cents["fees_saved"]
    cents["missed"] = cents["missed_amount"] + cents["fees_lost"]
    cents["benefit"] = cents["recovered"] - sum(cents[line] for line in _COSTS)
    return {line: total // 100 if line in _COUNT_LINES else total / 100 for line, total in cents.items()}
