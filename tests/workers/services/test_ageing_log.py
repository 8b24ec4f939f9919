from types import SimpleNamespace

import numpy as np
import pytest

from streamcs.errors import FormatError
from streamcs.features.featuriser import layout_of
from streamcs.features.signature import signatures
from streamcs.labelling.cases import Stage
from streamcs.labelling.entity_evidence import EntityFacts
from streamcs_workers.kafka.records import Records
from streamcs_workers.services.labeller.ageing_log import AgeingLog
from tests.streamcs.labelling.test_labeller import SCHEMA, decided
from tests.workers.cases.test_archive import Topic

FEATURES = SimpleNamespace(schema=SCHEMA, fingerprint=layout_of(SCHEMA).fingerprint, find=lambda _: None)
WAITS = {Stage.PRESUMED_LEGITIMATE: 5, Stage.MATURED: 20}


class Log(dict):
    """Batches by their offsets, with gaps for commit markers. It notes which are read again."""

    def __init__(self):
        self.reader = self
        self.read_again = set()

    def read(self, partition, start, end):
        offsets = [offset for offset in self if start <= offset < end][:3]
        self.read_again.update(offsets)
        if offsets:
            yield Records.of([("", partition, offset, 0, None, None) for offset in offsets])

    def unpack(self, record):
        return SimpleNamespace(decisions=self[record.offset])


class LosingTopic(Topic):
    is_lost = False

    def get(self, blob):
        if self.is_lost:
            raise FormatError("it is missing")
        return self[blob]


@pytest.mark.parametrize(("seed", "kept_from", "is_lost"), [(0, 0, False), (1, 30, False), (2, 0, True)])
def test_each_decision_falls_due_once_and_in_time_through_snapshots_and_restarts(seed, kept_from, is_lost):
    random = np.random.default_rng(seed)
    log = Log()
    topic = LosingTopic()
    topic.is_lost = is_lost
    snapshot = {}
    snapshot_at = 0
    reached = dict.fromkeys(WAITS, 0)
    given = {stage: [] for stage in WAITS}

    def keep(ageing, offsets):
        for offset in offsets:
            if offset >= kept_from:
                ageing.add(log[offset], np.full(len(log[offset]), offset))

    def restarted():
        ageing = AgeingLog(0, log, topic, FEATURES)
        ageing.load(snapshot)
        keep(ageing, [offset for offset in log if offset >= snapshot_at])
        ageing.recent_from = max(kept_from, snapshot_at)
        return ageing

    ageing = restarted()
    for now in range(100):
        ids = np.arange(3, dtype=np.uint64) + np.uint64(3 * now + 1)
        log[2 * now] = decided(ids, random.random(3) * 900, random.random(3) < 0.3, now, now)
        head = 2 * now + 2
        keep(ageing, [2 * now])
        for stage, wait in WAITS.items():
            for _ in range(3):
                due, reached[stage] = ageing.due(stage, reached[stage], head, now - wait)
                if due:
                    facts = EntityFacts.about(due, SCHEMA)
                    given[stage] += zip(facts.id_hash.tolist(), facts.signature.tolist(), strict=True)
            assert len(given[stage]) == 3 * max(0, now - wait + 1)
        if now >= kept_from // 2 and random.random() < 0.2:
            for blob in ageing.store(reached[Stage.MATURED], head):
                del topic[blob]
            snapshot = ageing.arrays()
            snapshot_at = head
        if random.random() < 0.1:
            ageing = restarted()

    ids = np.concatenate([batch.id_hash for batch in log.values()]).tolist()
    signed = np.concatenate([signatures(batch, SCHEMA) for batch in log.values()]).tolist()
    for facts in given.values():
        assert facts == list(zip(ids, signed, strict=True))[: len(facts)]
    assert 0 < len(topic) < 12
    assert is_lost or log.read_again == set(range(0, kept_from, 2))
