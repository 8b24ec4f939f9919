"""Prices a draft of the rules on logged decisions, with the probabilities that were logged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streamcs.backtesting.rule_prices import RulePrices
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.rules.rulebook import Rulebook
from streamcs.settings import Settings

_ROWS_AT_ONCE = 16_384
_TURNS_IN_A_PERIOD = 24  # of a budget


class PartitionBatch(NamedTuple):
    """Some decisions from one partition of a log."""

    partition: int
    decisions: Decisions


class DraftPrice(NamedTuple):
    """What a draft would have earned, and on how many transactions."""

    transactions: int
    immature: int  # some of their frauds are yet to be reported
    unknown: int  # they were stopped, and have no label to be priced by
    since: int
    benefit: float
    benefit_without_rules: float
    # As a backtest's, which takes the `waiting` hits as honest. `added_if_fraud` takes them as fraud.
    rules: dict[str, dict[str, Any]]


def price_draft(
    draft: Rulebook,
    settings: Settings,
    log: Iterable[PartitionBatch],
    labels_of: Callable[[Array], Array],
    *,
    partitions: int,
    now: int,
) -> DraftPrice:
    """The `log` is in the order of its scoring. `labels_of` gives the label that stands for each id."""
    prices = RulePrices(draft, settings, partitions=partitions)
    if_fraud = RulePrices(draft, settings, partitions=partitions)
    waiting = Counter[str]()
    mature_until = now - micros(settings.time_to_mature)
    transactions = 0
    immature = 0
    unknown = 0
    since = NEVER
    for partition, decisions in in_turns(log, settings):
        label = _without_hidden(labels_of(decisions.id_hash), decisions, settings)
        prices.add(decisions, None, label, partition)
        is_waiting = (label == Label.NONE) & (decisions.scored_at > mature_until)
        if_fraud.add(decisions, None, np.where(is_waiting, np.int8(Label.FRAUD), label), partition)
        hits = draft.hits(decisions, None)
        waiting.update(hits.count_by_rule(is_waiting[hits.row]))
        transactions += len(decisions)
        immature += int((decisions.scored_at > mature_until).sum())
        unknown += int((label == Label.UNKNOWN).sum())
        since = min(since, int(decisions.scored_at.min()))
    without_rules, with_rules, *_ = prices.benefits
    rules = prices.summary()
    for name, figures in if_fraud.summary().items():
        rules[name] |= {"waiting": waiting[name], "added_if_fraud": figures["added_benefit"]}
        if 2 * waiting[name] > figures["hits"]:  # silence is no verdict on a fresh attack
            rules[name]["precision"] = None
    return DraftPrice(transactions, immature, unknown, since, with_rules, without_rules, rules)


def _without_hidden(label: Array, decisions: Decisions, settings: Settings) -> Array:
    """A payment that we stopped could bring no chargeback. Without a label it is unknown, and not priced."""
    hidden = HiddenLabels.of(settings)
    is_blocked = hidden.is_known_to_be_blocked(decisions.action, decisions.chance)
    is_hidden = (label == Label.NONE) & (is_blocked | hidden.would_stop(decisions))
    return np.where(is_hidden, np.int8(Label.UNKNOWN), label)


def in_turns(messages: Iterable[PartitionBatch], settings: Settings) -> Iterator[PartitionBatch]:
    """Joins messages of the log, given in the order of their scoring, since small ones are slow to price.

    Partitions that share a budget take short turns, or the first would get all of its slots.
    """
    longest_turn = micros(settings.budget.period) // _TURNS_IN_A_PERIOD if settings.budget else np.inf
    gathered = defaultdict[int, list[Decisions]](list)
    rows = 0
    started_at = 0

    def joined() -> list[PartitionBatch]:
        return [PartitionBatch(partition, Decisions.concat(its)) for partition, its in gathered.items()]

    for partition, logged in messages:
        scored_at = logged.scored_at.item(0)
        decisions = logged.subset(np.flatnonzero(~logged.is_correction))
        if not len(decisions):
            continue
        if rows >= _ROWS_AT_ONCE or scored_at - started_at > longest_turn:
            yield from joined()
            gathered.clear()
            rows = 0
        if not rows:
            started_at = scored_at
        gathered[partition].append(decisions)
        rows += len(decisions)
    yield from joined()
