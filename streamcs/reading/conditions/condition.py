"""Checks a parsed condition against the names that there are, and makes it a function of whole columns.

As in SQL, a comparison with a missing value is neither true nor false. So `not` is passed down to each
comparison, and none of them holds, either way round, where a value is missing.
"""

import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import BLANK
from streamcs.errors import suggestion
from streamcs.reading.canonical.kinds import canonical
from streamcs.reading.conditions.grammar import COMPARISONS, LITERALS, NAMES, Mistake, Node, parse
from streamcs.reading.conditions.matching import FieldKeys, entry_keys, patterns_among
from streamcs.reading.conditions.names import Column, DecisionColumn, NamedLists, Names, Raw, finite
from streamcs.reading.conditions.spellings import has_other_spellings
from streamcs.reading.values.text import as_key, is_blank

Facts = Mapping[Column, Any]  # a batch's columns
Test = Callable[[Facts], Array]
Value = Callable[[Facts], Any]
_ARITHMETIC: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": lambda left, right: (left < right) | (left > right),  # which NaN does not meet
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_FLAG_WORDS = {"true": ("true", "t", "yes", "y", "1"), "false": ("false", "f", "no", "n", "0")}
_EXACT_IN_A_FEATURE = 2**24
_LARGEST_NUMBER = 1e38
_LONGEST_CODE = 4
_HASH = re.compile("#[0-9a-f]{16}")  # by which a drafted rule names a value that may not be shown


class _Expression:
    """Turns a tree into functions of a batch's facts, and notes what they read."""

    def __init__(self, vocabulary: Names, lists: NamedLists | None) -> None:
        self._vocabulary = vocabulary
        self._lists = lists
        self.columns: list[Column] = []  # all that it reads
        self.list_tests: list[tuple[str, Raw]] = []  # the name of each list, and the field that is looked up
        self.compared_fields: list[Raw] = []  # those that are compared with one another
        self.needs_spellings: list[str] = []  # the fields of which a logged hash could give another answer

    @property
    def list_names(self) -> set[str]:
        return {name for name, _ in self.list_tests}

    @property
    def raw_columns(self) -> list[Raw]:
        return [column for column in self.columns if isinstance(column, Raw)]

    @property
    def fields(self) -> list[str]:
        """The fields that it reads as they came."""
        return [column.field for column in self.raw_columns]

    @property
    def fields_not_logged(self) -> list[str]:
        """Those of its `fields` for which nothing in a decision can stand in."""
        return [column.field for column in self.raw_columns if column.logged is None]

    def _respelled(self, node: Node) -> Node:
        if node.kind in NAMES and (spelling := self._vocabulary.spelling(node)) != node.text:
            return Node("quoted", node.at, spelling)
        return node.applied_to(*map(self._respelled, node.operands))

    def _test(self, node: Node, is_negated: bool) -> Test:
        if node.kind == "not":
            return self._test(node.operands[0], not is_negated)
        if node.kind in ("and", "or"):
            tests = [self._test(operand, is_negated) for operand in node.operands]
            needs_all = (node.kind == "and") != is_negated
            join = operator.and_ if needs_all else operator.or_
            return lambda facts: reduce(join, (test(facts) for test in tests))
        columns_before = len(self.columns)
        test = self._single_test(node, is_negated)
        if len(self.columns) == columns_before:
            raise Mistake(
                node.operands[0].at, "This compares no field. Quotes make text, and backticks a name."
            )
        return test

    def _single_test(self, node: Node, is_negated: bool) -> Test:
        if node.kind in COMPARISONS:
            return self._comparison(_OPPOSITES[node.kind] if is_negated else node.kind, *node.operands)
        if node.kind == "in":
            return self._among(node.operands[0], node.operands[1:], is_negated)
        if node.kind == "listed":
            return self._listed(node, is_negated)
        if node.kind == "contains":
            return self._contains(node.operands[0], node.operands[1], is_negated)
        if node.kind == "missing":
            return self._missing(node.operands[0], is_negated)
        raise Mistake(node.at, "This is a value, and needs a comparison, such as > 5 or == true.")

    def _comparison(self, sign: str, left: Node, right: Node) -> Test:
        if sign in ("==", "!="):
            is_negated = sign == "!="
            if right.kind in LITERALS:
                return self._among(left, (right,), is_negated)
            if left.kind in LITERALS:
                return self._among(right, (left,), is_negated)
            if self._is_text(left) and self._is_text(right):
                return self._same_text(left, right, is_negated)
        left_number = self._number(left)
        right_number = self._number(right)
        return lambda facts: _COMPARE[sign](left_number(facts), right_number(facts))

    def _same_text(self, left: Node, right: Node, is_negated: bool) -> Test:
        left_field = self._field_keys(left)
        right_field = self._field_keys(right)
        self.compared_fields += self.raw_columns[-2:]

        def test(facts: Facts) -> Array:
            left_keys = left_field(facts).usual
            right_keys = right_field(facts).usual
            return _answer(left_keys == right_keys, is_negated, (left_keys != BLANK) & (right_keys != BLANK))

        return test

    def _among(self, value: Node, literals: tuple[Node, ...], is_negated: bool) -> Test:
        if self._compares_as_text(value, literals):
            return self._among_texts(value, literals, is_negated)
        number = self._number(value)
        wanted = np.array([_constant(literal) for literal in literals])

        def test(facts: Facts) -> Array:
            values = number(facts)
            return _answer(_is_in(values, wanted.astype(values.dtype)), is_negated, ~np.isnan(values))

        return test

    def _compares_as_text(self, value: Node, literals: tuple[Node, ...]) -> bool:
        kinds = {literal.kind for literal in literals}
        if "text" in kinds:
            return True
        if self._is_text(value) and (self._vocabulary.is_typed or kinds != {"number"}):
            return True
        # Features are in single precision, in which neighbouring account numbers are equal.
        is_field = value.kind in NAMES and self._vocabulary.is_field(value)
        whole_numbers = [float(literal.text) for literal in literals if literal.text.isdigit()]
        return is_field and max(whole_numbers, default=0) >= _EXACT_IN_A_FEATURE

    def _among_texts(self, value: Node, literals: tuple[Node, ...], is_negated: bool) -> Test:
        kind = self._vocabulary.kind(value) if value.kind in NAMES else ""
        needs_spelling = any(has_other_spellings(literal.text, kind) for literal in literals)
        if needs_spelling:
            field = self._field_keys(value)
            self.needs_spellings.append(value.text)
        else:  # the hashes in the decisions will do, and nothing more need be parsed
            key = self._column(self._key_column(value))

            def field(facts: Facts) -> FieldKeys:
                return FieldKeys(key(facts))

        wanted = np.concatenate([self._keys_of(literal, kind, needs_spelling) for literal in literals])
        patterns = patterns_among(wanted)

        def test(facts: Facts) -> Array:
            keys = field(facts)
            is_match = reduce(operator.or_, (_is_in(some, wanted) for some in keys.candidates(patterns)))
            return _answer(is_match, is_negated, keys.is_present)

        return test

    def _listed(self, node: Node, is_negated: bool) -> Test:
        field = self._field_keys(node.operands[0])
        lists = self._lists
        if lists is None:
            raise Mistake(node.at, "Only a rule can use a list.")
        if node.text not in lists:
            hint = (
                suggestion(node.text, lists) or " Make it with `streamcs lists add`, or give it with --list."
            )
            raise Mistake(node.at, f"There is no list {node.text!r}.{hint}")
        self.list_tests.append((node.text, self.raw_columns[-1]))

        def test(facts: Facts) -> Array:
            keys = field(facts)
            if node.text not in keys.list_matches:
                keys.list_matches[node.text] = lists.has_match(
                    node.text, keys, facts[DecisionColumn("scored_at")]
                )
            return _answer(keys.list_matches[node.text], is_negated, keys.is_present)

        return test

    def _contains(self, value: Node, literal: Node, is_negated: bool) -> Test:
        self._key_column(value)
        text = self._column(Raw(value.text, "text"))
        wanted = pc.utf8_lower(pc.utf8_normalize(literal.text, "NFC")).as_py()
        if not wanted:
            raise Mistake(literal.at, "Everything contains empty text.")

        def test(facts: Facts) -> Array:
            is_match = pc.match_substring(text(facts), wanted).to_numpy(zero_copy_only=False)
            return _answer(is_match, is_negated, ~is_blank(text(facts)))

        return test

    def _missing(self, node: Node, is_negated: bool) -> Test:
        if self._is_text(node):
            key = self._column(self._key_column(node))
            return lambda facts: (key(facts) == BLANK) != is_negated
        number = self._number(node)
        return lambda facts: np.isnan(number(facts)) != is_negated

    def _is_text(self, node: Node) -> bool:
        return node.kind in NAMES and not self._vocabulary.is_number(node)

    def _number(self, node: Node) -> Value:
        if node.kind in NAMES:
            return self._column(self._vocabulary.number(node))
        if node.kind in _ARITHMETIC:
            left, right = (self._number(operand) for operand in node.operands)
            return lambda facts: finite(_ARITHMETIC[node.kind](left(facts), right(facts), dtype=np.float64))
        constant = _constant(node)
        return lambda _: constant

    def _key_column(self, node: Node) -> Column:
        if node.kind not in NAMES:
            raise Mistake(node.at, "Expected a field here. Quotes make text, and backticks a name.")
        return self._vocabulary.key(node)

    def _field_keys(self, node: Node) -> Callable[[Facts], FieldKeys]:
        key = self._key_column(node)
        logged = key if isinstance(key, DecisionColumn) else None
        return self._column(Raw(node.text, "keys", self._vocabulary.kind(node), logged))

    def _column(self, column: Column) -> Value:
        self.columns.append(column)
        return operator.itemgetter(column)

    def _keys_of(self, literal: Node, kind: str, needs_spelling: bool) -> Array:
        texts = pa.array(_ways_to_write(literal))
        hasher = self._vocabulary.hasher
        if not hasher(as_key(texts)).all():
            raise Mistake(literal.at, "This text counts as a blank. Write: is missing")
        keys = hasher(canonical(texts, kind))
        if needs_spelling:
            keys = np.concatenate([keys, hasher(as_key(texts)), entry_keys(texts, hasher).keys])
        if _HASH.fullmatch(literal.text):
            keys = np.append(keys, np.uint64(int(literal.text[1:], 16)))
        return np.unique(keys[keys != BLANK])


class Condition(_Expression):
    """A condition that has been checked. `holds` takes a batch's facts, and says which rows meet it."""

    def __init__(self, text: str, vocabulary: Names, lists: NamedLists | None) -> None:
        super().__init__(vocabulary, lists)
        self.holds = self._test(self._respelled(parse(text)), is_negated=False)


class Formula(_Expression):
    """Arithmetic, or a condition that counts as 1 or 0. `value` is NaN where what it needs is missing."""

    def __init__(self, tree: Node, vocabulary: Names) -> None:
        super().__init__(vocabulary, lists=None)
        tree = self._respelled(tree)
        if tree.kind in _ARITHMETIC:
            self.value = self._number(tree)
            if not self.columns:
                raise Mistake(tree.at, "This uses no field.")
        else:
            holds = self._test(tree, is_negated=False)
            fails = self._test(tree, is_negated=True)
            self.value = lambda facts: np.select([holds(facts), fails(facts)], [1.0, 0.0], np.nan)


def _ways_to_write(literal: Node) -> list[str]:
    """A flag has many words, and a code that is given as a number may have lost its leading zeros."""
    if literal.kind in _FLAG_WORDS:
        return [cased for word in _FLAG_WORDS[literal.kind] for cased in (word, word.title(), word.upper())]
    if literal.kind == "number" and literal.text.isdigit():
        return [literal.text.zfill(length) for length in range(_LONGEST_CODE + 1)]
    return [literal.text]


def _answer(is_match: Array, is_negated: bool, is_present: Array) -> Array:
    """Where a value is missing, neither a test nor its negation holds."""
    return np.asarray((is_match != is_negated) & is_present)


def _constant(node: Node) -> float:
    if node.kind in _FLAG_WORDS:
        return float(node.kind == "true")
    if node.kind != "number":
        found = "text" if node.kind in ("text", "join") else "a condition"
        raise Mistake(node.at, f"Expected a number, but this is {found}.")
    number = float(node.text)
    if abs(number) >= _LARGEST_NUMBER:
        raise Mistake(node.at, "This number is too large.")
    return number


def _is_in(values: Array, wanted: Array) -> Array:
    if len(wanted) == 1:  # which is most often so, and much quicker
        return np.asarray(values == wanted[0])
    return np.isin(values, wanted)
