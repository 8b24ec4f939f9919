import json
import time
from datetime import timedelta

import msgspec
import numpy as np
import pytest

from streamcs.columns.container import Format
from streamcs.ensemble.member import Member
from streamcs.features.featuriser import layout_of
from streamcs.schema import Layout
from streamcs.simulator import COLUMNS
from streamcs_workers.kafka.blobs import Blobs
from streamcs_workers.kafka.topic_names import MANIFESTS, MEMBERS
from streamcs_workers.models.catalog import Manifest
from streamcs_workers.models.store import Replaced, Store
from tests.harness.processes import wait_for
from tests.samples import NO_ENTITIES, records_of


def constant(probability, layout):
    return Member.constant(probability, layout)


def manifest_of(site, number, **fields):
    name = site.settings.site
    own = {"site": name, "version": f"{name}-{number}", "fingerprint": layout_of(site.schema).fingerprint}
    return Manifest(**own | {"members": {}, "trained_at": time.time(), "epoch": 10**9} | fields)


def publish(site, number, probability, layout=None, **fields):
    manifest = manifest_of(site, number, **fields)
    return site.store.publish(
        manifest, {manifest.version: constant(probability, layout or layout_of(site.schema))}
    )


def next_alert(site, scorer, version):
    scorer.reaches(1, "ensemble_info", version=version)
    before = scorer.metric("alerts_total")
    site.send(site.topics.transactions, [{"id": time.time_ns(), "time": 1, "amount": 1e5}])
    scorer.reaches(before + 1, "alerts_total")
    alert = site.messages(site.topics.alerts)[-1]
    return alert["ensemble"], pytest.approx(alert["probability"])


def test_a_rollback_reaches_a_running_scorer_and_outlasts_restart_and_compaction(deploy):
    site = deploy(partitions=0)
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    site.cluster.admin.create_topics(
        {site.topics.models: {"num_partitions": 2, "replication_factor": 1, "configs": eager}}
    )
    site.run("topics", "create")
    publish(site, 1, 0.1)
    publish(site, 2, 0.2)
    scorer = site.start("scorer")
    assert next_alert(site, scorer, "local-2") == ("local-2", 0.2)
    site.run("models", "pin")
    site.run("models", "rollback")
    assert next_alert(site, scorer, "local-1") == ("local-1", 0.1)
    scorer.stop()

    def is_compacted():
        publish(site, 3, 0.3)  # a write rolls the segment
        return sum(record.key == b"pin/local" for record in site.read(site.topics.models)) == 1

    wait_for(is_compacted, "compaction")
    scorer = site.start("scorer")
    assert next_alert(site, scorer, "local-1") == ("local-1", 0.1)
    listed = json.loads(site.run("models", "list", "--json").stdout)
    assert [(row["pinned"], row["latest"]) for row in listed] == [
        (True, False),
        (False, False),
        (False, True),
    ]
    assert "local-1" in site.run("models", "show").stdout
    assert "no ensemble before" in site.run("models", "rollback", status=1).stderr
    site.run("models", "resume")
    assert next_alert(site, scorer, "local-3") == ("local-3", 0.3)


def test_corrupt_foreign_and_newer_members_are_refused_and_the_last_good_ensemble_stays(deploy):
    site = deploy()
    good = publish(site, 1, 0.1)
    scorer = site.start("scorer").ready()
    members = Blobs(site.cluster, site.topics.models, MEMBERS)
    packed = site.store.members(good)["local-1"].packed
    newer = Format("member", 2, str).pack("from the future")
    for number, data in enumerate((packed[:-1] + b"\1", newer), 2):
        blobs = {"bad": members.put("member/bad", data)}
        site.store.publish(
            manifest_of(site, number, members=blobs), {"bad": constant(0.9, layout_of(site.schema))}
        )
    publish(site, 4, 0.9, Layout(("amount",), fingerprint="other"))
    Blobs(site.cluster, site.topics.models, MANIFESTS).write({"manifest/local/local-5/x": b"junk"})
    scorer.reaches(4, "members_refused_total")
    assert next_alert(site, scorer, "local-1") == ("local-1", 0.1)
    for cause in ("checksum", "upgrade streamcs", "other features", "not a streamcs manifest"):
        assert cause in scorer.log
    scorer.stop()
    assert next_alert(site, site.start("scorer"), "local-1") == ("local-1", 0.1)


def test_a_replaced_trainers_manifest_is_refused(deploy):
    site = deploy()
    old = site.store.start_epoch("local")
    new = Store(site.cluster).start_epoch("local")
    publish(site, 1, 0.1, epoch=new)
    with pytest.raises(Replaced):
        publish(site, 2, 0.9, epoch=old)
    assert [manifest.version for manifest in site.manifests()] == ["local-1"]


def test_a_blob_larger_than_a_message_comes_back_whole(deploy):
    site = deploy()
    data = np.random.default_rng(0).bytes(3_500_000)
    blobs = Blobs(site.cluster, site.topics.models, MEMBERS)
    assert blobs.get(blobs.put("large", data)) == data


def test_pruning_keeps_what_is_recent_pinned_or_shared(deploy):
    site = deploy()
    first = publish(site, 1, 0.1, trained_at=0)
    published = [first, *(publish(site, number, 0.1, trained_at=number) for number in range(2, 15))]
    site.store.publish(msgspec.structs.replace(first, version="local-15"), site.store.members(first))
    site.store.pin("local", published[1])
    site.store.refresh()
    site.store.prune("local", timedelta(days=1))
    assert [manifest.version for manifest in site.manifests()] == [
        f"local-{number}" for number in (2, *range(6, 16))
    ]
    deleted = {
        record.key.split(b"/")[1]
        for record in site.read(site.topics.models)
        if record.partition == MEMBERS and not record.value
    }
    assert deleted == {b"local-3", b"local-4", b"local-5"}


def test_two_sites_share_members_and_nothing_else(deploy, payments, tmp_path):
    settings = NO_ENTITIES | {"chunk_size": 4000, "ensemble_size": 2, "hash_key": "shared secret"}
    north = deploy(**settings, site="north", trusted_sites=["south"])
    south = deploy(**settings, site="south", models_topic=north.topics.models)
    for site, rows in ((north, payments[::2]), (south, payments[1::2][:4000])):
        site.send(site.topics.labelled, records_of(rows[:8000]))
    trainers = [site.start("trainer") for site in (north, south)]
    for trainer, site, chunks in zip(trainers, (north, south), (2, 1), strict=True):
        trainer.until(
            lambda site=site, chunks=chunks: any(item.chunks == chunks for item in site.manifests()), "chunks"
        ).stop()
    ours = north.manifests()[-1]
    theirs = south.manifests()[-1]
    scorer = north.start("scorer").reaches(1, "ensemble_info", version=f"{ours.version}+{theirs.version}")
    assert scorer.metric("ensemble_members") == 3
    north.send(north.topics.transactions, records_of(payments[-3000:]))
    scorer.reaches_at_least(1, "alerts_total").stop()
    shared = b"".join(record.value or b"" for record in north.read(north.topics.models))
    assert not any(text.encode() in shared for text in (payments.card[0], payments.id[0], "electronics"))

    north.start("scorer", "--site-expiry", "1s").reaches(1, "ensemble_info", version=ours.version)

    # With no shared broker, a file does the same.
    south.run("models", "export", tmp_path / "south.scs")
    island = deploy(**settings, site="island", trusted_sites=["south"])
    island.run("models", "import", tmp_path / "south.scs")
    island.start("scorer").reaches(1, "ensemble_info", version=theirs.version)
    stranger = deploy(**settings | {"hash_key": "another"}, site="stranger")
    refused = stranger.run("models", "import", tmp_path / "south.scs", status=2)
    assert "hash_key" in refused.stderr


def test_an_operator_gets_a_member_now(deploy, payments):
    site = deploy(**COLUMNS, chunk_size=1_000)
    site.start("scorer")
    site.start("labeller")
    trainer = site.start("trainer")
    site.send(site.topics.transactions, records_of(payments[:1_400].drop(columns="is_fraud")), "card")
    frauds = [{"id": id, "is_fraud": True} for id in payments.id[:20]]
    site.send(site.topics.labels, frauds, "id")
    trainer.until(lambda: trainer.metric("chunk_fill_ratio") == 0.4, "the last payment")
    before = site.store.catalog.versions("local") if site.manifests() else {}

    version = site.run("models", "train").stdout.removeprefix("Trained ").strip(".\n")
    assert version not in before and site.manifests()[-1].version == version
    assert not site.store.catalog.requests
