"""Countries, by the two letters of ISO 3166."""

from functools import cache, lru_cache

import iso3166
import pyarrow as pa

from streamcs.reading.canonical.editing import one_by_one
from streamcs.reading.canonical.words import Wording

_PLAIN_WORDS = Wording({"the": ""})
# The standard's own names are often not those that people write.
_EVERYDAY_NAMES = {
    "GB": ("United Kingdom", "UK", "U.K.", "Great Britain", "England", "Scotland", "Wales"),
    "US": ("United States", "U.S.", "U.S.A."),
    "AE": ("UAE",),
    "BO": ("Bolivia",),
    "CZ": ("Czech Republic",),
    "IR": ("Iran",),
    "KR": ("South Korea",),
    "MD": ("Moldova",),
    "NL": ("Netherlands", "Holland"),
    "RU": ("Russia",),
    "SY": ("Syria",),
    "TR": ("Turkey",),
    "TW": ("Taiwan",),
    "TZ": ("Tanzania",),
    "VE": ("Venezuela",),
    "VN": ("Vietnam",),
}


def canonical_countries(texts: pa.StringArray) -> pa.StringArray:
    """What is no country stays, in capitals.

    >>> canonical_countries(pa.array(["ng", "NGA", "566", "Nigeria", "eu"])).to_pylist()
    ['NG', 'NG', 'NG', 'NG', 'EU']
    """
    return one_by_one(lambda text: country_code(text) or text.upper())(texts)


@lru_cache(2**12)
def country_code(text: str) -> str | None:
    (code,) = country_codes(pa.array([text]))
    return code


def country_codes(texts: pa.StringArray) -> list[str | None]:
    """None for what is no country."""
    plain = _PLAIN_WORDS.of(texts).to_pylist()
    return [_codes().get(words.zfill(3) if words.isdigit() else words) for words in plain]


@lru_cache(2**9)
def spellings_of(code: str) -> tuple[str, ...]:
    """Its codes and its names."""
    if code not in iso3166.countries_by_alpha2:
        return (code,)
    country = iso3166.countries_by_alpha2[code]
    return code, country.alpha3, country.numeric, country.name, *_EVERYDAY_NAMES.get(code, ())


@cache
def _codes() -> dict[str, str]:
    pairs = [(spelling, code) for code in iso3166.countries_by_alpha2 for spelling in spellings_of(code)]
    spellings, codes = zip(*pairs, strict=True)
    return dict(zip(_PLAIN_WORDS.of(pa.array(spellings)).to_pylist(), codes, strict=True))
