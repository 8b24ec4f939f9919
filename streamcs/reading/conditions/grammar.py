"""Parses a condition into a tree. It knows no field, and nothing in it is ever run as code.

    condition := condition or condition | condition and condition | not condition | (condition)
               | value COMPARISON value | value is [not] missing
               | value [not] in @list | value [not] in (literal, ...)
    value     := value + - * / value | -value | (value) | name | `name` | literal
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
LIST_NAME = r"\w[\w-]{0,99}"
_WORDS = ("and", "or", "not", "in", "is", "missing", "true", "false")
_ALSO = {"=": "==", "<>": "!=", "[": "(", "]": ")"}
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.@]))
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<quoted>`[^`]+`)
    | (?P<name>@[\w-]+|(?:[\w.:]++\+){0,8}[\w.:]++@[\w.:]+|\w[\w.:]*)
    | (?P<sign>[=!<>]=|<>|[-+*/()\[\]<>=,])
    | (?P<stray>\S)""",
    re.VERBOSE,
)


class Mistake(Exception):
    def __init__(self, at: int, why: str) -> None:
        self.at, self.why = at, why


class Node(NamedTuple):
    kind: str
    at: int  # the character at which it is written
    text: str = ""
    operands: tuple["Node", ...] = ()


def parse(condition: str) -> Node:
    if len(condition) > limits.CONDITION_LENGTH:
        raise Mistake(0, f"A condition has at most {limits.CONDITION_LENGTH:,} characters. Use a list.")
    parser = _Parser([*_tokens(condition), Node("end", len(condition.rstrip()))])
    tree = parser.either(0)
    parser.expect("'and', 'or' or the end", "end")
    return tree


def _tokens(condition: str) -> Iterator[Node]:
    for match in _TOKEN.finditer(condition):
        kind, text, at = match.lastgroup or "", match[0], match.start()
        if kind == "stray":
            hints = dict.fromkeys("\"'`", "This quote is never closed.")
            hints |= dict.fromkeys("&|!", "Write 'and', 'or' and 'not' as words.")
            raise Mistake(at, hints.get(text, f"{text!r} has no meaning here."))
        if kind == "sign" or (kind == "name" and text.lower() in _WORDS):
            kind = _ALSO.get(text, text.lower())
        yield Node(kind, at, text[1:-1] if kind in ("text", "quoted") else text)


class _Parser:
    """A method for each level, from the loosest."""

    def __init__(self, tokens: list[Node]) -> None:
        self._tokens = tokens[::-1]

    def expect(self, what: str, *kinds: str) -> Node:
        if token := self._take(*kinds):
            return token
        found = self._tokens[-1]
        instead = "the condition ends" if found.kind == "end" else f"found {found.text!r}"
        raise Mistake(found.at, f"Expected {what}, but {instead}.")

    def either(self, depth: int) -> Node:
        return self._joined("or", lambda: self._joined("and", lambda: self._negation(depth)))

    def _joined(self, word: str, operand: Callable[[], Node]) -> Node:
        operands = [operand()]
        while self._take(word):
            operands.append(operand())
        return Node(word, operands[0].at, word, tuple(operands)) if operands[1:] else operands[0]

    def _negation(self, depth: int) -> Node:
        if word := self._take("not"):
            return word._replace(operands=(self._negation(self._deeper(depth)),))
        return self._comparison(depth)

    def _comparison(self, depth: int) -> Node:
        value = self._sum(depth)
        if sign := self._take(*COMPARISONS):
            return sign._replace(operands=(value, self._sum(depth)))
        if self._take("is"):
            negation, test = (
                self._take("not"),
                self.expect("'missing'", "missing")._replace(operands=(value,)),
            )
        elif (negation := self._take("not")) or self._tokens[-1].kind == "in":
            test = self._membership(self.expect("'in'", "in"), value)
        else:
            return value
        return negation._replace(operands=(test,)) if negation else test

    def _membership(self, word: Node, value: Node) -> Node:
        if (name := self._tokens[-1]).kind == "name" and name.text.startswith("@"):
            return Node("listed", self._tokens.pop().at, name.text[1:], (value,))
        self.expect("a list, such as @stolen or (1, 2)", "(")
        literals = [self._literal()]
        while self.expect("',' or ')'", ",", ")").kind == "," and not self._take(")"):
            literals.append(self._literal())
        return word._replace(operands=(value, *literals))

    def _literal(self) -> Node:
        if minus := self._take("-"):
            return Node("number", minus.at, "-" + self.expect("a number", "number").text)
        return self.expect("a number, or text in quotes", *LITERALS)

    def _sum(self, depth: int) -> Node:
        return self._chain("+-", depth, lambda depth: self._chain("*/", depth, self._value))

    def _chain(self, signs: str, depth: int, operand: Callable[[int], Node]) -> Node:
        value = operand(depth)
        while sign := self._take(*signs):
            value = sign._replace(operands=(value, operand(depth := self._deeper(depth))))
        return value

    def _value(self, depth: int) -> Node:
        if self._take("("):
            inside = self.either(self._deeper(depth))
            self.expect("')'", ")")
            return inside
        if self._tokens[-1].kind != "-":
            return self.expect("a field, a number, or text in quotes", "name", "quoted", *LITERALS)
        if self._tokens[-2].kind == "number":
            return self._literal()
        minus = self._tokens.pop()
        return minus._replace(operands=(Node("number", minus.at, "0"), self._value(self._deeper(depth))))

    def _take(self, *kinds: str) -> Node | None:
        return self._tokens.pop() if self._tokens[-1].kind in kinds else None

    def _deeper(self, depth: int) -> int:
        if depth >= limits.NESTING:
            raise Mistake(self._tokens[-1].at, f"This is nested more than {limits.NESTING} deep.")
        return depth + 1
