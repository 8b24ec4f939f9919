"""Under traffic, a field, a derived one and an entity are added, and one is dropped. Then it is undone."""

import json

import numpy as np
import pytest

from streamcs.simulator import COLUMNS
from streamcs_workers.messages.stored_batches import DECISIONS
from tests.faults import audit
from tests.faults.traffic import Traffic

BEFORE = COLUMNS | {"numbers": (), "entity": ("card",), "ignore": ("card", "merchant")}
CHANGE = ("--numbers", "distance_km", "--entity", "card", "--entity", "merchant", "--ignore", "channel")
CHANGE += ("--derived", "per_km=amount / distance_km", "--numbers", "per_km")


def inputs_of(site):
    *_, member = site.store.members(site.manifests()[-1]).values()
    return {member.header.inputs[at].feature for at in member.input[member.input >= 0]}


def test_the_workers_restart_one_at_a_time_and_scoring_never_stops(deploy):
    site = deploy(
        **BEFORE,
        chunk_size=2500,
        maturity="2s",
        base_rate=0.2,
        cost=30,
        snapshot_interval="5s",
        cases_in_memory=1000,
    )
    workers = [site.start(role) for role in ("scorer", "labeller", "trainer", "scorer")]
    (traffic := Traffic(site, seed=2, has_rules=False)).send(5000)
    traffic.start()
    workers[2].until(
        lambda: any(one.chunks for one in site.manifests()) and "channel" in inputs_of(site), "a member"
    )
    old = site.manifests()[-1]

    def restart(order, *flags):
        for at in order:
            workers[at].stop()
            assert "ERROR" not in workers[at].log
            workers[at] = site.start(workers[at].role, *flags).ready()

    def scoring_with(version):
        for scorer in workers[::3]:
            scorer.reaches(1, "ensemble_info", version=version)
            scorer.reaches_at_least(scorer.metric("transactions_total") + 1, "transactions_total")
            assert (
                scorer.metric("members_refused_total") == scorer.metric("cold_start_transactions_total") == 0
            )

    restart([0, 2, 1, 3], *CHANGE)
    traffic.send(3000)
    workers[2].until(
        lambda: {"distance_km", "per_km", "merchant@fraud_rate_30d"} <= inputs_of(site), "the new inputs"
    )
    new = site.manifests()[-1]
    assert "channel" not in inputs_of(site) and new.fingerprint != old.fingerprint
    site.run("models", "pin", old.version)
    scoring_with(old.version)
    site.run("models", "pin", new.version)
    scoring_with(new.version)
    assert "loads, and fits" in site.run("doctor").stdout

    restart([1, 3, 0, 2])
    scoring_with(new.version)
    traffic.send(3000)
    workers[2].until(lambda: "channel" in inputs_of(site), "the old input to be back")
    traffic.stop()
    labeller = workers[1].reaches(len(traffic.records), "ledger_transactions", kind="transactions")
    labeller.reaches(len(traffic.labels), "labels")

    frauds = {one["id"]: one["amount"] for one in traffic.records if one["id"] in traffic.frauds}
    assert not any(audit.lost_and_doubled(site, [one["id"] for one in traffic.records]).values())
    assert audit.ledger_benefit([labeller]) == pytest.approx(
        audit.independent_benefit(site, frauds), abs=0.005
    )
    assert len(site.messages(site.topics.dead_letters)) == len(traffic.poison)
    workers[2].until(lambda: audit.chunk_faults(site) == (0, len(traffic.records)), "every chunk")
    assert np.diff(np.sort(site.decisions().scored_at)).max() < 10e6

    stored = (DECISIONS.format.unpack(record.value) for record in site.read(site.topics.decisions))
    id = next(
        arrays["id"][0]
        for stamp, arrays in stored
        if stamp.ensemble == old.version and stamp.fingerprint == new.fingerprint
    )
    explained = json.loads(site.run("explain", id, "--json").stdout)
    assert {"distance_km", "per_km"} <= explained["features"].keys()
    assert np.mean([*explained["members"].values()]) == pytest.approx(explained["probability"])

    for flags, variables, cause in (
        (("--entity", "merchant"), {}, "first entity"),
        ((), {"STREAMCS_HASH_KEY": "k"}, "hash_key"),
    ):
        assert (
            f"another {cause}"
            in site.run("labeller", "--metrics-port", 0, *flags, status=1, **variables).stderr
        )
