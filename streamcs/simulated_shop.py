"""A seeded, simulated online shop, whose customers and fraud rings spell themselves in many ways.

Honest customers tag their emails, share a home or an office, send gifts, and order as guests. Some rings
keep one mailbox, and others one delivery address, and respell it with each stolen card. The rest of the
fraud is by strangers who are seen once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

import pandas as pd

from streamcs.columns.units import DAY, HOUR, SECOND
from streamcs.simulator import START

_SYLLABLES = ("al", "ber", "cor", "dan", "el", "fen", "gar", "hol", "is", "jor", "kel", "lin", "mor", "nes")
_DOMAINS = {"gmail.com": 45, "outlook.com": 15, "post.example": 20, "inbox.example": 19, "mailinator.com": 1}
_KINDS_OF_STREET = (("Street", "St"), ("Road", "Rd"), ("Avenue", "Ave"), ("Lane", "Ln"), ("Drive", "Dr"))
_WORDS_FOR_A_FLAT = ("Apt ", "Apt. ", "Apartment ", "Unit ", "#")
_MEDIAN_AMOUNTS = {"books": 25, "clothing": 60, "home": 85, "games": 55, "electronics": 240}
_RINGS_A_DAY = 0.5  # for each 1,000 orders
_STRANGERS_A_DAY = 1.5


class _Mailbox(NamedTuple):
    words: tuple[str, ...]
    domain: str


class _Home(NamedTuple):
    number: int
    street: str
    kind: tuple[str, str]
    flat: int  # or zero
    zip: int

    @property
    def identity(self) -> str:
        return f"{self.zip}-{self.street}-{self.kind[1]}-{self.number}-{self.flat}"


@dataclass(frozen=True)
class _Payer:
    customer: int  # zero for a guest
    card: int
    mailbox: _Mailbox
    phone: int
    ip: int
    billing: _Home
    shipping: _Home


@dataclass(frozen=True)
class _Ring:
    """It keeps some of its leader's details, and takes the rest from each victim."""

    leader: _Payer
    kept: tuple[str, ...]
    last_day: int


def shop_days(days: int, per_day: int, seed: int, *, with_identities: bool = False) -> Iterator[pd.DataFrame]:
    """A DataFrame for each day. `with_identities` adds the truth that the spellings hide."""
    shop = _Shop(per_day, seed)
    rows_before = 0
    for day in range(days):
        frame = pd.DataFrame(shop.orders_of(day)).sort_values("time", kind="stable", ignore_index=True)
        frame["time"] = pd.to_datetime(START + day * DAY + frame["time"], unit="us")
        frame.insert(0, "id", [f"O{rows_before + number:08}" for number in range(1, len(frame) + 1)])
        rows_before += len(frame)
        yield frame if with_identities else frame.drop(columns=frame.filter(like="true_").columns)


class _Shop:
    """All draws come from one generator, so their order must not change."""

    def __init__(self, per_day: int, seed: int) -> None:
        self._random = Random(seed)
        self._per_day = per_day
        self._people = 0
        self._offices = [self._home() for _ in range(max(2, per_day // 50))]
        self._customers: list[_Payer] = []
        for _ in range(12 * per_day):
            self._customers.append(self._new_customer())
        self._rings: list[_Ring] = []

    def orders_of(self, day: int) -> list[dict[str, Any]]:
        random = self._random
        self._rings = [ring for ring in self._rings if ring.last_day >= day]
        self._rings += [self._ring(day) for _ in range(self._how_many(_RINGS_A_DAY))]
        orders = [self._order(self._honest_payer(), carelessness=0.2) for _ in range(self._per_day)]
        for ring in self._rings:
            for _ in range(random.choice((0, 0, 1, 1, 2))):
                kept = {name: getattr(ring.leader, name) for name in ring.kept}
                orders.append(self._order(replace(self._stranger(), **kept), carelessness=0.6, is_fraud=True))
        for _ in range(self._how_many(_STRANGERS_A_DAY)):
            orders.append(self._order(self._stranger(), carelessness=0.2, is_fraud=True))
        return orders

    def _how_many(self, in_a_thousand: float) -> int:
        return int(in_a_thousand * self._per_day / 1000 + self._random.random())

    def _honest_payer(self) -> _Payer:
        random = self._random
        if random.random() < 0.25:
            self._customers.append(self._new_customer())
            payer = self._customers[-1]
        else:
            payer = random.choice(self._customers)
        elsewhere = [payer.shipping, self._home(), random.choice(self._offices)]
        return replace(
            payer,
            customer=payer.customer if random.random() < 0.8 else 0,
            ip=payer.ip if random.random() < 0.6 else self._ip(),
            shipping=random.choices(elsewhere, (85, 11, 4))[0],
        )

    def _new_customer(self) -> _Payer:
        """One in seven lives with an earlier one."""
        payer = self._person()
        if self._customers and self._random.random() < 1 / 7:
            housemate = self._random.choice(self._customers)
            payer = replace(payer, ip=housemate.ip, billing=housemate.billing, shipping=housemate.billing)
        return payer

    def _stranger(self) -> _Payer:
        """Someone with a stolen card, who may have the goods sent to its owner's address or to another."""
        payer = self._person()
        shipping = payer.billing if self._random.random() < 0.5 else self._home()
        return replace(payer, customer=payer.customer * self._random.randrange(2), shipping=shipping)

    def _ring(self, day: int) -> _Ring:
        random = self._random
        leader = self._person()
        leader = replace(leader, mailbox=leader.mailbox._replace(domain="gmail.com"))
        kept = random.choice([("mailbox",), ("shipping",), ("shipping", "phone")])
        return _Ring(leader, kept, last_day=day + random.randrange(15, 45))

    def _person(self) -> _Payer:
        random = self._random
        self._people += 1
        (domain,) = random.choices(list(_DOMAINS), list(_DOMAINS.values()))
        mailbox = _Mailbox((self._word(), self._word(), str(self._people)), domain)
        phone = 2_000_000_000 + random.randrange(7_000_000_000)
        home = self._home()
        return _Payer(self._people, self._people, mailbox, phone, self._ip(), home, home)

    def _home(self) -> _Home:
        random = self._random
        flat = random.randrange(1, 30) if random.random() < 0.3 else 0
        kind = random.choice(_KINDS_OF_STREET)
        return _Home(
            random.randrange(1, 400), self._word().title(), kind, flat, random.randrange(10_000, 99_999)
        )

    def _word(self) -> str:
        return "".join(self._random.choices(_SYLLABLES, k=2))

    def _ip(self) -> int:
        return self._random.randrange(400 * 256)

    def _order(self, payer: _Payer, carelessness: float, *, is_fraud: bool = False) -> dict[str, Any]:
        random = self._random
        (category,) = random.choices(list(_MEDIAN_AMOUNTS), (1, 2, 1, 2, 5) if is_fraud else (4, 6, 4, 3, 2))
        return {
            "time": int(random.gauss(14, 5) % 24 * HOUR) // SECOND * SECOND,
            "amount": round(_MEDIAN_AMOUNTS[category] * random.lognormvariate(0.5 * is_fraud, 0.6), 2),
            "category": category,
            "card": f"C{payer.card:07}",
            "customer_id": payer.customer,
            "email": self._spelled_email(payer.mailbox, carelessness),
            "phone": self._spelled_phone(payer.phone),
            "ip": f"10.{payer.ip >> 16}.{payer.ip >> 8 & 255}.{payer.ip & 255}",
            "billing_address": self._spelled_address(payer.billing, carelessness),
            "shipping_address": self._spelled_address(payer.shipping, carelessness),
            "is_fraud": int(is_fraud),
            "true_customer": payer.customer or None,
            "true_mailbox": "-".join(payer.mailbox.words),
            "true_phone": f"P{payer.phone}",
            "true_billing": payer.billing.identity,
            "true_shipping": payer.shipping.identity,
        }

    def _spelled_email(self, mailbox: _Mailbox, carelessness: float) -> str:
        random = self._random
        name = f"{mailbox.words[0]}.{''.join(mailbox.words[1:])}"
        domain = mailbox.domain
        if domain == "gmail.com" and random.random() < carelessness:
            letters = name.replace(".", "")
            name = letters[0] + "".join("." * (random.random() < 0.2) + letter for letter in letters[1:])
            domain = random.choices((domain, "googlemail.com"), (9, 1))[0]
        if random.random() < carelessness / 2:
            name += f"+{self._word()}"
        return f"{name.capitalize() if random.random() < carelessness else name}@{domain}"

    def _spelled_phone(self, phone: int) -> str:
        form = self._random.choice(("+1{}{}{}", "+1 {} {} {}", "({}) {}-{}", "{}-{}-{}"))
        return form.format(str(phone)[:3], str(phone)[3:6], str(phone)[6:])

    def _spelled_address(self, home: _Home, carelessness: float) -> str:
        random = self._random
        is_careless = random.random() < carelessness
        kind = random.choice((*home.kind, f"{home.kind[1]}.")) if is_careless else home.kind[1]
        lines = [f"{home.number} {home.street} {kind}", str(home.zip)]
        if home.flat:
            flat = f"{random.choice(_WORDS_FOR_A_FLAT) if is_careless else 'Apt '}{home.flat}"
            lines.insert(random.randrange(2) if is_careless else 1, flat)
        if not is_careless:
            return ", ".join(lines)
        return random.choice((str.lower, str.upper, str))(random.choice((", ", " ", " , ")).join(lines))
