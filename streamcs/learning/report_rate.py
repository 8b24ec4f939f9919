"""The alert report rate: the chance that a fraud which got an alert is ever reported.

It is 1 where payments go through whatever the alert. Where an alert stops its payment no chargeback can come,
and it is 0. Nobody has to say which, because the reports show it: P and the approved transactions nearest to
an alert say how many frauds the alerts hold, and the rate is the share of those that has been reported.

Each action has its own rate. A team's practice seldom changes, and P is never exact. So the rate is a hidden
Markov chain over stretches of time, and it moves only on evidence that an error in P cannot explain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.learning.likelihood import log_odds, totals_by_shift
from streamcs.learning.memory import Memory
from streamcs.records.actions import Action

_NEVER = 1 / 200
_PERSISTENCE = 3  # what is added to the prior of a rate below 1 once it is believed
_CHANGE = 0.002  # the chance that the practice changes from one stretch to the next

_REPORTS_PER_STRETCH = 8  # that are expected
_MOST_STRETCHES = 60

# How far the frauds among the alerts may be from what P predicts, as standard deviations of the logarithm.
_ERROR_IN_A_STRETCH = 0.3
_ERROR_THROUGHOUT = 0.15
# Members that know few frauds err by more, above all on what they suspect most. In log odds, with 100 frauds:
_ERROR_OF_THE_YOUNG = 0.8
_ERRORS = np.linspace(-3, 3, 13)  # in standard deviations

_PLAINLY_REPORTED = 0.75  # once this share of all alerts is reported, no second opinion could lower the rate
_NEAR = 8  # an approved row is near the alerts if its risk is within this factor of the lowest of theirs
_SHIFTS = np.linspace(-3, 3, 61)  # in log odds
_SHIFT_SPREAD = 0.5

# Members that have taken hidden frauds for legitimate give too low a P, which then explains the silence.
# So this gives another P for some alerts if it can, learned from approved rows alone.
SecondOpinion = Callable[[Memory], Array | None]


class AlertReports(NamedTuple):
    """What is believed of the reports of the frauds that get one action."""

    rate: float = 1.0  # for the latest alerts
    earliest_rate: float = 1.0  # for the oldest in the memory
    # Of the risk of the mature alerts that have no label, the share that is fraud. Until more is known, all.
    unconfirmed_fraud_ratio: float = 1.0


class Practices(NamedTuple):
    """The rates that one action may have, and how likely each is before there is any evidence."""

    rates: Array
    prior: Array

    @property
    def first_belief(self) -> AlertReports:
        likeliest = self.rates.item(self.prior.argmax())
        return AlertReports(rate=likeliest, earliest_rate=likeliest)


def practices_by_action(step_up_stops: float | None) -> dict[Action, Practices]:
    """Any share of reviews may block, but steps finer than a half would be lost in the error of P.

    A step-up or a decline either does what the settings say, or is not acted on. Given rates in between,
    a P that is too low would be taken for a rate that is higher, and would then stay too low.
    """
    of_reviews = np.array([1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, _NEVER])
    of_step_ups = max(1 - (step_up_stops or 1), _NEVER)
    as_a_rule_acted_on = np.array([0.05, 0.95])
    return {
        Action.REVIEW: Practices(of_reviews, prior=np.array([0.65, 0.1, 0.04, 0.03, 0.03, 0.15])),
        Action.STEP_UP: Practices(np.array([1, of_step_ups]), as_a_rule_acted_on),
        Action.DECLINE: Practices(np.array([1, _NEVER]), as_a_rule_acted_on),
    }


def with_report_rates(
    memory: Memory,
    action: Action,
    practices: Practices,
    before: AlertReports,
    second_opinion: SecondOpinion,
    by_maturity: float,
) -> tuple[Memory, AlertReports]:
    """The memory, with these alerts' completeness multiplied by the rate of their time, and the new belief.

    `by_maturity` is the delay curve's value at maturity.
    """
    from scipy.special import expit  # which is slow to import

    has_action = memory.action == action
    has_p = np.isfinite(memory.probability)
    if action != Action.REVIEW:  # with no P to go by, these are believed to have done what they are for
        memory = memory.having(
            completeness=memory.completeness * np.where(has_action & ~has_p, before.rate, 1)
        )
    rows = np.flatnonzero(has_action & has_p)
    if not len(rows):
        return memory, before
    rows = rows[np.argsort(memory.time[rows], kind="stable")]
    alerts = memory[rows]
    fraud_chance = expit(log_odds(alerts.probability) + _shift_of_p(memory, alerts))
    known = alerts.completeness / alerts.inclusion
    stretch = _stretches(fraud_chance * known)
    reported = np.bincount(stretch, alerts.fraud / alerts.inclusion)
    frauds_known = int(memory.fraud.sum())
    expected = _expected_by_error(fraud_chance, known, stretch, frauds_known)
    if action == Action.REVIEW and reported.sum() < _PLAINLY_REPORTED * known.sum():
        other_chance = second_opinion(alerts)
        if other_chance is not None:
            expected = np.maximum(expected, _expected_by_error(other_chance, known, stretch, frauds_known))
    rates = _rates(reported, expected, practices, before.earliest_rate)[stretch]

    completeness = memory.completeness.copy()
    completeness[rows] *= rates
    report_chance = rates * np.maximum(alerts.completeness, by_maturity)
    ratio = _unconfirmed_fraud_ratio(alerts, fraud_chance, report_chance)
    return memory.having(completeness=completeness), AlertReports(rates[-1].item(), rates[0].item(), ratio)


def _unconfirmed_fraud_ratio(alerts: Memory, fraud_chance: Array, report_chance: Array) -> float:
    """The fraud money to expect of the alerts that stay silent, over the risk to expect of them."""
    money = alerts.amount / alerts.inclusion
    silent_fraud = money @ (fraud_chance * (1 - report_chance))
    silent_risk = money @ (alerts.probability * (1 - fraud_chance * report_chance))
    return float(silent_fraud / silent_risk) if silent_risk else 1.0


def _shift_of_p(memory: Memory, alerts: Memory) -> float:
    """The shift in log odds with which P best explains the reports of the approved rows near the alerts."""
    low_risk = np.quantile(alerts.probability * alerts.amount, 0.1)
    rows = (memory.action == Action.APPROVE) & (memory.probability * memory.amount > low_risk / _NEAR)
    known = memory.completeness[rows] / memory.inclusion[rows]
    expected = totals_by_shift(log_odds(memory.probability[rows]), _SHIFTS, known)
    reported = (memory.fraud[rows] / memory.inclusion[rows]).sum()
    fit = reported * np.log(expected + 1e-9) - expected - (_SHIFTS / _SHIFT_SPREAD) ** 2 / 2
    return float(_SHIFTS[np.argmax(fit)])


def _stretches(expected: Array) -> Array:
    """The number of each row's stretch of time. The stretches expect equal numbers of reports."""
    total = expected.sum()
    count = int(np.clip(total // _REPORTS_PER_STRETCH, 1, _MOST_STRETCHES))
    share_before = (np.cumsum(expected) - expected) / max(total, 1e-9)
    return np.asarray(np.minimum(share_before * count, count - 1).astype(int))


def _expected_by_error(fraud_chance: Array, known: Array, stretch: Array, frauds_known: int) -> Array:
    """The reports to expect if no alert blocks, with a row for each stretch and a column for each error."""
    from scipy.special import expit  # which is slow to import

    scores = log_odds(fraud_chance)
    shifts = _ERRORS * _ERROR_OF_THE_YOUNG * np.sqrt(100 / max(frauds_known, 25))
    expected = [np.bincount(stretch, expit(scores + shift) * known) for shift in shifts]
    return np.asarray(np.column_stack(expected) * np.exp(_ERRORS * _ERROR_THROUGHOUT))


def _rates(reported: Array, expected: Array, practices: Practices, believed: float) -> Array:
    """Each stretch's likeliest rate. The first leans to what was `believed`, since P now rests on that."""
    rates, prior = practices
    first_prior = prior + _PERSISTENCE * (believed == rates) if believed < 1 else prior
    # These have an axis for the stretch, one for the error throughout, and one for the rate.
    mean = expected[:, :, None] * rates + 1e-9
    shape = 1 / _ERROR_IN_A_STRETCH**2
    count = reported[:, None, None]
    log_likelihood = count * np.log(mean) - (count + shape) * np.log(mean + shape)  # negative binomial

    step = np.log((1 - _CHANGE) * np.eye(len(rates)) + _CHANGE * prior)  # from a row's rate to a column's
    forward = np.empty_like(mean)
    backward = np.zeros_like(mean)
    forward[0] = np.log(first_prior) - _ERRORS[:, None] ** 2 / 2 + log_likelihood[0]
    for at in range(1, len(mean)):
        forward[at] = np.logaddexp.reduce(forward[at - 1][:, :, None] + step, axis=1) + log_likelihood[at]
    for at in reversed(range(len(mean) - 1)):
        ahead = backward[at + 1] + log_likelihood[at + 1]
        backward[at] = np.logaddexp.reduce(ahead[:, None, :] + step, axis=2)

    posterior = np.logaddexp.reduce(forward + backward, axis=1)
    return np.asarray(rates[posterior.argmax(axis=1)])
