"""A record gives the same fields whether it is read as plain or read whole."""

import json
import os
import random
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamcs.reading.files.json_records import RecordDecoder
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key, as_text
from tests.samples import mutated

NAMES = ("a", "ab", "b.a", "b.b.a", "é")
DECODERS = RecordDecoder(NAMES), RecordDecoder(NAMES, required=["a"])
KEYS = st.sampled_from(["a", "ab", "b", "b.a", "é", "", "other"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.floats(-1e6, 1e6)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=5
)
RECORDS = st.builds(
    json.dumps, st.dictionaries(KEYS, VALUES), ensure_ascii=st.booleans(), indent=st.sampled_from([None, 1])
).map(str.encode)
ORDINARY = [
    b'{"a":12.50,"ab":"x\\n\\u00e9\\u20ac\\/","b":{"a":-0.0,"b":{"a":true}},"c":[1,{"a":2},[],"]"],"d":{}}',
    ' { "é" : "ü" , "a" : null , "ab" : 9223372036854775807 , "b" : { "a" : 1.5E+3 } } '.encode(),
    b'{"a":0.30000000000000004,"ab":false,"b":{"b":{"a":-7}}}',
]


def meaning(decoded):
    fields = {
        name: [as_text(column).tolist(), as_key(column).tolist(), repr(read_numbers(column, ",").tolist())]
        for name, column in decoded.fields.items()
    }
    return fields, decoded.rows.tolist(), decoded.rejects


def assert_alike(records):
    values = pa.array([b"before", *records], pa.binary())[1:]
    for decoder in DECODERS:
        with patch.object(decoder, "_plain", None):
            read_whole = decoder.decode(values)
        assert meaning(decoder.decode(values)) == meaning(read_whole), records


def count_plain(records):
    with patch.object(DECODERS[0], "_fields_of", return_value={}) as read_whole:
        DECODERS[0].decode(pa.array(records))
    return len(records) - read_whole.call_count


def test_ordinary_records_need_not_be_read_whole():
    assert count_plain(ORDINARY) == len(ORDINARY)
    assert_alike(ORDINARY)


def test_a_path_may_be_spelled_out_in_a_name():
    records = [b'{"b.a":1.5E+3}', b'{"b.b":{"a":2}}', b'{"b":{"a":1},"b.a":3}', b'{"b.a":1,"b":{"a":4}}']
    fields = DECODERS[0].decode(pa.array(records)).fields
    assert fields["b.a"].to_pylist() == [1500, None, 3, 4]
    assert fields["b.b.a"].to_pylist() == [None, 2, None, None]


def test_true_among_numbers_is_text():
    column = DECODERS[0].decode(pa.array([b'{"a":1.5}', b'{"a":true}'])).fields["a"]
    assert as_text(column).to_pylist() == ["1.5", "true"]


@pytest.mark.parametrize("name", ['say "a"', "back\\slash", "tab\t", "class", "1st", "after", "__op"])
def test_a_field_may_have_any_name(name):
    fields = RecordDecoder([name, "z"]).decode(pa.array([json.dumps({name: 1, "z": 2}).encode()])).fields
    assert {name: column.to_pylist() for name, column in fields.items()} == {name: [1], "z": [2]}


@settings(max_examples=200)
@given(st.lists(RECORDS | st.none(), min_size=1, max_size=4))
def test_any_json_reads_alike(records):
    assert_alike(records)


@pytest.mark.parametrize("length", range(1, 20))
def test_a_name_is_never_taken_for_the_one_that_stood_there_before(length):
    name = "n" * length
    others = [name[:at] + "x" + name[at + 1 :] for at in range(length)] + [name + "n", name[1:]]
    records = [json.dumps({each: 1, "z": 2}).encode() for other in others for each in (name, other)]
    fields = RecordDecoder([name]).decode(pa.array(records)).fields
    assert fields[name].to_pylist() == [1, None] * len(others)


def test_floats_are_rounded_as_python_rounds_them():
    draw = random.Random(0)
    texts = [
        f"{draw.uniform(-1, 1) * 10 ** draw.randint(-3, 17):.{draw.randint(1, 21)}f}" for _ in range(20_000)
    ]
    read = DECODERS[0].decode(pa.array([f'{{"a":{text}}}'.encode() for text in texts])).fields["a"]
    assert read.to_numpy().tobytes() == np.array([*map(float, texts)]).tobytes()


def test_fuzzed_records_read_alike():
    """FUZZ_CASES makes it a long run."""
    draw, accepted, cases = random.Random(0), 0, int(os.environ.get("FUZZ_CASES", 5000))
    pieces = [bytes([byte]) for byte in b'{}[]",:\\.-+eEu019 \n\0\xff'] + [
        b'"a":1,',
        b'"b":{},',
        b"\\ud83d",
        b"NaN",
    ]
    for _ in range(cases // 10):
        assert_alike(records := [mutated(draw.choice(ORDINARY), draw, pieces) for _ in range(10)])
        accepted += count_plain(records)
    assert cases / 20 < accepted < cases / 2
