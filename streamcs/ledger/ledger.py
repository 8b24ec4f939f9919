"""The total of each of the ledger's accounts, and the figures that follow from them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ledger import postings
from streamcs.ledger.day_books import DayBooks
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sum, micro_sums
from streamcs.ledger.postings import Posting, account_of
from streamcs.records.actions import ALERTS, Action

_Z_95 = 1.96

# From the trainer: of the risk of an action's unconfirmed alerts, the share that is fraud. If not given, all.
FraudRatios = Mapping[Action, float]


class ActionEarnings(NamedTuple):
    """What one action has earned."""

    mature: int
    confirmed: float
    estimated: float  # the confirmed benefit, and an estimate for its other mature alerts
    pending: int
    pending_expected: float


class StepUpRates(NamedTuple):
    """What came of the step-ups that have a result. The two rates are None until some are mature.

    A fraudster may abandon a challenge and an honest customer may fail one. So the rates compare those
    that passed, whose labels are known, with the frauds and honest customers that P expected among them all.
    """

    passed: int
    failed: int
    abandoned: int
    stops: float | None
    abandons: float | None


class Ledger:
    """The total of each account, with money in millionths."""

    def __init__(self, totals: Mapping[str, int] | None = None, days: DayBooks | None = None) -> None:
        """With `days`, all is posted there too."""
        self.totals = Counter(totals)
        self._days = days

    def post(self, entries: Entries) -> None:
        self._add(entries, sign=1)

    def take_back(self, entries: Entries) -> None:
        self._add(entries, sign=-1)

    def correct(self, before: Entries, after: Entries) -> None:
        """Replace the entries of decisions that have changed.

        If a recovered fraud turns out to be legitimate, its money stays in `recovered`, which therefore
        only grows, and is booked in `reversed` as well.
        """
        self.post(after)
        self.take_back(before)
        is_reversed = before.is_booked & before.is_mature & before.is_fraud & ~after.is_fraud
        if is_reversed.any():
            reversed_entries = before[is_reversed]
            money = postings.benefit_postings(reversed_entries)["recovered"]
            self._add_postings({"recovered": money, "reversed": money}, reversed_entries.day, sign=1)

    def money(self, account: str) -> float:
        return self.totals[account] / MICRO

    @property
    def benefit(self) -> float:
        """The benefit, if a review that got no label was a false one. Where reviews block, it was not."""
        return (self.totals["recovered"] - self.totals["reversed"] - self.totals["cost"]) / MICRO

    def by_action(self, fraud_ratios: FraudRatios) -> dict[Action, ActionEarnings]:
        """The figures of each action that has been taken, but for approving, which earns nothing."""
        figures = {action: self._figures_of(action, fraud_ratios.get(action, 1.0)) for action in ALERTS}
        return {action: its for action, its in figures.items() if its.mature or its.pending}

    @property
    def confirmed_benefit(self) -> float:
        """What the mature alerts are known to have gained."""
        return sum(figures.confirmed for figures in self.by_action({}).values())

    def estimated_benefit(self, fraud_ratios: FraudRatios) -> float:
        """The confirmed benefit, and an estimate for the other mature alerts."""
        return sum(figures.estimated for figures in self.by_action(fraud_ratios).values())

    @property
    def step_up_rates(self) -> StepUpRates | None:
        """None until a step-up has a result."""

        def total(name: str) -> int:
            return self.totals[account_of(Action.STEP_UP, name)]

        def share_not_passed(kind: str) -> float | None:
            expected = total(f"expected_{kind}")
            return max(0.0, 1 - total(f"passed_{kind}") / expected) if expected else None

        passed, failed, abandoned = map(total, postings.STEP_UP_COUNTS)
        if not passed + failed + abandoned:
            return None
        return StepUpRates(passed, failed, abandoned, share_not_passed("frauds"), share_not_passed("honest"))

    @property
    def observed(self) -> float:
        """The money of mature frauds, caught or not, which is what `predicted` should come to."""
        return (self.totals["recovered"] - self.totals["reversed"] + self.totals["missed"]) / MICRO

    @property
    def uncertainty(self) -> float:
        """With a hold-out, the benefit is within this of the truth 19 times in 20. Otherwise it is zero."""
        return _Z_95 * math.sqrt(max(0, self.totals["variance"]))

    def _add(self, entries: Entries, sign: int) -> None:
        if not entries.is_booked.any():
            return
        self._add_postings(postings.traffic_postings(entries), entries.day, sign)
        notable = entries[postings.is_notable(entries)]
        if len(notable):
            posted = postings.benefit_postings(notable)
            posted |= postings.action_postings(notable) | postings.step_up_postings(notable)
            self._add_postings(posted, notable.day, sign)
            if posted["held_out"].number:
                self.totals["variance"] += sign * _variance(
                    notable[posted["held_out"].rows & notable.is_fraud]
                )

    def _add_postings(self, posted: Mapping[str, Posting], day: Array, sign: int) -> None:
        totals = {
            account: posting.number if postings.is_count(account) else micro_sum(posting.values)
            for account, posting in posted.items()
        }
        self.totals.update({account: sign * total for account, total in totals.items()})
        if self._days:
            is_one_day = day.min() == day.max()
            for one, its_totals in ({day.item(0): totals} if is_one_day else _by_day(posted, day)).items():
                self._days.add(one, its_totals, sign)

    def _figures_of(self, action: Action, fraud_ratio: float) -> ActionEarnings:
        def money(name: str) -> float:
            return self.money(account_of(action, name))

        return ActionEarnings(
            mature=self.totals[account_of(action, "mature")],
            confirmed=money("confirmed"),
            estimated=money("confirmed")
            + fraud_ratio * money("unconfirmed_risk")
            - money("unconfirmed_cost"),
            pending=self.totals[account_of(action, "pending")],
            pending_expected=money("pending_expected"),
        )


def _by_day(posted: Mapping[str, Posting], day: Array) -> dict[int, dict[str, int]]:
    totals = defaultdict[int, dict[str, int]](dict)
    for account, posting in posted.items():
        if posting.rows.any():
            is_count = postings.is_count(account)
            values = np.rint(posting.values) if is_count else posting.values
            for one, total in micro_sums(values, day[posting.rows]).items():
                totals[one][account] = total // MICRO if is_count else total
    return totals


def _variance(held_out_frauds: Entries) -> int:
    """Horvitz and Thompson's variance of the hold-out's estimate, in whole units of money squared."""
    chance = held_out_frauds.chance
    exposure = held_out_frauds.exposure
    effect = held_out_frauds.effect
    at_stake = effect.stops * exposure + effect.turns_away * held_out_frauds.prices.sale(exposure)
    variances = (1 - chance) * (at_stake / chance) ** 2
    return sum(round(variance) for variance in variances.tolist())
