"""What would have been done with the same transactions by a challenger, or without one of the rules."""

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.policy.policy import wanted_actions
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.records.rule_hits import Hits
from streamcs.records.transactions import CHALLENGER_MARKS


def before_suppression(decisions: Decisions, prices: Prices) -> Array:
    """The actions by which these are compared with a challenger's, which no repeat or budget holds back."""
    wanted = wanted_actions(prices, decisions.risk, decisions.exposure, decisions.rule_actions())
    return np.where(decisions.was_worth_an_alert, np.maximum(wanted, Action.REVIEW), Action.APPROVE)


def with_challenger(decisions: Decisions, probability: Array, comparison: str, prices: Prices) -> Decisions:
    """Mark each with the action that a challenger with this P would have taken, under the same rules."""
    exposure = decisions.exposure
    probability = np.maximum(
        probability, decisions.probability * (decisions.lift > 0)
    )  # reports hold for both
    wanted = wanted_actions(prices, probability * exposure, exposure, decisions.rule_actions())
    marks = decisions.marks | CHALLENGER_MARKS.of(wanted)
    return decisions.having(marks=marks, comparison=pa.repeat(comparison, len(decisions)))


def with_effects(hits: Hits, decisions: Decisions, prices: Prices) -> Hits:
    """Note how each hit changed its transaction's action, or would have if it were not in shadow."""
    deciding = hits.deciding()
    # These have a value for each hit, which is about the hit's transaction.
    rule_action = hits.rule_actions(len(decisions))[hits.row]
    next_rule_action = hits.rule_actions(len(decisions), without=deciding)[hits.row]
    risk = decisions.risk[hits.row]
    exposure = decisions.exposure[hits.row]
    action = decisions.action[hits.row]
    reason = decisions.reason[hits.row]

    def action_under(imagined: Array) -> Array:
        wanted = wanted_actions(prices, risk, exposure, imagined)
        is_repeated_review = (reason == ActionReason.REPEAT) & (wanted == Action.REVIEW)
        is_unchanged = (imagined == rule_action) | (reason == ActionReason.DUPLICATE) | is_repeated_review
        return np.where(is_unchanged, action, wanted)

    # A rule that comes after the deciding one is never reached.
    deciding_hit = np.full(len(decisions), len(hits))
    deciding_hit[hits.row[deciding]] = deciding
    is_reached = np.arange(len(hits)) <= deciding_hit[hits.row]

    action_with = action_under(hits.action)
    action_without = action_under(np.where(hits.shadow, rule_action, next_rule_action))
    has_effect = is_reached & (action_with != action_without)
    return hits.having(action_with=action_with * has_effect, action_without=action_without * has_effect)
