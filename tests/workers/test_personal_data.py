"""With default settings, nothing that is stored holds a payer's email, phone, address or card number."""

import re

import pandas as pd
import pyarrow as pa
import pytest

from streamcs.intake.masks import Masks
from streamcs.settings import Settings
from streamcs.simulator import simulate
from tests.harness.console import LocalConsole, RunningConsole
from tests.harness.deployment import TOKEN, Deployment
from tests.samples import records_of, traces_of, with_check_digit

PAYERS = 40
CARDS = [with_check_digit(f"492181{payer * 7_654_321 % 10**9:09}") for payer in range(PAYERS)]
# Under names that give nothing away, as well as under the usual ones.
PERSONAL = {
    "email": [f"payer{payer}@mail.example" for payer in range(PAYERS)],
    "login": [f"other{payer}@mail.example" for payer in range(PAYERS)],
    "phone": [f"+44 7700 9001{payer:02}" for payer in range(PAYERS)],
    "reach": [f"(202) 555-01{payer:02}" for payer in range(PAYERS)],
    "shipping_address": [f"Rosenhof {payer + 100}, Lindau" for payer in range(PAYERS)],
    "to": [f"{payer + 100} Mulberry Road" for payer in range(PAYERS)],
    "gift": [f"paid by {card}" for card in CARDS],
    "note": [f"card {' '.join(re.findall('....', card))}!" for card in CARDS],
}


def payments():
    rows = simulate(days=12, per_day=150, seed=2)
    payer = pd.factorize(rows.card)[0] % PAYERS
    rows = rows.assign(
        **{name: pd.Series(values).take(payer).to_numpy() for name, values in PERSONAL.items()}
    )
    return rows.assign(is_fraud=rows.is_fraud | (payer < 4))


def leaks(content):
    texts = [text for values in PERSONAL.values() for text in values if text.encode() in content]
    return texts + traces_of(CARDS, content)


@pytest.mark.kafka
def test_only_the_verbatim_topics_hold_any(brokers, tmp_path, few_trees):
    rows = payments()
    for name, some in (("past", rows[:1400]), ("today", rows[1400:1600]), ("live", rows[1600:])):
        some.to_csv(tmp_path / f"{name}.csv", index=False)
    features = {"label": "is_fraud", "entity": ["card"], "categories": ["channel", *PERSONAL]}
    with Deployment(brokers, tmp_path, partitions=1, cost=5, hash_key=None, **features) as site:
        site.run("backtest", tmp_path / "past.csv", "--state", "state", "--config", "/dev/null", "--cost", 5)
        assert (
            "Raised by"
            in site.run("score", tmp_path / "today.csv", "--state", "state", "--config", "/dev/null").stdout
        )
        with LocalConsole(site.folder / "state") as console:
            assert console.catch_up().progress().payments == 1600
        for path in site.folder.glob("state*"):
            assert not leaks(path.read_bytes()), path.name

        site.run("seed", tmp_path / "past.csv")
        live = {
            "STREAMCS_GATEWAY_TOKEN": TOKEN,
            "STREAMCS_DEADLINE": "30s",
            "STREAMCS_SNAPSHOT_INTERVAL": "1s",
        }
        workers = site.start("run", **live).ready()
        site.run("replay", tmp_path / "live.csv", "--rate", 0)
        for record in records_of(rows[rows.is_fraud == 1][:5].assign(id=lambda some: "asked " + some.id)):
            assert workers.post("/v1/transactions", record)[0] == 200
        site.enter_context(RunningConsole(site.folder, site.schema)).start().has_indexed(len(rows[1600:]) + 5)
        workers.stop()

        reasons = {
            reason["field"] for alert in site.messages(site.topics.alerts) for reason in alert["reasons"]
        }
        assert reasons & PERSONAL.keys()
        for path in site.folder.rglob("*"):
            assert not (path.is_file() and leaks(path.read_bytes())), path.name
        topics = [name for name in site.cluster.admin.list_topics() if name.startswith(site.settings.prefix)]
        contents = {
            topic: [(one.key or b"") + (one.value or b"") for one in site.read(topic)] for topic in topics
        }
        assert {topic for topic in topics if leaks(b"".join(contents[topic]))} == {site.topics.transactions}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ann@shop.example", "ann@shop.example"),
        ("ref4242424242424242.", "ref***4242."),
        ("use 4242-4242-4242-4242 12/30", "use ***4242 12/30"),
        ("no 7 3782 822463 10005", "no 7 ***0005"),
        ("4242.4242.4242.4242 or 5555555555554444", "***4242 or ***4444"),
        ("order 1234567812345670", "order 1234567812345670"),
    ],
)
def test_a_field_that_passes_through_keeps_all_but_its_card_numbers(text, shown):
    source = pa.StructArray.from_arrays([[text, None]], ["note"])
    assert Masks(Settings(pass_through="note")).column(source, "note").to_pylist()[0] == shown


@pytest.mark.parametrize(
    ("name", "text", "is_hidden"),
    [
        ("ship_to", "Jane Doe", True),
        ("billing_addr", "Jane Doe", True),
        ("full_name_2", "Jane Doe", True),
        ("description", "tel.4155550123", True),
        ("description", "415-555-0123.Thanks", True),
        ("description", "Kirkegade 12", True),
        ("addr1", "315", False),
        ("rate", "0.41555501", False),
    ],
)
def test_personal_text_is_known_by_its_column_or_its_form(name, text, is_hidden):
    source = pa.StructArray.from_arrays([[text]], [name])
    assert Masks().column(source, name).to_pylist() == ["***" if is_hidden else text]
