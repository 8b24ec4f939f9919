"""Files of rules and of lists, as people save them."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamcs import InputError
from streamcs.columns.units import DAY, NEVER
from streamcs.rules.lists import Lists
from streamcs.rules.rule_file import rulebook_of
from streamcs.schema import Schema
from streamcs.settings import Settings
from tests.samples import read_list

SETTINGS = Settings(entity=("card",), hash_key="secret")
VALUES = ["4111111111111111", "007", "josé@mail.test", "10.0.0.1"]
LINES = "\n".join(VALUES) + "\n"
RULE = '[[rule]]\nname = "a"\nwhen = "amount > 1"\naction = "alert"\n'


def saved(content, name="file"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.replace("\n", "\r").encode("utf-16"),
        gzip.compress(LINES.encode()),
        "\n" + "".join(f' "{value}",,\n\n' for value in VALUES),
        "Value\n" + LINES,
        "note;value\n" + "".join(f"x, y;{value}\n" for value in VALUES),
        pd.DataFrame({"card": VALUES}).to_parquet(),
        pd.DataFrame({"value": VALUES, "why": "lost"}).to_json(orient="records", lines=True),
    ],
    ids=range(9),
)
def test_every_form_of_a_list_has_the_same_entries(content):
    assert read_list(saved(content), SETTINGS).key.tolist() == [*map(Schema.of(SETTINGS).hasher.one, VALUES)]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("card,note\na,lost\n", "line 1: there are several columns"),
        ("a\nb;lost\n", "line 2: there are several columns"),
        ("a\n4.11111E+15\n", "line 2: a spreadsheet has rounded"),
        ('a\n"b\nc\n', "never closed"),
        ("value,expiry\na,2020-01-01\n", "Did you mean 'expires'"),
        ("value,expires\na,2020-01-01\nb,soon\n", "line 3: expires is not a time"),
        ("value,expires\na,01/02/2020\n", "day or the month first"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(content, why):
    with pytest.raises(InputError, match=why):
        read_list(saved(content), SETTINGS)


def test_an_entry_holds_from_when_it_is_added_until_it_expires():
    entries = read_list(saved("value,added,expires\na,1970-01-02,1970-01-04\nb,,\n"), SETTINGS, until=9 * DAY)
    (lists := Lists()).change("x", entries)
    days = np.array([0, 1, 2, 3, 9]) * DAY
    assert [lists.holds("x", np.repeat(key, 5), days).tolist() for key in entries.key] == [
        [0, 1, 1, 0, 0],
        [1, 1, 1, 1, 0],
    ]


@pytest.mark.parametrize(
    ("added", "time_format", "seconds"),
    [
        ("43844", "spreadsheet", 1_578_960_000),
        ("43844", "seconds", 43_844),
        ("20200114", "seconds", 1_578_960_000),
        ("1578960000", "spreadsheet", 1_578_960_000),
    ],
)
def test_time_format_settles_only_what_a_list_leaves_in_doubt(added, time_format, seconds):
    entries = read_list(saved(f"value,added\na,{added}\n"), Settings(time_format=time_format))
    assert entries.since.tolist() == [seconds * 10**6]


def test_replacing_a_list_takes_only_the_difference():
    (lists := Lists()).change("x", read_list(range(1000), SETTINGS))
    wanted = read_list(range(2, 1003), SETTINGS)
    lists.change("x", change := lists.difference("x", wanted, 0))
    assert sorted(change.until) == [0] * 2 + [NEVER] * 3 and set(lists.entries("x").key) == set(wanted.key)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (RULE + RULE, "2 rules named 'a'"),
        (RULE.replace("[[rule]]", "[rule]"), r"only a \[\[rule\]\] table"),
        (RULE.replace("[[rule]]", "[[rules]]"), "and has 'rules'"),
        (RULE + "shaddow = true", "rule 1: unknown key 'shaddow'. Did you mean 'shadow'"),
        (RULE + 'shadow = "false"', "shadow is true or false"),
        (RULE.replace('"alert"', '"block"'), "one of approve, review, step_up, decline"),
        (RULE.replace('"a"', '"a\\nb"'), "one line"),
        (RULE.replace('when = "amount > 1"', ""), "needs when"),
        (RULE[:-2], "not valid TOML"),
        ("version = 2\n" + RULE, "Upgrade streamcs"),
        (RULE.encode("utf-16"), "not UTF-8"),
        ("#" * 2_000_000, "larger than"),
        (
            RULE.replace('"amount > 1"', '"""\namount > 1\nand crad in @x"""'),
            r"file, line 5, rule 'a', character 16: .* 'card'\?\n  amount > 1 and crad in @x\n {17}\^",
        ),
    ],
    ids=range(13),
)
def test_a_faulty_file_of_rules_is_refused_with_the_cause(content, why):
    with pytest.raises(InputError, match=why):
        rulebook_of(saved(content), {"x": []}, Schema.of(SETTINGS), SETTINGS)
