"""Checks a parsed condition against the names that there are, and makes it a function of whole columns.

As in SQL, a comparison with a missing value is neither true nor false. So `not` is passed down to each
comparison, and none of them holds, either way round, where a value is missing.
"""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.errors import suggestion
from streamcs.reading.conditions.grammar import COMPARISONS, LITERALS, Mistake, Node, parse
from streamcs.reading.conditions.names import Column, NamedLists, Names, finite
from streamcs.reading.values.text import as_key

Facts = Mapping[Column, Array]
Test = Callable[[Facts], Array]
Value = Callable[[Facts], Any]
_ARITHMETIC: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": lambda one, other: (one < other) | (one > other),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_SPELLINGS = {"true": ("true", "t", "yes", "y", "1"), "false": ("false", "f", "no", "n", "0")}
_NAMES = ("name", "quoted")
_EXACT_IN_A_FEATURE = 2**24


class Condition:
    def __init__(self, text: str, vocabulary: Names, lists: NamedLists | None) -> None:
        self._vocabulary, self._lists = vocabulary, lists
        self.fields: list[str] = []  # those that it needs as they came, since the decisions lack them
        self._names = 0
        self.holds = self._test(parse(text), False)

    def _test(self, node: Node, is_negated: bool) -> Test:
        kind, operands = node.kind, node.operands
        if kind == "not":
            return self._test(operands[0], not is_negated)
        if kind in ("and", "or"):
            tests = [self._test(operand, is_negated) for operand in operands]
            join = operator.and_ if (kind == "and") != is_negated else operator.or_
            return lambda facts: reduce(join, (test(facts) for test in tests))
        names = self._names
        if kind in COMPARISONS:
            test = self._comparison(_OPPOSITES[kind] if is_negated else kind, *operands)
        elif kind == "in":
            test = self._among(operands[0], operands[1:], is_negated)
        elif kind == "listed":
            test = self._listed(node, is_negated)
        elif kind == "missing":
            test = self._missing(operands[0], is_negated)
        else:
            raise Mistake(node.at, "This is a value, and needs a comparison, such as > 5 or == true.")
        if names == self._names:
            raise Mistake(operands[0].at, "This compares no field. Quotes make text, and backticks a name.")
        return test

    def _comparison(self, sign: str, left: Node, right: Node) -> Test:
        if sign in ("==", "!="):
            for value, literal in ((left, right), (right, left)):
                if literal.kind in LITERALS:
                    return self._among(value, (literal,), sign == "!=")
            if self._is_text(left) and self._is_text(right):
                ours, theirs, is_other = self._key(left), self._key(right), sign == "!="
                return lambda facts: (
                    ((ours(facts) == theirs(facts)) != is_other) & (ours(facts) != 0) & (theirs(facts) != 0)
                )
        order, one, other = _ORDERS[sign], self._number(left), self._number(right)
        return lambda facts: order(one(facts), other(facts))

    def _among(self, value: Node, literals: tuple[Node, ...], is_negated: bool) -> Test:
        # Features are in single precision, in which neighbouring account numbers are equal.
        is_code = value.kind in _NAMES and self._vocabulary.is_field(value)
        is_code &= any(
            one.kind == "number" and one.text.isdigit() and float(one.text) >= _EXACT_IN_A_FEATURE
            for one in literals
        )
        kinds = {one.kind for one in literals}
        is_text = self._is_text(value) and (self._vocabulary.is_typed or kinds != {"number"})
        if is_code or is_text or "text" in kinds:
            key, keys = self._key(value), np.concatenate([*map(self._hashes, literals)])
            return lambda facts: (_is_in(key(facts), keys) != is_negated) & (key(facts) != 0)
        number, numbers = self._number(value), np.array([*map(_constant, literals)])

        def test(facts: Facts) -> Array:
            values = number(facts)
            return np.asarray(
                (_is_in(values, numbers.astype(values.dtype)) != is_negated) & (values == values)
            )

        return test

    def _listed(self, node: Node, is_negated: bool) -> Test:
        key, lists, name = self._key(node.operands[0]), self._lists, node.text
        if lists is None:
            raise Mistake(node.at, "Only a rule can use a list.")
        if name not in lists:
            hint = suggestion(name, lists) or " Make it with `streamcs lists add`, or give it with --list."
            raise Mistake(node.at, f"There is no list {name!r}.{hint}")
        return lambda facts: (
            (lists.holds(name, key(facts), facts[Column("scored_at")]) != is_negated) & (key(facts) != 0)
        )

    def _missing(self, node: Node, is_negated: bool) -> Test:
        if self._is_text(node):
            key = self._key(node)
            return lambda facts: (key(facts) == 0) != is_negated
        number = self._number(node)
        return lambda facts: np.isnan(number(facts)) != is_negated

    def _is_text(self, node: Node) -> bool:
        return node.kind in _NAMES and not self._vocabulary.is_number(node)

    def _number(self, node: Node) -> Value:
        if node.kind in _NAMES:
            return self._column(self._vocabulary.number(node))
        if node.kind not in _ARITHMETIC:
            constant = _constant(node)
            return lambda _: constant
        work, (left, right) = _ARITHMETIC[node.kind], map(self._number, node.operands)
        return lambda facts: finite(work(left(facts), right(facts), dtype=np.float64))

    def _key(self, node: Node) -> Value:
        if node.kind not in _NAMES:
            raise Mistake(node.at, "Expected a field here. Quotes make text, and backticks a name.")
        return self._column(self._vocabulary.key(node))

    def _column(self, column: Column) -> Value:
        self._names += 1
        self.fields += [column.at] if isinstance(column.at, str) else []
        return operator.itemgetter(column)

    def _hashes(self, literal: Node) -> Array:
        words = _SPELLINGS.get(literal.kind, ())
        texts = [cased for word in words for cased in (word, word.title(), word.upper())] or [literal.text]
        hashes = self._vocabulary.hasher(as_key(pa.array(texts)))
        if not hashes.all():
            raise Mistake(literal.at, "This text counts as a blank. Write: is missing")
        return hashes


def _constant(node: Node) -> float:
    if node.kind in _SPELLINGS:
        return float(node.kind == "true")
    if node.kind != "number":
        raise Mistake(
            node.at, f"Expected a number, but this is {'text' if node.kind == 'text' else 'a condition'}."
        )
    if not abs(number := float(node.text)) < 1e38:
        raise Mistake(node.at, "This number is too large.")
    return number


def _is_in(values: Array, wanted: Array) -> Array:
    return np.asarray(values == wanted[0] if len(wanted) == 1 else np.isin(values, wanted))
