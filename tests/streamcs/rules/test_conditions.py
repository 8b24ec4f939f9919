"""The evaluator against a plain one that takes a row at a time, and the parser against anything at all."""

import math
import operator
import os
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.reading.conditions.condition import Condition
from streamcs.reading.conditions.grammar import Mistake
from streamcs.rules.facts import Facts, Vocabulary
from streamcs.rules.lists import Lists
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from tests.samples import parse, read_list

SETTINGS = Settings(
    entity=("card", "ip"),
    numbers=("x", "y", "account"),
    categories=("shop", "mcc", "is new"),
    ages=("joined",),
    ignore=("email", "raw", "other"),
    sensitive=("card",),
)
SCHEMA = Schema.of(SETTINGS)
VOCABULARY, LISTS, LISTED = Vocabulary(SCHEMA, SETTINGS), Lists(), {"a", "c", "5411"}
LISTS.change("stolen", read_list(LISTED, SETTINGS))
NUMBERS, TEXTS = [None, -2, 0, 0.5, 1, 3, 8], [None, "a", "b", "c", "5411"]
DRAWN = {"x": NUMBERS, "y": NUMBERS, "raw": NUMBERS, "amount": NUMBERS[1:]}
DRAWN |= dict.fromkeys(("card", "shop", "other"), TEXTS)
_random = random.Random(0)
ROWS = [{name: _random.choice(values) for name, values in DRAWN.items()} for _ in range(150)]
SIGNS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
SIGNS |= {"+": "add", "-": "sub", "*": "mul", "/": "truediv"}


def scored(rows):
    frame = pd.DataFrame(rows, dtype=object).assign(id=range(len(rows)), time=0)
    raw_fields = (*DRAWN, "account", "mcc", "email:domain", "card:first6", "card:last4", "ip", "email")
    parsed = parse(frame if "amount" in frame else frame.assign(amount=1), SETTINGS, raw_fields)
    ensemble = Ensemble({}, layout_of(SCHEMA), "", 0.25)
    return Scorer(SCHEMA, SETTINGS).score(parsed, ensemble, EntityRisk(SCHEMA), parsed.time), parsed.source


def holds(text, batch):
    with np.errstate(all="ignore"):
        return Condition(text, VOCABULARY, LISTS).holds(Facts(VOCABULARY, *batch)).tolist()


BATCH = scored(ROWS)


# Each strategy gives a condition's text, and a function of one row. None is missing, or unknown.
def field(*names):
    return st.sampled_from(names).map(lambda name: (name, operator.itemgetter(name)))


def constant(values):
    return st.sampled_from(values).map(lambda value: (repr(value), lambda _: value))


def binary(left, sign, right):
    def value(row):
        one, other = left[1](row), right[1](row)
        return (
            None
            if None in (one, other) or (sign == "/" and not other)
            else getattr(operator, SIGNS[sign])(one, other)
        )

    return f"({left[0]} {sign} {right[0]})", value


def member(value, words, choices):
    written = "@stolen" if choices is LISTED else f"({', '.join(map(repr, choices))})"
    return (
        f"{value[0]} {words} {written}",
        lambda row: None if (one := value[1](row)) is None else (one in choices) == (words == "in"),
    )


def missing(value, words):
    return f"{value[0]} {words} missing", lambda row: (value[1](row) is None) == (words == "is")


def negated(test):
    return f"not {test[0]}", lambda row: None if (one := test[1](row)) is None else not one


def joined(word, tests):
    def value(row):
        results = [test(row) for _, test in tests]
        return (word == "or") if (word == "or") in results else None if None in results else word == "and"

    return f"({f' {word} '.join(text for text, _ in tests)})", value


named, literal, text = field("x", "y", "amount"), constant(NUMBERS[1:]), field("card", "shop", "other")
number = st.recursive(
    named,
    lambda inner: st.builds(binary, inner, st.sampled_from("+-*/"), inner | literal | field("raw")),
    max_leaves=4,
)
inside = st.sampled_from(["in", "not in"])
simple = st.one_of(
    st.builds(binary, number, st.sampled_from([*SIGNS][:6]), number | literal | field("raw")),
    st.builds(binary, text, st.sampled_from(["==", "!="]), text | constant(TEXTS[1:])),
    st.builds(member, text, inside, st.just(LISTED) | st.lists(st.sampled_from(TEXTS[1:]), min_size=1)),
    st.builds(member, number, inside, st.lists(st.sampled_from(NUMBERS[1:]), min_size=1)),
    st.builds(missing, number | text, st.sampled_from(["is", "is not"])),
)
conditions = st.recursive(
    simple,
    lambda inner: (
        inner.map(negated)
        | st.builds(joined, st.sampled_from(["and", "or"]), st.lists(inner, min_size=2, max_size=3))
    ),
    max_leaves=6,
)


@settings(max_examples=250)
@given(conditions)
def test_whole_columns_give_what_a_row_at_a_time_does(condition):
    text, value = condition
    assert holds(text, BATCH) == [value(row) is True for row in ROWS]


@pytest.mark.parametrize(
    ("text", "rows", "expected"),
    [
        ("x > 1 or x < 0 and y > 0", {"x": [2, -1, -1], "y": [0, 0, 1]}, [1, 0, 1]),
        ("NOT x = 1 AND y <> 1", {"x": [1, 2, 2], "y": [2, 2, 1]}, [0, 1, 0]),
        ("x - 1 - 1 == 2 * -y + 4 / 2", {"x": [2, 4], "y": [1, 1]}, [1, 0]),
        ("x == 0.1 or x in [0.3, -7,]", {"x": [0.1, 0.2, 0.3, -7]}, [1, 0, 1, 1]),
        ("x <= 0.1", {"x": [0.1, 0.11]}, [1, 0]),
        ("account == 123456789", {"account": [123456789, 123456790]}, [1, 0]),
        ("mcc == 5411", {"mcc": ["5411", 5411.0, " 5411", "05411"]}, [1, 1, 1, 0]),
        ("mcc >= 7000", {"mcc": ["5411", "7995", "none of them"]}, [0, 1, 0]),
        ("`is new` == true", {"is new": ["true", "TRUE", "Yes", 1, "no", None]}, [1, 1, 1, 1, 0, 0]),
        ("email:domain == 'mail.test'", {"email": ["a@b@Mail.Test", "mail.test", None]}, [1, 0, 0]),
        ("card:first6 == 411111", {"card": ["4111 1111 1111", 4111111111, "41111"]}, [1, 1, 0]),
        ("card:last4 is missing", {"card": ["123", "1234"]}, [1, 0]),
        ("ip@distinct_card_1h >= 2", {"ip": ["i"] * 4 + [None], "card": [*"aabcd"]}, [0, 0, 0, 1, 0]),
        ("email == 'Bad.Guy@Example.com'", {"email": ["bad.guy@example.COM", "guy@example.com"]}, [1, 0]),
        ("email:domain in ('Mail.Test', 'x')", {"email": ["a@mail.test", "a@b.test"]}, [1, 0]),
        ("email != other", {"email": ["A@b.test", "a@b.test"], "other": ["a@B.test", "c@b.test"]}, [0, 1]),
        ("shop == 'A B'", {"shop": ["A\u00a0B", "AB"]}, [1, 0]),
        ("shop == 'Tok_A'", {"shop": ["Tok_A", "tok_a"]}, [1, 0]),
        ("shop == 'Caf\u00e9'", {"shop": ["Cafe\u0301", "Caf\u00e9", "Cafe"]}, [1, 1, 0]),
        ("shop == 'Cafe\u0301'", {"shop": ["Cafe\u0301", "Caf\u00e9", "Cafe"]}, [1, 1, 0]),
        ("ip not in ('192.0.2.0/24')", {"ip": ["192.0.2.9", "192.0.3.9", None]}, [0, 1, 0]),
        ("shop contains 'GIFT'", {"shop": ["A gift card", "A card", None]}, [1, 0, 0]),
        ("shop not contains 'gift'", {"shop": ["A gift card", "A card", None]}, [0, 1, 0]),
        ("card contains '111' and shop:number > 2", {"card": [41112, 41112], "shop": ["3", "1"]}, [1, 0]),
        ("risk > 2 and probability == 0.25 and @hour < 1", {"amount": [8, 9]}, [0, 1]),
    ],
)
def test_a_condition_means_what_an_analyst_would_expect(text, rows, expected):
    assert holds(text, scored(pd.DataFrame(rows, dtype=object).to_dict("records"))) == expected


@pytest.mark.parametrize(
    ("marked", "why"),
    [
        ("x > 1 and ^amuont < 5", "Did you mean 'amount'"),
        ("^ip@distinct_cards_1h > 20", "Did you mean 'ip@distinct_card_1h'"),
        ("^shop@count_1h > 2", "not among the entities"),
        ("card in ^@stollen", "Did you mean 'stolen'"),
        ("shop == ^online", "Text goes in quotes"),
        ("^label == 1", "not known when a transaction is scored"),
        ("^joined > 3", "joined@age"),
        ("^amount == 'five'", "is a number"),
        ("amount > ^'5'", "Expected a number"),
        ("^'shop' == 'a'", "Expected a field"),
        ("^1 < 2", "compares no field"),
        ("^x and y > 1", "needs a comparison"),
        ("1 < x ^< 5", "Expected 'and', 'or' or the end"),
        ("amount > 1^,000", "found ','"),
        ("x > 1 ^&& y > 1", "as words"),
        ("shop == ^'a", "never closed"),
        ("(x > 1^", "the condition ends"),
        ("shop == ^''", "is missing"),
        ("shop contains ^5", "text in quotes"),
        ("^amount contains '5'", "is a number"),
        ("^email:domain > 5", "is text"),
        ("x > ^1e999", "too large"),
        ("__import__^('os')", "Expected"),
    ],
)
def test_a_mistake_is_refused_at_its_place(marked, why):
    with pytest.raises(Mistake) as refused:
        Condition(marked.replace("^", ""), VOCABULARY, LISTS)
    assert refused.value.at == marked.index("^") and why in refused.value.why


WORDS = [
    *SIGNS,
    *"()(),[]-`'\"@.:\\\0é²٣",
    "and",
    "or",
    "not",
    "in",
    "is",
    "missing",
    "contains",
    "true",
    "@stolen",
    "@hour",
]
WORDS += ["x", "card", "raw", "ip@count_1h", "email:domain", "1", "0", ".5", "1e38", "9" * 50, "'a'", "`x`"]
SOUND = ["x > 1 and not ( card in @stolen or raw / y == 2 )", "shop not in ( 'a' , 1 ) or - x is missing"]


def test_any_text_is_a_condition_or_a_mistake():
    """FUZZ_CASES makes it a long run."""
    draw, accepted, cases = random.Random(0), 0, int(os.environ.get("FUZZ_CASES", 5000))
    long = [part * 9_999 for part in ("(", "-", "a+", "x", "not ", "x+", "`", "x>1 or ", "1", "@", "a.")]
    for case in range(cases):
        words = draw.choice(SOUND).split() if case % 2 else draw.choices(WORDS, k=draw.randrange(8))
        for _ in range(draw.randrange(1, 3)):
            at = draw.randrange(len(words) + 1)
            words[at : at + draw.randrange(2)] = draw.choices(WORDS, k=draw.randrange(2))
        text = long.pop()[:9_990] + "x > 1" if long else draw.choice([" ", " ", ""]).join(words)
        try:
            assert len(holds(text, BATCH)) == len(ROWS), text
            accepted += 1
        except Mistake as mistake:
            assert 0 <= mistake.at <= len(text), text
    assert math.sqrt(cases) < accepted < cases / 2
