"""`replay` puts a card where the deployment has it, and loses no label."""

import pandas as pd

from streamcs.simulator import COLUMNS, simulate


def test_with_a_rekeyer_each_card_goes_where_the_rekeyer_sends_it(deploy):
    site = deploy(partitions=3, source_topic="source-of-replay", **COLUMNS)
    payments = simulate(days=2, per_day=30)
    payments.to_csv(site.folder / "payments.csv", index=False)
    site.run("replay", "payments.csv", "--rate", "0")
    site.send(
        site.topics.source, [{"id": "live", "time": 1, "card": card} for card in payments.card.unique()]
    )
    rekeyer = site.start("rekeyer").ready()
    total = len(payments) + payments.card.nunique()
    rekeyer.until(lambda: len(site.read(site.topics.transactions)) == total, "the copies")
    records = site.read(site.topics.transactions)
    cards = [message["card"] for message in site.messages(site.topics.transactions)]
    homes = {(card, record.partition, record.key) for card, record in zip(cards, records, strict=True)}
    assert len(homes) == payments.card.nunique()


def test_chargebacks_for_seeded_payments_are_sent(deploy):
    site = deploy(**COLUMNS, chunk_size=500, label_delay="1d")
    payments = simulate(days=8, per_day=200)
    payments[:1400].to_csv(site.folder / "past.csv", index=False)
    payments[1400:].drop(columns="is_fraud").to_csv(site.folder / "recent.csv", index=False)
    ids = [*payments.id[1000:1010], payments.id[1405]]
    pd.DataFrame({"id": ids, "is_fraud": 1}).to_csv(site.folder / "chargebacks.csv", index=False)
    site.run("seed", "past.csv")
    assert "no transaction has" not in site.run("replay", "recent.csv", "--labels", "chargebacks.csv").stderr
    assert sorted(label["id"] for label in site.messages(site.topics.labels)) == ids
