"""What would have been done with the same transactions by a challenger, or without one of the rules."""

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.policy.policy import wanted_actions
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action, Reason
from streamcs.records.decisions import Decisions
from streamcs.records.rule_hits import Hits
from streamcs.records.transactions import Mark


def with_challenger(decisions: Decisions, probability: Array, comparison: str, prices: Prices) -> Decisions:
    """Mark those that a challenger with this P would have alerted on, under the same rules."""
    wanted = wanted_actions(prices, probability * decisions.exposure, decisions.rule_actions())
    marks = decisions.marks | (wanted != Action.APPROVE) * np.uint8(Mark.CHALLENGER_ALERT)
    return decisions.having(marks=marks, comparison=pa.repeat(comparison, len(decisions)))


def with_effects(hits: Hits, decisions: Decisions, prices: Prices) -> Hits:
    """Note whether each hit added an alert or took one away, or would have if it were not in shadow."""
    deciding = hits.deciding()
    # These have a value for each hit, which is about the hit's transaction.
    rule_action = hits.rule_actions(len(decisions))[hits.row]
    next_rule_action = hits.rule_actions(len(decisions), without=deciding)[hits.row]
    risk = decisions.risk[hits.row]
    was_alert = decisions.alert[hits.row]
    was_alerted_before = np.isin(decisions.reason, (Reason.DUPLICATE, Reason.REPEAT))[hits.row]

    def alerts_under(imagined: Array) -> Array:
        would_alert = (wanted_actions(prices, risk, imagined) != Action.APPROVE) & ~was_alerted_before
        return np.where(imagined == rule_action, was_alert, would_alert).astype(np.int8)

    without_the_hit = np.where(hits.shadow, rule_action, next_rule_action)
    effect = alerts_under(hits.action) - alerts_under(without_the_hit)

    # A rule that comes after the deciding one is never reached.
    deciding_hit = np.full(len(decisions), len(hits))
    deciding_hit[hits.row[deciding]] = deciding
    is_reached = np.arange(len(hits)) <= deciding_hit[hits.row]
    return hits.having(effect=effect * is_reached)
