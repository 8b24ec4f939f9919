from pathlib import Path
from types import SimpleNamespace

import msgspec

from streamcs.records.incidents import Incident
from streamcs.schema import Schema
from streamcs.scoring.bulletin import Bulletin
from streamcs.settings import Settings
from streamcs.watching.watcher import Watcher
from streamcs.watching.wording import condition_of
from streamcs_workers.messages.findings import unpack_findings
from streamcs_workers.messages.stored_batches import DECISIONS
from streamcs_workers.services.loop.checkpoints import SNAPSHOT
from streamcs_workers.services.watcher.partition import WatcherCheckpoint
from tests import online_orders

SETTINGS = Settings(**online_orders.SETTINGS)
SCHEMA = Schema.of(SETTINGS)


def read(name):
    return (Path(__file__).parent / "0.4" / name).read_bytes()


def test_a_watcher_and_a_scorer_carry_on_with_the_same_incident():
    _, logged = DECISIONS.unpack(read("watched.batch"), SCHEMA)
    assert logged.incident.any() and logged.lift.any() and not logged.side_values.null_count
    unwatched = logged.having(
        probability=logged.ensemble_probability, lift=0 * logged.lift, incident=0 * logged.incident
    )
    incident = msgspec.json.decode(read("incident.json"), type=Incident)
    assert condition_of(incident.segment).startswith("issuer == 777")
    watcher = Watcher(SCHEMA, SETTINGS)
    watcher.load(SNAPSHOT.unpack(read("watcher.snapshot"))[1])
    assert watcher.incidents() == [incident]
    for again in (
        Bulletin([incident]).applied_to(unwatched, SCHEMA),
        watcher.watch(unwatched, lambda row: {}),
    ):
        assert again.incident.tolist() == logged.incident.tolist()
        assert again.probability.round(1).tolist() == logged.probability.round(1).tolist()


def test_findings_and_a_watchers_checkpoint_open():
    findings, expected = unpack_findings(read("findings"), SimpleNamespace(schema=SCHEMA, find=None))
    assert findings.labels.id_hash.tolist() == findings.frauds.id_hash.tolist() and expected is None
    checkpoint = msgspec.json.decode(read("watcher-checkpoint.json"), type=WatcherCheckpoint)
    assert (checkpoint.rows_done, checkpoint.findings_offset) == (2, 3)
