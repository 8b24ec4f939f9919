"""Postal addresses and people's names."""

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.canonical.editing import changed_where, replacing
from streamcs.reading.canonical.words import Wording

_LETTER = r"[\pL\pM]"
# A number among three words or more, or after a name that ends as a street's does.
LIKE_AN_ADDRESS = (
    r"(?i)^(?:[\pL\pM\d.'’#/-]+[\s,]+){2,}[\pL\pM\d.'’#/-]+$|^\pL[\pL\pM .'-]+(?:str\.?|stra(?:ss|ß)e|weg"
    r"|platz|gasse|straat|laan|gatan|vägen|gade|gata|veien|vej|katu) ?\d+ ?\w?$"
)
LIKE_A_NAME = rf"^{_LETTER}[\pL\pM.'’-]*,?(?:\s+{_LETTER}[\pL\pM.'’,-]*){{1,5}}$"

_SPELLINGS_OF_WORDS = {
    "st": "street saint str strasse",
    "rd": "road",
    "ave": "avenue av avenida avda",
    "blvd": "boulevard boul bd",
    "dr": "drive",
    "ln": "lane",
    "ct": "court crt",
    "cl": "close",
    "pl": "place",
    "sq": "square",
    "ter": "terrace terr",
    "cres": "crescent",
    "cir": "circle",
    "gdns": "gardens",
    "gr": "grove",
    "hwy": "highway",
    "pkwy": "parkway",
    "trl": "trail",
    "wy": "way",
    "mt": "mount",
    "ft": "fort",
    "bldg": "building",
    "fl": "floor",
    "rm": "room",
    "apt": "apartment appt flat flt unit suite ste #",
    "p o": "po",
    "n": "north",
    "s": "south",
    "e": "east",
    "w": "west",
    "n e": "northeast ne",
    "n w": "northwest nw",
    "s e": "southeast se",
    "s w": "southwest sw",
    "1 st": "first",
    "2 nd": "second",
    "3 rd": "third",
    "4 th": "fourth",
    "5 th": "fifth",
    "6 th": "sixth",
    "7 th": "seventh",
    "8 th": "eighth",
    "9 th": "ninth",
    "": "no nr number",
}
_ADDRESSES = Wording({word: short for short, words in _SPELLINGS_OF_WORDS.items() for word in words.split()})
_NAMES = Wording(dict.fromkeys(("mr", "mrs", "ms", "miss", "mx", "dr", "prof", "#"), ""))
_GERMAN_STREET = r"(\S)((?:strasse|str)+)( |$)"
_FLAT = r"^((?:\S+ )*?)(?:apt )+(\d+(?: [a-z])?|[a-z](?: \d{1,3})?)(?: (.*))?$"
_SURNAME_FIRST = r"^([^\s,]+),\s*(.+)$"


def canonical_addresses(texts: pa.StringArray) -> pa.StringArray:
    """Words are abbreviated, and a flat goes first. Numbers keep their order, so two flats stay two.

    >>> spellings = ["12 North High Street, Apt. #4B", "Flat 4b, 12 N High St", "Hauptstraße 5"]
    >>> canonical_addresses(pa.array(spellings)).to_pylist()
    ['apt 4 b 12 n high st', 'apt 4 b 12 n high st', 'haupt st 5']
    """
    texts = _ADDRESSES.of(texts)
    texts = changed_where(pc.match_substring(texts, "str"), texts, _with_german_streets_apart)
    return changed_where(pc.match_substring(texts, "apt "), texts, _with_the_flat_first)


def canonical_names(texts: pa.StringArray) -> pa.StringArray:
    """
    >>> canonical_names(pa.array(["Dr. José O'Brien", "OBRIEN, Jose"])).to_pylist()
    ['jose obrien', 'jose obrien']
    """
    return _NAMES.of(
        changed_where(pc.match_substring(texts, ","), texts, replacing(_SURNAME_FIRST, r"\2 \1"))
    )


def _with_german_streets_apart(texts: pa.StringArray) -> pa.StringArray:
    return _ADDRESSES.of(pc.replace_substring_regex(texts, _GERMAN_STREET, r"\1 st\3"))


def _with_the_flat_first(texts: pa.StringArray) -> pa.StringArray:
    return pc.ascii_rtrim_whitespace(pc.replace_substring_regex(texts, _FLAT, r"apt \2 \1\3"))
