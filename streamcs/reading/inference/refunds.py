"""Notices refunds that have a payment's sign, and that only another column tells apart."""

import re
import shlex

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.errors import InputError, listed
from streamcs.reading.conditions.where import Where
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.numbers import read_numbers
from streamcs.schema import plain
from streamcs.settings import Settings

_MOST_KINDS = 50
_REFUND = (
    "(partial|full|payment|card|order)?(refund|erstattung|rückerstattung|remboursement|reembolso|rimborso)"
)
_OF_A_ROW = "(tx|txn|trans|transaction|record|entry|event|operation)"
# A pattern for a column's plain name, and one for those of its values that say a row may be no payment.
_SIGNS = (
    ("(?!.*(status|state|reason|outcome|result|resolution)).*", _REFUND),
    (
        f"{_OF_A_ROW}?(type|kind|event)|reportingcategory",
        "refunded|return|reversal|creditnote|payout|chargeback|dispute",
    ),
    ("is(refund|return|reversal)|refund(flag|indicator)", "1|yes|y|true|t"),
)
# Either side may be the payments', and a card is of the debit or the credit kind too.
_CODES_OF_SIDES = ({"dr", "cr"}, {"dbit", "crdt"})
_WORDS_OF_SIDES = ({"debit", "credit"}, {"d", "c"})
_NAME_OF_A_SIDE = re.compile(
    "(?!.*(card|funding)).*(debit.*credit|credit.*debit|drcr|crdr|cdtdbt|direction|impact).*"
    f"|{_OF_A_ROW}?type"
)


def refuse_refunds(sample: Sample, settings: Settings) -> None:
    """Ask which rows are payments, unless the `where` setting already chooses by that column."""
    amount = settings.amount or ""
    amounts = read_numbers(sample.fields[amount], sample.decimal_in(amount, settings), is_money=True)
    is_scored = amounts < 0 if settings.payment_sign == "negative" else amounts > 0
    chosen_by = Where(settings.where, settings.decimal, sample.fields).fields if settings.where else ()
    for name, texts in sample.fields.items():
        if name in (*chosen_by, settings.label, settings.incumbent, settings.blocked):
            continue
        kinds = texts.filter(is_scored).unique()[: _MOST_KINDS + 1].to_pylist()
        if 1 < len(kinds) <= _MOST_KINDS and (others := _no_payments(name, kinds, texts)):
            quoted = ", ".join(f'"{kind}"' for kind in others)
            condition = f"`{name}` not in ({quoted})"
            if "" in kinds:
                condition += f" or `{name}` is missing"
            if settings.where:
                condition = f"({settings.where}) and ({condition})"
            raise InputError(
                f"Rows whose {name!r} is {listed(others, 'or')} seem to be no payments, and their amounts do "
                f"not show it. Choose the payments, for example with --where {shlex.quote(condition)}"
            )


def _no_payments(name: str, kinds: list[str], texts: pa.StringArray) -> list[str]:
    """Those of a column's values that mark refunds and the like. Of debits and credits, it is the rarer."""
    words = {plain(kind) for kind in kinds} - {""}
    if words in _CODES_OF_SIDES or (words in _WORDS_OF_SIDES and _NAME_OF_A_SIDE.fullmatch(plain(name))):
        return [min(filter(plain, kinds), key=lambda side: pc.equal(texts, side).true_count)]
    patterns = [values for names, values in _SIGNS if re.fullmatch(names, plain(name))]
    return [kind for kind in kinds if any(re.fullmatch(pattern, plain(kind)) for pattern in patterns)]
