"""What rules cost the scorer, and how soon they act."""

import random
import time
from collections import defaultdict

import numpy as np

from benchmarks.live import Live, deployed
from benchmarks.measuring import ratio, show, spread
from benchmarks.throughput import MOST_PER_ROUND, ROUNDS, score_backlog
from streamcs.features.featuriser import layout_of
from streamcs_workers.kafka.reader import Reader
from tests.harness.broker import any_broker
from tests.harness.deployment import Deployment

RULES, ENTRIES = 100, 1_000_000
ATTACK = """
[[rule]]
name = "card-testing"
when = "ip@distinct_card_1h > 20 and amount < 5"
action = "alert"

[[rule]]
name = "stolen"
when = "card in @stolen"
action = "alert"
"""


def hundred_rules(dataset, schema, share):
    """Each has three comparisons, the first true of this share. Every tenth looks in the list, and passes."""
    draw, names, numbers = random.Random(0), layout_of(schema).numbers, dataset.run.decisions.numbers[::20]
    varied = [at for at in range(len(names)) if len(np.unique(numbers[:, at])) > 1000]

    def above(share):
        at = draw.choice(varied)
        return f"`{names[at]}` > {np.nanquantile(numbers[:, at], 1 - share):.6g}"

    for number in range(RULES):
        first = above(share) if number % 10 else f"`{schema.entities[0][0]}` in @listed"
        when, action = f"{first} and {above(0.05)} and not {above(0.7)}", "alert" if number % 10 else "pass"
        yield f'[[rule]]\nname = "rule-{number}"\nwhen = "{when}"\naction = "{action}"\n'


def cost_of_rules(dataset):
    with deployed(dataset) as site:
        live, micros, alerts = Live(dataset, site), defaultdict(list), defaultdict(list)
        cards = dataset.frame[site.schema.entities[0][0]].dropna().unique()[::50].tolist()
        entries = [*cards, *(f"other-{n}" for n in range(ENTRIES - len(cards)))]
        (site.folder / "list.txt").write_text("\n".join(map(str, entries)))
        started = time.monotonic()
        site.run("lists", "load", "listed", "list.txt")
        loading, count = time.monotonic() - started, min(live.left // (3 * ROUNDS), MOST_PER_ROUND)
        texts = {"None": ""} | {
            f"{RULES} that {how} hit, and the list": "".join(hundred_rules(dataset, site.schema, share))
            for how, share in (("seldom", 0.001), ("often", 0.02))
        }
        for _ in range(ROUNDS):
            for name, text in texts.items():
                (site.folder / "rules.toml").write_text(text)
                site.run("rules", *(("publish", "rules.toml") if text else ("rollback", 0)))
                took, raised = score_backlog(live, count, ())
                micros[name].append(took)
                alerts[name].append(100 * raised)
    rows = [(name, spread(micros[name]), spread(alerts[name])) for name in texts]
    title = f"{dataset.name}: {ROUNDS} rounds of {count:,} records. The list loaded in {loading:.1f} s"
    show(title, ("Rules", "µs of CPU a record", "Alerts, %"), rows)
    none, seldom, often = micros.values()
    return {"throughput_with_rules": ratio(none, seldom), "busy_rules_vs_none": ratio(none, often)}


def reaction(folder):
    """Two scorers on six partitions meet an attack at 20 cards a second, and then cards are listed."""
    settings = {"entity": ["card", "merchant", "ip"]}
    with any_broker() as brokers, Deployment(brokers, folder, 6, **settings) as site:
        (site.folder / "rules.toml").write_text(ATTACK)
        site.run("lists", "add", "stolen"), site.run("rules", "publish", "rules.toml")
        for scorer in [site.start("scorer"), site.start("scorer")]:
            scorer.until(lambda scorer=scorer: scorer.exposition().count('transactions"} ') == 3, "its share")

        def pay(id, card, ip):
            record = {"id": id, "time": time.time(), "amount": 1, "card": card, "merchant": "busy", "ip": ip}
            site.send(site.topics.transactions, [record], "card")

        for n in range(1, 501):
            pay(f"tested-{n}", f"t{n}", "attacker"), pay(f"honest-{n}", f"h{n}", f"home-{n}")
            time.sleep(0.045)
        time.sleep(2)
        alerted = {alert["id"] for alert in site.messages(site.topics.alerts)}
        missed = [n for n in range(1, 501) if f"tested-{n}" not in alerted]
        print(
            f"Missed {len(missed)} tested cards. Alerted on {len(alerted) + len(missed) - 500} honest ones."
        )
        alerts, waits = Reader(site.cluster, site.topics.alerts), defaultdict(list)
        alerts.follow({0: alerts.ends()[0]})
        for n in range(20):
            if n % 2:
                site.run("lists", "add", "stolen", card := f"s{n}")
            else:
                site.send(site.topics.lists, [{"list": "stolen", "add": (card := f"s{n}")}])
            started, keys = time.monotonic(), []
            while not any(key.startswith(f"{card}/".encode()) for key in keys):
                waited = time.monotonic() - started
                assert waited < 30
                pay(f"{card}/{waited}", card, None)
                keys = [key for fetch in alerts.poll(0.02).values() for key in fetch.records.key.to_pylist()]
            waits["The command's end" if n % 2 else "A message"].append(time.monotonic() - started)
    show(
        "Until a listed card's alert is read", ("From", "Seconds"), [(k, spread(v)) for k, v in waits.items()]
    )
    return {"every_card_alerts_from": max(missed) + 1, "list_seconds": max(map(max, waits.values()))}
