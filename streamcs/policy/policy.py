"""The policy gives each scored transaction an action, and the reason for it. Alerts are decided here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.intake.stream_time import local_time
from streamcs.policy.budget import ReviewBudget, SlotRequests, Slots
from streamcs.policy.hidden_labels import Draw, HoldOut
from streamcs.policy.prices import Prices
from streamcs.policy.recent_alerts import Candidates, RecentAlerts
from streamcs.records.actions import NO_RULE, Action, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.settings import Settings


@dataclass(frozen=True)
class Choices(Columns):
    """The columns of a batch of decisions that the policy fills in."""

    action: Array
    reason: Array
    threshold: Array
    chance: Array  # that the payment goes through, which under a hold-out is not certain

    def applied_to(self, scored: Decisions) -> Decisions:
        return scored.having(**self.arrays())

    def overrule(self, rows: Array, action: Array | Action, reason: ActionReason) -> None:
        self.action[rows] = action
        self.reason[rows] = reason


class _NextBest(NamedTuple):
    """What some transactions get if they cannot have a review."""

    action: Array
    gain: Array


def wanted_actions(prices: Prices, risk: Array, exposure: Array, rule_actions: Array) -> Array:
    """The action of the rule that decides each transaction, or where none does, the one that pays best."""
    best = prices.best_action(risk, exposure)
    return np.where(rule_actions == NO_RULE, best, rule_actions).astype(np.uint8)


class Policy:
    """One partition's policy. It has a `budget` of its own, until it is told to share one."""

    def __init__(self, settings: Settings) -> None:
        self.prices = Prices.of(settings)
        self.budget = ReviewBudget(settings.budget) if settings.budget else None
        self._slots: Slots | None = self.budget
        self._recent_alerts = RecentAlerts(settings.suppress_repeats)
        self._hold_out = HoldOut(settings)
        self._zone = settings.time_zone

    def share_budget(self, slots: Slots) -> None:
        """From now on, ask for these slots. Whoever has them must count what its own `budget` spent."""
        self.budget = None
        self._slots = slots

    def choose(self, scored: Decisions, rule_actions: Array) -> Choices:
        """Start from what the rules and the prices want, and then set aside what must not be done."""
        choices = self.wanted(scored, rule_actions)
        self.restrain(choices, scored)
        return choices

    def wanted(self, scored: Decisions, rule_actions: Array) -> Choices:
        """What the rules and the prices want. That is the same in every partition."""
        return Choices(
            action=wanted_actions(self.prices, scored.risk, scored.exposure, rule_actions),
            reason=np.where(
                rule_actions != NO_RULE, np.uint8(ActionReason.RULE), np.uint8(ActionReason.COST_RULE)
            ),
            threshold=self.prices.threshold(scored.exposure),
            chance=self._hold_out.chances_if_approved(scored),
        )

    def restrain(self, choices: Choices, scored: Decisions) -> None:
        """Overrule the choices that this partition's recent alerts, the budget or the hold-out forbid."""
        candidates = self._recent_alerts.candidates(scored, np.flatnonzero(choices.action != Action.APPROVE))
        if not candidates:
            return
        draw = self._hold_out.draw(scored, is_by_rule=choices.reason == ActionReason.RULE)
        for run in candidates.in_unrelated_runs():
            new = self._without_duplicates(run, choices)
            self._without_repeats(new, choices, scored)
            self._within_budget(new, choices, scored, draw)
            self._let_some_through(run, choices, draw)
            self._remember(run, choices.action, choices.reason)

    def replay(self, logged: Decisions) -> None:
        """Remember decisions from before a restart, whatever today's settings would make of them."""
        candidates = self._recent_alerts.candidates(logged, np.flatnonzero(logged.was_worth_an_alert))
        if not candidates:
            return
        for run in candidates.in_unrelated_runs():
            self._remember(run, logged.action, logged.reason)
        if self.budget:
            is_granted = (logged.action == Action.REVIEW) & (logged.reason == ActionReason.COST_RULE)
            asked = candidates[(is_granted | (logged.reason == ActionReason.OVER_BUDGET))[candidates.row]]
            worth = logged.risk[asked.row] - self._next_best(logged, asked.row).gain
            self.budget.record(local_time(asked.time, self._zone), worth, is_granted[asked.row])

    def arrays(self) -> dict[str, Array]:
        budget = self.budget.arrays() if self.budget else {}
        return self._recent_alerts.arrays() | nest("allowance", budget)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._recent_alerts.load(arrays)
        stored_budget = part("allowance", arrays)
        if self.budget and stored_budget:
            self.budget.load(stored_budget)

    def _without_duplicates(self, run: Candidates, choices: Choices) -> Candidates:
        """Returns those that need an alert of their own: all but an id that has had it on the same terms.

        On the same terms it gets the harsher of its two actions. On others it gets what a new id would,
        except that a declined id stays declined.
        """
        earlier = self._recent_alerts.earlier_alerts(run)
        if not earlier.action.any():
            return run
        wanted = choices.action[run.row]
        still_holds = ~earlier.had_other_terms | (earlier.action == Action.DECLINE)
        choices.action[run.row] = np.where(still_holds, np.maximum(wanted, earlier.action), wanted)
        is_duplicate = (earlier.action >= wanted) & ~earlier.had_other_terms
        choices.reason[run.row[is_duplicate]] = ActionReason.DUPLICATE
        return run[~is_duplicate]

    def _without_repeats(self, run: Candidates, choices: Choices, scored: Decisions) -> None:
        """A card that has just had a review gets no other, unless the payment under review has changed."""
        is_repeat = self._recent_alerts.is_repeat(run)
        if is_repeat.any():
            is_repeat &= self._recent_alerts.earlier_alerts(run).action == Action.APPROVE
        rows = run.row[(choices.action[run.row] == Action.REVIEW) & is_repeat]
        if len(rows):
            choices.overrule(rows, self._next_best(scored, rows).action, ActionReason.REPEAT)

    def _within_budget(self, run: Candidates, choices: Choices, scored: Decisions, draw: Draw | None) -> None:
        """A slot goes where a review gains most over the next best action. A rule's review needs none."""
        if not self._slots:
            return
        asking = run[
            (choices.action[run.row] == Action.REVIEW) & (choices.reason[run.row] != ActionReason.RULE)
        ]
        rows = asking.row
        if not len(rows):
            return
        next_best = self._next_best(scored, rows)
        requests = SlotRequests(
            id_hash=scored.id_hash[rows],
            offset=scored.offset[rows],
            time=local_time(asking.time, self._zone),
            now=local_time(asking.now, self._zone),
            worth=scored.probability[rows] * scored.exposure[rows] - next_best.gain,
            takes_slot=~draw.is_drawn[rows] if draw else np.ones(len(rows), bool),
        )
        bars = self._slots.bars(requests)
        choices.threshold[rows] = np.maximum(self.prices.cost, bars) + next_best.gain
        is_refused = requests.worth <= bars
        choices.overrule(rows[is_refused], next_best.action[is_refused], ActionReason.OVER_BUDGET)

    def _let_some_through(self, run: Candidates, choices: Choices, draw: Draw | None) -> None:
        """The hold-out draws from the alerts that the prices chose. The others have no chance."""
        if not draw:
            return
        alerts = run.row[choices.action[run.row] != Action.APPROVE]
        is_in_the_draw = choices.reason[alerts] == ActionReason.COST_RULE
        choices.chance[alerts] = draw.chance[alerts] * is_in_the_draw
        choices.overrule(
            alerts[is_in_the_draw & draw.is_drawn[alerts]], Action.APPROVE, ActionReason.HELD_OUT
        )

    def _remember(self, run: Candidates, action: Array, reason: Array) -> None:
        alerts = run[(action[run.row] != Action.APPROVE) & (reason[run.row] != ActionReason.DUPLICATE)]
        self._recent_alerts.add(alerts, action[alerts.row])

    def _next_best(self, scored: Decisions, rows: Array) -> _NextBest:
        exposure = scored.exposure[rows]
        risk = scored.probability[rows] * exposure
        action = self.prices.without_review().best_action(risk, exposure)
        return _NextBest(action, self.prices.gain(action, risk, exposure))
