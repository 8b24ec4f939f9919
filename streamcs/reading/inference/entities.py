"""Chooses the entities for a user who names none, from the names and values in the earliest rows.

No label is looked at, and no later row, so the choice cannot flatter a backtest.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.reading.canonical.kinds import canonical
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.derived import Derivations
from streamcs.reading.files.sheet import Sheet
from streamcs.reading.inference.feature_kinds import words_of
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import times
from streamcs.reading.values.cards import is_card_number
from streamcs.reading.values.text import is_blank, matches
from streamcs.schema import columns_in, kinds_of, plain
from streamcs.settings import Settings

# The kinds of entity, with the payer's first, since the first entity keys the topic.
_NAMES_OF_KINDS = {
    "card": r"card|cc|pan|creditcard",
    "account": r"account|acct|iban|customer|cust|user|client|sender|payer|buyer|nameorig",
    "merchant": r"merchant|terminal|shop|store|seller|receiver|payee|beneficiary|counterparty|namedest",
    "device": r"device",
    "email": r"email|emailaddress",
    "ip": r"ip|ipaddress",
    "phone": r"phone|mobile",
}
_SUFFIX = r"id|no|num|number|hash|token|key|name|info|fingerprint|uuid|address|\d"
_NAME_OF_AN_ADDRESS = re.compile(r"(billing|bill)?(addr|address|zip|zipcode|postcode|postalcode)\d?")
_LIKE_AN_ID = r"^[\w:-]*\d[\w:-]*$"
_ROWS_JUDGED = 20_000
_FEWEST_VALUES = 10
_FEWEST_VALUES_OF_AN_UNNAMED_ID = 50
_FEWEST_ROWS_TO_RECUR = 1_000


class _Column(NamedTuple):
    """What the earliest rows show of one column."""

    name: str
    values: pa.StringArray  # each once, without the blank
    filled_rows: int
    commonest_rows: int

    @property
    def recurs(self) -> bool:
        return len(self.values) < 0.995 * self.filled_rows or self.filled_rows < _FEWEST_ROWS_TO_RECUR

    @property
    def names_individuals(self) -> bool:
        """Not a type or a brand, which has few values, nor a measurement, nor something that never recurs."""
        has_many = len(self.values) >= min(_FEWEST_VALUES, self.filled_rows / 2) > 0
        is_dominated = self.commonest_rows > max(_FEWEST_VALUES, 0.8 * self.filled_rows)
        has_fractions = matches(self.values, r"^-?\d*\.\d+$").any()
        return has_many and self.recurs and not is_dominated and not has_fractions


def choose_entities(
    sheets: Iterable[Sheet], sample: Sample, settings: Settings, delivery_address: str | None
) -> tuple[str, ...]:
    """The columns whose values should each have a history, with the payer's first.

    The settings must be complete in all else. `sample` only tells whether the sheets are in time order.
    """
    is_in_order = _is_in_time_order(sample, settings)
    rows = _earliest_rows(sheets, _candidates(settings), settings, is_in_order)
    columns = [_column(name, texts) for name, texts in rows.fields.items()]

    by_kind: dict[str, _Column] = {}
    for column in sorted(columns, key=lambda column: len(column.values)):  # so the one with most values wins
        kind = _kind_by_name(column.name, is_number=column.name in settings.numbers) or _kind_by_values(
            column, settings
        )
        if kind and column.names_individuals:
            by_kind[kind] = column
    entities = [by_kind[kind].name for kind in _NAMES_OF_KINDS if kind in by_kind]

    payer = by_kind.get("card") or by_kind.get("account")
    if "card" not in by_kind and (numbered := _card_within_account(columns)):
        entities.insert(0, numbered)
    elif payer:
        entities[1:1] = _payer_at_an_address(payer, columns, rows)
    else:
        entities[:0] = _unnamed_ids([column for column in columns if column.name not in entities], settings)
    if (
        delivery_address
        and delivery_address not in entities
        and (entities or delivery_address in sample.fields)
    ):
        entities.append(delivery_address)
    return tuple(entities)


def _candidates(settings: Settings) -> list[str]:
    """The categories, the sensitive columns, and the numbers that are named as an entity or an address is."""
    numbers = [name for name in settings.numbers if _kind_by_name(name, is_number=True) or _is_address(name)]
    names = {*settings.categories, *settings.sensitive, *numbers} - set(settings.ignore)
    derivations = Derivations(settings)
    return sorted(name for name in names if "+" not in name and name not in derivations)


def _is_in_time_order(sample: Sample, settings: Settings) -> bool:
    time = _times(WithBlanks(sample.fields, 0), settings)
    return bool((np.diff(time[times.is_time(time)]) >= 0).all())


def _times(fields: WithBlanks, settings: Settings) -> Array:
    return times.read_times([fields[name] for name in columns_in(settings.time or "")], settings.time_format)


def _earliest_rows(
    sheets: Iterable[Sheet], names: list[str], settings: Settings, is_in_order: bool
) -> Sample:
    earliest = pa.table({name: pa.array([], pa.string()) for name in names})
    earliest_times = np.empty(0, np.int64)
    for sheet in sheets:
        if not names or (is_in_order and len(earliest) == _ROWS_JUDGED):
            break
        fields = WithBlanks(sheet.fields, len(sheet))
        time = _times(fields, settings)
        rows = np.flatnonzero(times.is_time(time))
        kinds = kinds_of(settings)
        table = pa.table({name: canonical(fields[name].take(rows), kinds.get(name, "")) for name in names})
        all_times = np.append(earliest_times, time[rows])
        kept = np.argsort(all_times, kind="stable")[:_ROWS_JUDGED]
        earliest = pa.concat_tables([earliest, table]).take(kept)
        earliest_times = all_times[kept]
    return Sample({name: earliest[name].combine_chunks() for name in names}, frozenset(), len(earliest))


def _column(name: str, texts: pa.StringArray) -> _Column:
    filled = texts.filter(~is_blank(texts))
    values, counts = pc.value_counts(filled).flatten()
    return _Column(name, values, len(filled), int(counts.to_numpy().max(initial=0)))


def _kind_by_name(name: str, *, is_number: bool) -> str | None:
    """The kind of entity that a column's name suggests.

    A name such as `billing_email` counts, but not for a quantity, such as `orders_per_card`.
    """
    words = words_of(name)
    first_words = [0] if is_number else range(len(words))
    endings = [plain(name), *("".join(words[first:]) for first in first_words)]
    for ending in endings:
        for kind, pattern in _NAMES_OF_KINDS.items():
            if re.fullmatch(f"({pattern})({_SUFFIX})?", ending):
                return kind
    return None


def _kind_by_values(column: _Column, settings: Settings) -> str | None:
    some = column.values[:200]
    if is_card_number(some).sum() > 0.8 * len(some):
        return "card"
    kind = kinds_of(settings).get(column.name, "").partition("+")[0]
    return kind if kind in ("email", "ip", "phone") else None


def _is_address(name: str) -> bool:
    return bool(_NAME_OF_AN_ADDRESS.fullmatch(plain(name)))


def _card_within_account(columns: list[_Column]) -> str | None:
    """The entity of an account and a card, where it takes both.

    Some data numbers each customer's cards from 0 or 1, so that it takes both columns to name a card.
    """
    by_name = {re.sub(r"(id|no|num|number)$", "", plain(column.name)): column for column in columns}
    card = by_name.get("card")
    accounts = [column for name, column in by_name.items() if re.fullmatch(_NAMES_OF_KINDS["account"], name)]
    if card and accounts and len(card.values) and matches(card.values, r"^\d$").all():
        return f"{accounts[0].name}+{card.name}"
    return None


def _payer_at_an_address(payer: _Column, columns: list[_Column], rows: Sample) -> list[str]:
    """The entity of a payer and an address, where that is finer.

    A payer who has many billing addresses is really a group, such as an issuer's cards. This parts it.
    """
    addresses = [column for column in columns if _is_address(column.name) and column.names_individuals]
    if not addresses:
        return []
    address = max(addresses, key=lambda column: len(column.values))
    pairs = rows.count_distinct(payer.name, address.name)
    is_finer = 1.5 * len(payer.values) < pairs < 0.8 * rows.rows
    return [f"{payer.name}+{address.name}"] if is_finer else []


def _unnamed_ids(columns: list[_Column], settings: Settings) -> list[str]:
    """Where no name says who pays: the two columns of codes that have the most values and still recur."""
    ids = []
    for column in columns:
        is_code = column.name not in settings.numbers and matches(column.values, _LIKE_AN_ID).all()
        has_many = _FEWEST_VALUES_OF_AN_UNNAMED_ID <= len(column.values) < 0.9 * column.filled_rows
        is_classification = _is_address(column.name) or plain(column.name) in ("mcc", "bin", "sku")
        if is_code and has_many and column.names_individuals and not is_classification:
            ids.append(column)
    ids.sort(key=lambda column: -len(column.values))
    return [column.name for column in ids[:2]]
