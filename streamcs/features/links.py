"""What ties payments together: how many cards an address has seen, and its frauds on other cards."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array, compiled, inner
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import DAY
from streamcs.features import fraud_rates
from streamcs.features.evidence import Queries, Updates
from streamcs.features.group import Group, Wording
from streamcs.features.plain_words import count_of, exact_count_of
from streamcs.intake.stream_time import IDLE_LIMIT
from streamcs.schema import Link, Schema

WINDOWS = (7 * DAY, 30 * DAY)
REMEMBERED = 8
_ROW = np.dtype([("touched", "<i8"), ("cards", "<u8", REMEMBERED)])  # of its latest frauds, newest first
_NO_CARD = np.uint64(1)  # since zero is an empty place


def counts_of(schema: Schema, link: Link) -> dict[str, Wording]:
    """The features that `Activity` works out for a link."""
    entity, other = (schema.titles[at] for at in link)
    counted = count_of(other, f"different {_several(other)}")
    missing = f"it lacks {entity} or {other}".replace("{", "{{").replace("}", "}}")

    def has_seen(is_new: float) -> str:
        return f"{'had not' if is_new else 'had'} been seen with this {other}"

    wordings = {
        f"distinct_{other}_7d": Wording("this {entity} saw {value} in the last 7 days", counted),
        f"distinct_{other}_30d": Wording("this {entity} saw {value} in the last 30 days", counted),
        f"new_{other}": Wording("this {entity} {value}", has_seen),
    }
    return {
        f"{entity}@{name}": its._replace(entity=entity, missing=missing) for name, its in wordings.items()
    }


class LinkedFrauds(Group):
    """For each entity that says who pays: how many of its latest frauds were on other cards than this one."""

    def __init__(self, schema: Schema) -> None:
        self._tables = {at: Table(_ROW, limits.SHARED_KEYS, _touched) for at in _linked_to_cards(schema)}
        self.tables: Mapping[str, Table] = {f"linked.{at}": table for at, table in self._tables.items()}

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        features = {}
        for at in _linked_to_cards(schema):
            entity, others = schema.titles[at], _several(schema.titles[0])
            say = exact_count_of(f"fraud on other {others}", f"frauds on other {others}", most=REMEMBERED)
            missing = "this {entity} is missing"
            features[f"{entity}@frauds_of_others"] = Wording(
                "this {entity} had {value}", say, missing, entity
            )
        return features

    def look_up(
        self, update_keys: list[Array], updates: Updates, query_keys: list[Array], queries: Queries
    ) -> list[Array]:
        """Apply the updates, and return a column for each table."""
        horizon = updates.clock[0] - IDLE_LIMIT
        features = []
        for at, table in self._tables.items():
            of_frauds = update_keys[at] * (updates.fraud != 0)
            update_slots = table.find_or_add(of_frauds, lambda rows: _touched(rows) >= horizon)
            cards = np.maximum(update_keys[0], _NO_CARD), np.ascontiguousarray(query_keys[0])
            counts = _interleave(
                table.rows, update_slots, updates, table.find(query_keys[at]), queries, *cards
            )
            counts[query_keys[at] == 0] = np.nan
            features.append(counts[:, None])
        return features


def summarised_by_links(schema: Schema, features: Sequence[str]) -> dict[int, list[int]]:
    """By the column of each count of frauds on other cards: the columns that tell of the same labels."""
    columns = {name: at for at, name in enumerate(features)}
    of_labels = (*fraud_rates.KINDS, "unlike_fraud", "unlike_legitimate")
    entities = (schema.titles[at] for at in _linked_to_cards(schema))
    return {
        columns[f"{entity}@frauds_of_others"]: [columns[f"{entity}@{kind}"] for kind in of_labels]
        for entity in entities
    }


def _several(title: str) -> str:
    nouns = [
        plural for noun, plural in (("card", "cards"), ("address", "addresses")) if noun in title.lower()
    ]
    return nouns[0] if nouns else f"values of {title}"


def _linked_to_cards(schema: Schema) -> list[int]:
    return [link.entity for link in schema.links if link.other == 0]


def _touched(rows: Array) -> Array:
    return np.asarray(rows["touched"])


@compiled
def _interleave(
    rows: Array,
    update_slots: Array,
    updates: Updates,
    query_slots: Array,
    queries: Queries,
    update_cards: Array,
    query_cards: Array,
) -> Array:
    """Answer each query after the updates that it may see, and apply the remaining updates at the end."""
    counts = np.zeros(len(query_slots), np.float32)
    applied = 0
    for query in range(len(query_slots) + 1):
        is_query = query < len(query_slots)
        updates_due = queries.updates_seen[query] if is_query else len(update_slots)
        while applied < updates_due:
            if update_slots[applied] != ABSENT:
                entity = rows[update_slots[applied]]
                if entity["touched"] < updates.clock[applied + 1] - IDLE_LIMIT:
                    entity["cards"][:] = 0
                entity["touched"] = max(updates.clock[applied + 1], updates.time[applied])
                _update(entity["cards"], update_cards[applied], updates.fraud[applied])
            applied += 1
        if is_query and query_slots[query] != ABSENT:
            entity = rows[query_slots[query]]
            if entity["touched"] >= updates.clock[applied] - IDLE_LIMIT:
                for card in entity["cards"]:
                    counts[query] += card != 0 and card != query_cards[query]
    return counts


@inner
def _update(cards: Array, card: int, change: int) -> None:
    """Remember a fraud's card or, if its label was taken back, forget it once."""
    if change > 0:
        for at in range(REMEMBERED - 1, 0, -1):
            cards[at] = cards[at - 1]
        cards[0] = card
        return
    is_gone = False
    for at in range(REMEMBERED):
        is_gone = is_gone or cards[at] == card
        if is_gone:
            cards[at] = cards[at + 1] if at + 1 < REMEMBERED else 0
