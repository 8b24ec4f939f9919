"""An online shop goes live with the settings that `init` wrote."""

import tomllib

import pandas as pd

from streamcs.simulated_shop import shop_days
from tests.harness.deployment import Site
from tests.samples import records_of


def test_every_spelling_shares_a_history_a_list_and_a_search(either_driver, tmp_path):
    past = pd.concat(shop_days(6, 200, seed=1), ignore_index=True)
    past.to_csv(tmp_path / "past.csv", index=False)
    with Site(tmp_path, prefix="first") as site:
        site.run("init", tmp_path / "past.csv", "--force")
        settings = tomllib.loads((site.folder / "streamcs.toml").read_text())
    shop = either_driver(
        **{name: settings[name] for name in settings.keys() - {"version", "brokers", "prefix"}}
    ).start()
    (shop.site.folder / "rules.toml").write_text(
        '[[rule]]\nname = "listed"\nwhen = "email in @bad"\naction = "review"\n'
        '[[rule]]\nname = "drop"\nwhen = "shipping_address@distinct_card_7d > 1.5"\naction = "review"\n'
    )
    shop.run("lists", "add", "bad", "Bad.Guy@gmail.com")
    shop.run("rules", "publish", "rules.toml")
    assert (
        "Value 2: this can never match email"
        in shop.run("lists", "add", "bad", "a@b.cd", "7", status=2).stderr
    )
    shop.gateway.until(lambda: shop.metric("rules_version") >= 2, "the rules")

    orders = (
        past[:4]
        .drop(columns="is_fraud")
        .assign(
            time=pd.Timestamp.now("UTC"),
            amount=5,
            email=["a@shop.example", "b@shop.example", "c@shop.example", "badguy+1@googlemail.com"],
            shipping_address=["9 Drop Street Apt 1", "Flat 1, 9 DROP ST", "9 drop st. #1", "9 Drop St Apt 2"],
        )
    )
    replies = [shop.pay(order) for order in records_of(orders)]
    assert [reply.get("rule") for reply in replies] == [None, None, "drop", "listed"]
    assert not any("warnings" in reply for reply in replies)

    console = shop.console()
    client = console.client("analyst")

    def found():
        return client.post("/search", data={"text": "unit 1 9 drop street"}, follow_redirects=True).text

    shop.gateway.until(lambda: all(id in found() for id in orders.id[:3]), "the address's payments")
    assert orders.id[3] not in found()
    page = client.get(console.path_of(orders.id[2])).text
    assert orders.id[0] in page and "drop st" not in page.lower()
