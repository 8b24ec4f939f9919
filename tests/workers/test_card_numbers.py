"""Valid card numbers go through every command and worker with no setting for them, and do not come out."""

import pandas as pd
import pytest

from streamcs.simulator import simulate
from tests.harness.deployment import TOKEN, Deployment
from tests.samples import records_of, traces_of, with_card_numbers

PAYMENTS = with_card_numbers(simulate(days=16, per_day=150, seed=2))
PAST, TODAY, LIVE = PAYMENTS[:1800], PAYMENTS[1800:2000], PAYMENTS[2000:]
STOLEN = TODAY.card.iloc[0]
RULES = '[[rule]]\nname = "stolen"\nwhen = "card in @stolen"\naction = "alert"'
BY_HAND = """
id = "id"
label = "is_fraud"
entity = ["card", "merchant"]
numbers = ["distance_km"]
categories = ["card", "merchant", "category", "channel"]
pass_through = ["card"]
"""


@pytest.mark.kafka
@pytest.mark.parametrize("settings", ["by init", "by hand"])
def test_only_the_records_that_are_kept_as_they_came_hold_one(settings, brokers, tmp_path, few_trees):
    with Deployment(brokers, tmp_path, partitions=0, hash_key=None) as site:
        inputs = tmp_path / "inputs"
        inputs.mkdir()
        for name, rows in (("past", PAST), ("today", TODAY), ("live", LIVE)):
            rows.to_csv(inputs / f"{name}.csv", index=False)
        (inputs / "stolen.txt").write_text(STOLEN)
        (site.folder / "rules.toml").write_text(RULES)
        (site.folder / "streamcs.toml").unlink()
        given = site.values | {
            "scores_topic": f"{site.settings.prefix}.scores",
            "chunk_size": 500,
            "cost": 20,
        }
        variables = {f"STREAMCS_{key.upper()}": str(value) for key, value in given.items() if value}
        variables |= {"XDG_CONFIG_HOME": str(tmp_path / "config"), "STREAMCS_LABEL_DELAY": "1d"}
        printed = []

        def run(line, status=0):
            done = site.run(*line.replace("IN/", f"{inputs}/").split(), status=status, **variables)
            printed.append(done.stdout + done.stderr)
            return printed[-1]

        if settings == "by init":
            run("init IN/past.csv")
        else:
            (site.folder / "streamcs.toml").write_text(BY_HAND)
        ruled = "--rules rules.toml --list stolen=IN/stolen.txt"
        run(f"backtest IN/past.csv {ruled} --state state --decisions past.csv --report report.html --json")
        assert "card ***" in run("score IN/today.csv --state state --decisions today.csv")
        run(f"explain {TODAY.id.iloc[0]} --state state --json")
        run(f"explain {PAST.id.iloc[-1]} IN/past.csv --json")
        run("topics create")
        run(f"lists add stolen {STOLEN}")
        run("rules publish rules.toml")
        run("seed IN/past.csv")

        live = {"STREAMCS_GATEWAY_TOKEN": TOKEN, "STREAMCS_MATURITY": "2s", "STREAMCS_DEADLINE": "30s"}
        workers = site.start("run", **variables, **live).ready()
        site.send(site.topics.lists, [{"list": "stolen", "add": LIVE.card.iloc[1]}])
        site.send(site.topics.transactions, [{"id": "no amount", "time": 1, "card": STOLEN}], "card")
        run("replay IN/live.csv --rate 0")
        workers.reaches(len(LIVE), "ledger_transactions", kind="transactions").reaches(
            1, "dead_letters_total"
        )
        payment = records_of(LIVE[:1])[0] | {"id": "asked", "card": STOLEN}
        status, answer = workers.post("/v1/transactions", payment)
        assert (status, answer["rule"]) == (200, "stolen")
        alerts = {alert["id"]: alert for alert in site.messages(site.topics.alerts)}
        assert alerts["asked"]["fields"]["card"] == f"***{STOLEN[-4:]}"
        assert "yes" in run(f"lists show {STOLEN}")
        for line in ("explain asked --json", "dead-letters list", "rules history", "rules try rules.toml"):
            run(line)
        run("models export models")
        printed += [str(answer), workers.exposition()]
        workers.stop()

        assert not traces_of(PAYMENTS.card, "".join(printed).encode())
        for path in site.folder.rglob("*"):
            assert not (path.is_file() and traces_of(PAYMENTS.card, path.read_bytes())), path.name
        topics = [name for name in site.cluster.admin.list_topics() if name.startswith(site.settings.prefix)]
        leaking = {
            topic
            for topic in topics
            if traces_of(
                PAYMENTS.card, b"".join((one.key or b"") + (one.value or b"") for one in site.read(topic))
            )
        }
        # A dead letter has its record too, in base64.
        assert len(topics) > 12 and leaking == {site.topics.transactions, site.topics.lists}
        assert pd.read_csv(site.folder / "today.csv", dtype=str).id.tolist() == TODAY.id.tolist()
