"""Recognises text that may say who a payer is, so that it is neither stored nor shown unasked.

It errs towards hiding. Whoever wants a field's words names it in `pass_through`.
"""

import re
from functools import lru_cache

_STREETS = (
    "street|st|road|rd|avenue|ave|av|lane|ln|drive|dr|way|place|court|ct|close|square|terrace|boulevard|blvd"
    "|apt|flat|suite|unit|box|rue|calle|avenida|via|rua|ul|ulica"
)
_STREET_ENDINGS = (
    "straße|strasse|str|weg|platz|gasse|allee|straat|laan|gatan|vägen|gade|gata|gate|veien|vei|vej|katu"
)
_PERSONAL_VALUE = re.compile(
    "|".join(
        [
            r"[^\s@]@[^\s@]+\.\w",  # an email address
            r"(?<!\w)(?<!\d\.)\d(?:[\s()./-]{0,3}\d){6,}(?!\w\w|\.\d)",  # a phone or account number
            r"\b\d{1,3}(?:\.\d{1,3}){3}\b|(?:[0-9a-f]{0,4}:){3,}[0-9a-f]{1,4}",  # an IP address
            r"\b[a-z]{2}\d\d(?: ?[a-z0-9]{4}){3}",  # an IBAN
            rf"^(?=.*\d).*(?:\b(?:{_STREETS})|{_STREET_ENDINGS})\b",  # a street address
            r"^\d+[a-z]?,? +[^\W\d]+,? +[^\W\d]",  # or a house number before some words
            r"^(?:\S+\s+){6}\S",  # free text
        ]
    ),
    re.IGNORECASE | re.DOTALL,
)
_DECIMAL = re.compile(r"-?\d+\.\d+")
_PERSONAL_FIELD = re.compile(
    r"phone|mobile|address|street|post(?:al)?code|zip|birth|holder|name\d?$|line\d$"
    r"|(?:bill|ship)(?:ing|ping)?(?:addr\d?|to)$|^(?:tel|dob|ssn)$"
    r"|^(?:first|last|customer|user|buyer|payer|payee|recipient|sender|contact)$"
    r"|(?:note|comment|message|memo|remark|instruction)s?$"
)
# A field about something else, or one that only says something coarse of a personal one.
_IMPERSONAL_FIELD = re.compile(
    r"(?:merchant|shop|store|product|item|plan|brand|bank|issuer|device|browser|os|category|country|city)name$"
    r"|(?:country|city|state|region|type|check|match|status|result|verified|domain|provider|carrier)$"
)


def is_personal_field(plain_name: str) -> bool:
    """Whether a field's name says that its values are personal. Give it as `schema.plain` does.

    >>> [is_personal_field(name) for name in ("billingname", "merchantname", "addresscountry", "note")]
    [True, False, False, True]
    """
    return bool(_PERSONAL_FIELD.search(plain_name)) and not _IMPERSONAL_FIELD.search(plain_name)


@lru_cache(2**14)
def is_personal_value(text: str) -> bool:
    """
    >>> [is_personal_value(text) for text in ("a@shop.example", "+47 22 12 34 56", "12 High St", "10.1.2.3")]
    [True, True, True, True]
    >>> [is_personal_value(text) for text in ("gmail.com", "424242", "Windows 10", "M0001234", "chrome 63.0")]
    [False, False, False, False, False]
    """
    return bool(_PERSONAL_VALUE.search(text)) and not _DECIMAL.fullmatch(text)
