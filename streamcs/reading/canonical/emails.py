"""Email addresses: the mailbox that each reaches, and its domain."""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.canonical.editing import Characters, before, blank_where, changed_where

DOMAIN = r"(?:[\pL\pN_-]+\.)+\pL[\pL\pN-]+"
LIKE_AN_EMAIL = rf"^[^\s@*]+@{DOMAIN}$"

_OTHER_NAMES_OF_DOMAINS = {
    "googlemail.com": "gmail.com",
    "me.com": "icloud.com",
    "mac.com": "icloud.com",
    "protonmail.com": "proton.me",
    "protonmail.ch": "proton.me",
    "pm.me": "proton.me",
    "ya.ru": "yandex.ru",
    "yandex.com": "yandex.ru",
}
_OTHER_NAMES = pa.array(_OTHER_NAMES_OF_DOMAINS)
_USUAL_NAMES = pa.array(_OTHER_NAMES_OF_DOMAINS.values())
# What counts in a mailbox's name, at the providers that ignore some characters.
_CHARACTERS_THAT_COUNT = {
    "gmail.com": Characters(".", is_inverted=True),
    "proton.me": Characters("._-", is_inverted=True),
}
_NOBODYS_MAILBOXES = pa.array(
    ["", "none", "no", "na", "n/a", "null", "unknown", "guest", "anonymous", "test", "dummy"]
    + [f"no{gap}{word}" for gap in ("", "-", "_", ".") for word in ("email", "mail", "reply")]
)


def canonical_emails(texts: pa.StringArray) -> pa.StringArray:
    """In lower case, with no tag, and with no dots where the provider ignores them. A placeholder is blank.

    >>> canonical_emails(pa.array(["A.nn+x@GoogleMail.com", "A.nn@shop.example", "none@none"])).to_pylist()
    ['ann@gmail.com', 'a.nn@shop.example', '']
    """
    texts = pc.utf8_lower(texts)
    return changed_where(pc.match_substring(texts, "@"), texts, _canonical)


def domains_of(texts: pa.StringArray) -> pa.StringArray:
    """As they were written, but in lower case. It is blank where there is no @."""
    with_an_at = pc.binary_join_element_wise("", texts, "@")
    domains = pc.list_element(pc.split_pattern(with_an_at, "@", max_splits=1, reverse=True), 1)
    return blank_where(pc.invert(pc.match_substring(texts, "@")), pc.utf8_lower(domains))


@lru_cache(2**12)
def is_throwaway(domain: str) -> bool:
    """Whether it, or a domain above it, gives out mailboxes for a single use."""
    from disposable_email_domains import blocklist

    labels = domain.split(".")
    return any(".".join(labels[first:]) in blocklist for first in range(len(labels) - 1))


def _canonical(emails: pa.StringArray) -> pa.StringArray:
    halves = pc.split_pattern(emails, "@", max_splits=1, reverse=True)
    mailboxes = pc.list_element(halves, 0)
    domains = pc.list_element(halves, 1)
    domains = pc.coalesce(_USUAL_NAMES.take(pc.index_in(domains, _OTHER_NAMES)), domains)
    has_tag = pc.greater(pc.find_substring(mailboxes, "+"), 0)
    mailboxes = changed_where(has_tag, mailboxes, lambda tagged: before("+", tagged))
    for domain, characters in _CHARACTERS_THAT_COUNT.items():
        mailboxes = changed_where(pc.equal(domains, domain), mailboxes, characters.kept_in)
    mailboxes = pc.utf8_trim_whitespace(mailboxes)
    is_nobodys = pc.or_(pc.is_in(mailboxes, _NOBODYS_MAILBOXES), pc.invert(pc.match_substring(domains, ".")))
    return blank_where(is_nobodys, pc.binary_join_element_wise(mailboxes, domains, "@"))
