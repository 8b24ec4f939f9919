"""Proof that every check can fail: on workers that are broken, and on a sound run's outputs, damaged."""

from dataclasses import replace

import msgspec
import pytest

from tests.faults import audit, checker, scenario
from tests.faults.callers import Callers
from tests.faults.traffic import Traffic
from tests.harness.deployment import Deployment

BROKEN = {
    "scorer": """
from streamcs_workers.models.follower import ModelFollower
ModelFollower._usable = lambda self, site: None
""",
    "labeller": """
from streamcs.labelling import labeller, training_examples
examples, evidence = training_examples.labelled_examples, labeller.evidence_of
training_examples.labelled_examples = lambda *given: (it := examples(*given)).having(numbers=it.numbers * 0)
labeller.evidence_of = lambda *given: evidence(*given)[:0]
""",
}


def run(site, patches):
    """Its callers ask before there is a scorer, and half of them again when there is one."""
    traffic = Traffic(site, seed=3, has_surges=True)
    gateway = site.start("gateway", "--fallback", "alert").started()
    traffic.callers = Callers(site, traffic, [gateway], seed=3)
    asked = [traffic.for_a_caller() for _ in range(8)]
    for record in asked:
        traffic.callers.ask(record)
    workers = {
        role: site.start(role, patch=patches.get(role, ""))
        for role in ("scorer", "labeller", "trainer", "watcher")
    }
    workers["scorer"].reaches(len(asked), "transactions_total")
    for record in asked[::2]:
        traffic.callers.ask(record)
    gateway.stop()
    traffic.send(4000)
    return checker.conclude(site, traffic, [workers["labeller"]]), traffic


@pytest.fixture(scope="module")
def sound(brokers, tmp_path_factory):
    settings = scenario.SETTINGS | {"chunk_size": 2000, "maturity": "1s"}
    with Deployment(brokers, tmp_path_factory.mktemp("sound"), **settings) as site:
        yield (*run(site, {}), site)


def found(outputs, traffic, site):
    return {name for name, count in checker.faults_in(outputs, traffic, site).items() if count}


def test_a_scorer_stuck_on_the_base_rate_zeroed_examples_and_no_evidence_are_each_found(deploy):
    site = deploy(**scenario.SETTINGS | {"chunk_size": 2000, "maturity": "1s"})
    expected = {"decisions by a stale ensemble", "examples with wrong features", "evidence wrong"}
    assert found(*run(site, BROKEN), site) == expected


def test_each_check_finds_its_own_damage_and_nothing_in_a_sound_run(sound, monkeypatch):
    outputs, traffic, site = sound
    logged = outputs.logged
    alerts = outputs.alerts
    examples = outputs.examples
    ledger = outputs.ledger

    def restamped(**stamp):
        return [(at, msgspec.structs.replace(old, **stamp), some) for at, old, some in logged]

    def reopened(**changes):
        return [msgspec.structs.replace(incident, **changes) for incident in outputs.incidents]

    def retold(change):
        return [(offset, change(batch)) for offset, batch in examples]

    cheap = min(traffic.records, key=lambda record: record["amount"])
    by_model = next(alert for alert in alerts if "rule" not in alert and alert["id"] not in traffic.replies)
    assert {alert["action"] for alert in alerts} == {"review", "step_up", "decline"}
    damage = {
        "records changed on their way": {"inputs": outputs.inputs + outputs.inputs[-5:]},
        "logs or examples unlike what was told": {"logged": audit.without_corrections(logged)},
        "transactions lost": {"logged": logged[:-1]},
        "decisions doubled": {"logged": logged + logged[-1:]},
        "decisions unlike an undisturbed run's": {
            "logged": [(*one[:2], one[2].having(numbers=one[2].numbers + 1)) for one in logged]
        },
        "decisions by a stale ensemble": {"logged": restamped(ensemble="local-1")},
        "decisions on stale evidence": {"logged": restamped(evidence_offset=0)},
        "alerts lost": {"alerts": [alert for alert in alerts if alert is not by_model]},
        "alerts doubled or undue": {"alerts": alerts + alerts[:1]},
        "alerts that break the cost rule": {"alerts": [*alerts, by_model | {"id": cheap["id"]}]},
        "alerts over the budget": {"alerts": alerts + [by_model | {"action": "review"}] * 60},
        "dead letters wrong": {"dead_letters": outputs.dead_letters[:1] * len(outputs.dead_letters)},
        "evidence wrong": {"evidence": outputs.evidence + outputs.evidence[-1:]},
        "examples lost or doubled": {
            "examples": retold(lambda batch: batch.having(id_hash=batch.id_hash * 0 + batch.id_hash[0]))
        },
        "examples with wrong features": {
            "examples": retold(lambda batch: batch.having(categories=batch.categories[::-1]))
        },
        "examples with the wrong label": {
            "examples": retold(lambda batch: batch.having(fraud=batch.fraud & False))
        },
        "gaps or overlaps in chunks": {"examples": retold(lambda batch: batch[1:])},
        "members short of k": {"manifests": outputs.manifests[:1]},
        "changes to rules or lists lost or doubled": {"changes": outputs.changes + outputs.changes[-1:]},
        "decisions by stale rules": {"logged": restamped(rules=1)},
        "rule hits wrong": {"logged": [(*one[:2], one[2].having(hits=one[2].hits[::-1])) for one in logged]},
        "alerts that name the wrong rule": {"alerts": [alert | {"rule": "large"} for alert in alerts]},
        "cents or counts wrong in the rules' ledger": {
            "rule_ledger": outputs.rule_ledger | {("large", "added"): 0.01}
        },
        "incidents lost": {"incidents": []},
        "incidents opened twice": {"incidents": [*outputs.incidents, *reopened(id=99)]},
        "incidents with a wrong count": {"incidents": reopened(payments=120)},
        "cents or counts wrong in the ledger": {"ledger": ledger | {"missed": ledger["missed"] + 0.01}},
    }
    assert checker.faults_in(*sound) == dict.fromkeys([*damage, "answers unlike the decisions"], 0)
    for name, changed in damage.items():
        assert name in found(replace(outputs, **changed), traffic, site)

    answer = next(replies[-1] for replies in traffic.replies.values() if not replies[-1]["fallback"])
    monkeypatch.setitem(answer, "action", "step_up" if answer["action"] == "decline" else "decline")
    assert {"answers unlike the decisions", "cents or counts wrong in the ledger"} <= found(*sound)
