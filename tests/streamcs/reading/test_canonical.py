"""One form for all the spellings of a value, and never one for two people."""

import ipaddress
from random import Random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcs.reading.canonical.kinds import canonical
from streamcs.reading.conditions.spellings import listed_spelling
from streamcs.reading.values.text import as_key

KINDS = [
    "email",
    "phone",
    "phone+1",
    "phone+44",
    "phone+39",
    "ip",
    "address",
    "name",
    "account",
    "country",
    "id",
]
SPELLINGS = {
    "email": [
        ["annlee@gmail.com", "Ann.Lee@Gmail.com", " a.n.nlee+shop@googlemail.com", "ANNLEE+1+2@GMAIL.COM"],
        ["ann.lee@shop.example", "Ann.Lee+x@SHOP.example"],
        ["annlee@shop.example"],
        ["ann.lee@outlook.com"],
        ["annlee@outlook.com"],
        ["ann-lee@gmail.com"],
        ["annlee@proton.me", "ann_lee@pm.me"],
        ["ann@icloud.com", "ann@me.com"],
        ["ann-1@yahoo.com"],
        ["ann-2@yahoo.com"],
    ],
    "phone+1": [
        [
            "+12025550103",
            "(202) 555-0103",
            "1-202-555-0103",
            "+1 202.555.0103",
            "2025550103",
            "011 1 202 555 0103",
        ],
        ["+442025550103"],
        ["+12025550104"],
    ],
    "phone+44": [
        ["+447911123456", "07911 123456", "+44 (0)7911 123456", "0044 7911 123456", "+44 07911 123456"]
    ],
    "phone+39": [["+390612345678", "06 1234 5678"], ["+39612345678"]],
    "ip": [
        [
            "203.0.113.7",
            "203.0.113.7:51234",
            "203.0.113.7, 10.0.0.1",
            "::ffff:203.0.113.7",
            "203.000.113.007",
        ],
        ["203.0.113.70"],
        ["2001:db8::1", "2001:0DB8:0:0:0:0:0:1", "[2001:db8::1]:443"],
        ["2001:db8::1:443"],
    ],
    "address": [
        ["12 High St Apt 4", "12 HIGH STREET, Apt. #4", "Flat 4, 12 High St.", "12  high street unit 4"],
        ["12 High St Apt 5"],
        ["12 High St Apt 4B", "12 High St, Apartment 4 b"],
        ["4 High St Apt 12", "Flat 12, 4 High Street"],
        ["12 High St"],
        ["124 High St"],
        ["12 High Rd", "No. 12 High Road"],
        ["1 W 5th Ave, SW1A 1AA", "1 West Fifth Avenue sw1a1aa"],
        ["Hauptstraße 5", "Hauptstr. 5", "HAUPT STRASSE 5"],
        ["7 Rue de l'Église", "7 rue de l’eglise"],
        ["東京都港区 1 2 3"],
        ["東京都北区 1 2 3"],
    ],
    "name": [["José O'Brien", "JOSE OBRIEN", "O'Brien, José", "Mr. Jose O’Brien"], ["Lee Ann"], ["Ann Lee"]],
    "account": [["GB82WEST12345698765432", "gb82 west 1234 5698 7654 32"], ["0012345678"], ["12345678"]],
    "country": [
        ["NG", "ng", "NGA", "566", "Nigeria"],
        ["Niger", "NE"],
        ["GB", "UK", "United Kingdom"],
        ["NA"],
    ],
}
NOBODY = {
    "email": ["none@none", "noemail@noemail.com", "test@test.com", "N/A", "unknown", "@", ""],
    "phone+1": ["0000000000", "999-999-9999", "1234567890", "none", "0"],
    "ip": ["0.0.0.0", "127.0.0.1:80", "::1", "unknown"],
    "address": ["N/A", "none", "-", "..."],
    "id": ["0", "-1", "guest", "0.0", "00000000-0000-0000-0000-000000000000"],
}
PIECES = [
    *"aeinrstAé#+-.,:@()[]0014 ß東",
    *(" apt ", "flat", "no ", "str", "strasse", "@gmail.com", "@pm.me", "+44", "(0)", "::", "1234567", "dr "),
]


def forms(texts, kind):
    return canonical(pa.array(texts, pa.string()), kind).to_pylist()


@pytest.mark.parametrize("kind", SPELLINGS)
def test_spellings_are_one_value_and_people_are_not(kind):
    of_people = [set(forms(spellings, kind)) for spellings in SPELLINGS[kind]]
    assert all(len(its) == 1 and "" not in its for its in of_people), of_people
    assert len(set.union(*of_people)) == len(of_people)


@pytest.mark.parametrize("kind", NOBODY)
def test_a_placeholder_is_nobody(kind):
    assert set(forms(NOBODY[kind], kind)) == {""}


@pytest.mark.parametrize("kind", KINDS)
def test_a_canonical_form_is_its_own_whatever_else_is_in_the_batch(kind):
    random = Random(0)
    texts = ["".join(random.choices(PIECES, k=random.randrange(9))) for _ in range(3_000)]
    texts += [text for people in SPELLINGS.values() for spellings in people for text in spellings]
    once = forms(texts, kind)
    assert [pair for pair in zip(texts, once, forms(once, kind), strict=True) if pair[1] != pair[2]] == []
    assert [forms([text], kind)[0] for text in texts[-200:]] == once[-200:]
    assert canonical(pa.array(texts)[1_000:], kind).to_pylist() == once[1_000:]


@given(st.from_regex(r"[a-z][a-z\d]{7,12}", fullmatch=True), st.randoms(use_true_random=False))
def test_any_spelling_of_a_mailbox_is_that_mailbox_but_dots_matter_elsewhere(name, random):
    dotted = name[0] + "." + "".join(random.choice(["", "."]) + letter for letter in name[1:])
    spelled = random.choice([str.upper, str.title])(dotted) + random.choice(["", "+", "+a.b"])
    assert forms([f"{spelled}@GoogleMail.com"], "email") == [f"{name}@gmail.com"]
    assert forms([f"{spelled}@shop.example"], "email") == [f"{dotted}@shop.example"]


@given(st.ip_addresses().filter(lambda ip: int(ip) > 2**33 or (ip.version == 4 and ip.is_global)))
def test_any_spelling_of_an_ip_address_is_that_address(ip):
    with_port = f"{ip}:8080" if ip.version == 4 else f"[{ip}]:8080"
    (form,) = set(forms([str(ip), ip.exploded.upper(), with_port, f"{ip}, 10.1.1.1"], "ip"))
    assert ipaddress.ip_address(form) == (getattr(ip, "ipv4_mapped", None) or ip)


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=2, max_size=20, unique=True))
def test_flats_stay_apart_wherever_their_number_is_written(homes):
    first = forms([f"Flat {flat}, {house} Mill Lane" for house, flat in homes], "address")
    assert first == forms([f"{house} MILL LN #{flat}" for house, flat in homes], "address")
    assert len(set(first)) == len(homes)


def test_a_lists_entry_that_is_no_payers_detail_stays_as_it_is():
    texts = [
        "Tok_A",
        "C000017",
        "0012345",
        "1234.5678",
        "2024-01-05",
        "iPhone 15",
        "ab12cd34ef56ab12cd34ef56",
    ]
    assert listed_spelling(pa.array(texts)).texts.to_pylist() == texts


ODD_TEXTS = [
    "a",
    "7",
    ".",
    ".0",
    " ",
    "\t",
    "\x1f",
    "\xa0",
    "e\u0301",
    "null",
    "NaN",
    "N/A",
    "#N/A",
    "\\N",
    "None",
]


@given(st.lists(st.lists(st.sampled_from(ODD_TEXTS), max_size=3).map("".join), max_size=3))
def test_a_key_does_not_depend_on_the_texts_beside_it(texts):
    """A column of plain texts takes a short cut, and one with a null never does."""
    beside_a_null = as_key(pa.array([*texts, None], pa.string())).to_pylist()[:-1]
    assert as_key(pa.array(texts, pa.string())).to_pylist() == beside_a_null


@pytest.mark.parametrize("kind", KINDS)
def test_a_part_of_a_dataframes_column_has_the_same_forms(kind):
    """Its texts begin in the middle of their buffer."""
    texts = ["4242424242424242", "378287271604958", "gb82west12345698765432", "Ann@example.com"]
    part = pa.array(["0123456789", *texts], pa.large_string())[1:].cast(pa.string())
    whole = pa.array(texts)
    in_the_middle = pa.StringArray.from_buffers(
        len(texts), part.buffers()[1][4 * part.offset :], part.buffers()[2]
    )
    assert in_the_middle == whole and canonical(in_the_middle, kind) == canonical(whole, kind)
