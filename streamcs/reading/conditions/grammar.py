"""Parses a condition into a tree. It knows no field, and nothing in it is ever run as code.

    condition := condition or condition | condition and condition | not condition | (condition)
               | value COMPARISON value | value is [not] missing | value [not] contains "text"
               | value [not] in @list | value [not] in (literal, ...)
    value     := value + - * / value | -value | (value) | name | `name` | literal | join(value, ...)
    literal   := number | "text" | 'text' | true | false

>>> tree = parse("amount < 5 and card in @stolen")
>>> tree.kind, [operand.kind for operand in tree.operands]
('and', ['<', 'listed'])
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamcs import limits

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
LITERALS = ("number", "text", "true", "false")
NAMES = ("name", "quoted")
LIST_NAME = r"\w[\w-]{0,99}"
# `contains` is not among these, so that a field may have that name.
_KEYWORDS = ("and", "or", "not", "in", "is", "missing", "true", "false")
_OTHER_SPELLINGS = {"=": "==", "<>": "!=", "[": "(", "]": ")"}
_HINTS = {
    **dict.fromkeys("\"'`", "This quote is never closed."),
    **dict.fromkeys("&|!", "Write 'and', 'or' and 'not' as words."),
}
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.@]))
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<quoted>`[^`]+`)
    | (?P<name>@[\w-]+                          # a list, @hour or @weekday
        | (?:[\w.:]++\+){0,8}[\w.:]++@[\w.:]+   # an entity's feature, such as card+shop@count_1h
        | \w[\w.:]*)
    | (?P<sign>[=!<>]=|<>|[-+*/()\[\]<>=,])
    | (?P<stray>\S)""",
    re.VERBOSE,
)


class Mistake(Exception):
    """What is wrong with a condition, and at which of its characters."""

    def __init__(self, at: int, why: str) -> None:
        self.at = at
        self.why = why


class Node(NamedTuple):
    """A token, or an operator with its operands."""

    kind: str
    at: int  # the character at which it is written
    text: str = ""
    operands: tuple["Node", ...] = ()

    def applied_to(self, *operands: "Node") -> "Node":
        return self._replace(operands=operands)


def parse(condition: str) -> Node:
    if len(condition) > limits.CONDITION_LENGTH:
        raise Mistake(0, f"A condition has at most {limits.CONDITION_LENGTH:,} characters. Use a list.")
    parser = _Parser([*_tokens(condition), Node("end", len(condition.rstrip()))])
    tree = parser.condition(depth=0)
    parser.expect("'and', 'or' or the end", "end")
    return tree


def _tokens(condition: str) -> Iterator[Node]:
    for match in _TOKEN.finditer(condition):
        kind = match.lastgroup or ""
        text = match[0]
        if kind == "stray":
            raise Mistake(match.start(), _HINTS.get(text, f"{text!r} has no meaning here."))
        if kind == "sign" or (kind == "name" and text.lower() in _KEYWORDS):
            kind = _OTHER_SPELLINGS.get(text, text.lower())
        elif kind in ("text", "quoted"):
            text = text[1:-1]
        yield Node(kind, match.start(), text)


class _Parser:
    """Recursive descent, with a method for each level of the grammar, from the loosest."""

    def __init__(self, tokens: list[Node]) -> None:
        self._remaining = tokens[::-1]  # the next is the last

    def expect(self, what: str, *kinds: str) -> Node:
        if token := self._take(*kinds):
            return token
        instead = "the condition ends" if self._next.kind == "end" else f"found {self._next.text!r}"
        raise Mistake(self._next.at, f"Expected {what}, but {instead}.")

    def condition(self, depth: int) -> Node:
        return self._joined("or", self._conjunction, depth)

    def _conjunction(self, depth: int) -> Node:
        return self._joined("and", self._negation, depth)

    def _joined(self, word: str, operand: Callable[[int], Node], depth: int) -> Node:
        operands = [operand(depth)]
        while self._take(word):
            operands.append(operand(depth))
        if len(operands) == 1:
            return operands[0]
        return Node(word, operands[0].at, word, tuple(operands))

    def _negation(self, depth: int) -> Node:
        if negation := self._take("not"):
            return negation.applied_to(self._negation(self._deeper(depth)))
        return self._comparison(depth)

    def _comparison(self, depth: int) -> Node:
        value = self._sum(depth)
        if sign := self._take(*COMPARISONS):
            return sign.applied_to(value, self._sum(depth))
        follows_is = self._take("is")
        negation = self._take("not")
        if follows_is:
            test = self.expect("'missing'", "missing").applied_to(value)
        elif self._next.kind == "name" and self._next.text.lower() == "contains":
            word = self._remaining.pop()._replace(kind="contains")
            test = word.applied_to(value, self.expect("text in quotes", "text"))
        elif negation or self._next.kind == "in":
            test = self._membership(self.expect("'in' or 'contains'", "in"), value)
        else:
            return value
        return negation.applied_to(test) if negation else test

    def _membership(self, word: Node, value: Node) -> Node:
        if self._next.kind == "name" and self._next.text.startswith("@"):
            name = self._remaining.pop()
            return Node("listed", name.at, name.text.removeprefix("@"), (value,))
        self.expect("a list, such as @stolen or (1, 2)", "(")
        literals = [self._literal()]
        while self.expect("',' or ')'", ",", ")").kind == ",":
            if self._take(")"):  # after a trailing comma
                break
            literals.append(self._literal())
        return word.applied_to(value, *literals)

    def _literal(self) -> Node:
        if minus := self._take("-"):
            return Node("number", minus.at, "-" + self.expect("a number", "number").text)
        return self.expect("a number, or text in quotes", *LITERALS)

    def _sum(self, depth: int) -> Node:
        return self._left_to_right(("+", "-"), self._product, depth)

    def _product(self, depth: int) -> Node:
        return self._left_to_right(("*", "/"), self._value, depth)

    def _left_to_right(self, signs: tuple[str, ...], operand: Callable[[int], Node], depth: int) -> Node:
        value = operand(depth)
        while sign := self._take(*signs):
            depth = self._deeper(depth)
            value = sign.applied_to(value, operand(depth))
        return value

    def _value(self, depth: int) -> Node:
        if self._take("("):
            inside = self.condition(self._deeper(depth))
            self.expect("')'", ")")
            return inside
        if self._next.kind != "-":
            token = self.expect("a field, a number, or text in quotes", *NAMES, *LITERALS)
            is_a_join = token.kind == "name" and token.text.lower() == "join" and self._take("(")
            return self._join(token, depth) if is_a_join else token
        if self._remaining[-2].kind == "number":
            return self._literal()
        minus = self._remaining.pop()
        zero = Node("number", minus.at, "0")
        return minus.applied_to(zero, self._value(self._deeper(depth)))

    def _join(self, name: Node, depth: int) -> Node:
        arguments = [self._value(self._deeper(depth))]
        while self.expect("',' or ')'", ",", ")").kind == ",":
            arguments.append(self._value(self._deeper(depth)))
        return Node("join", name.at, name.text, tuple(arguments))

    @property
    def _next(self) -> Node:
        return self._remaining[-1]

    def _take(self, *kinds: str) -> Node | None:
        return self._remaining.pop() if self._next.kind in kinds else None

    def _deeper(self, depth: int) -> int:
        if depth >= limits.NESTING:
            raise Mistake(self._next.at, f"This is nested more than {limits.NESTING} deep.")
        return depth + 1
