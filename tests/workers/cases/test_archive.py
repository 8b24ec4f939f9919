import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamcs.columns.units import DAY
from streamcs.labelling.cases import CASE
from streamcs.labelling.labeller import Labeller
from streamcs.policy.prices import Prices
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples
from streamcs.records.labels import Label
from streamcs_workers.cases import sorted_file
from streamcs_workers.cases.archive import Archive
from streamcs_workers.cases.sorted_file import SortedFile, merged, write
from streamcs_workers.errors import Damaged, Failure
from streamcs_workers.kafka.blobs import Blob
from streamcs_workers.services.labeller.ageing_log import AgeingLog
from streamcs_workers.services.labeller.partition import Cursors, LabellerCheckpoint, LabellerPartition
from streamcs_workers.settings import WorkerSettings
from tests.streamcs.labelling.test_labeller import SCHEMA, decided, labels


def filed(path, ids, time=0):
    ids, cases = np.unique(np.array(ids, np.uint64)), np.zeros(len(set(ids)), CASE)
    cases["log_offset"] = ids >> np.uint64(1)
    cases["time"] = time
    list(write(path, ((ids[at : at + 7], cases[at : at + 7]) for at in range(0, len(ids), 7))))
    return SortedFile(path)


def found(file, ids):
    ids = np.array(ids, np.uint64)
    cases = np.zeros(len(ids), CASE)
    is_missing = np.ones(len(ids), bool)
    file.find(ids, cases, is_missing)
    assert (cases["log_offset"] == (ids >> np.uint64(1)) * ~is_missing).all()
    return set(ids[~is_missing].tolist())


IDS = st.lists(st.integers(1, 2**64 - 2) | st.integers(1, 300), max_size=200)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(IDS, IDS, st.sampled_from([2, 1000]))
def test_a_file_finds_exactly_its_ids_and_a_merge_keeps_the_newer(tmp_path, monkeypatch, old, new, fences):
    monkeypatch.setattr(sorted_file, "_MOST_FENCES", fences)
    monkeypatch.setattr(sorted_file, "_BLOCKS_AT_ONCE", 2)
    files = [filed(tmp_path / "new", new, 2), filed(tmp_path / "old", old, 1)]
    assert found(files[0], old + new) == set(new)
    slices = list(merged(files, lambda cases: cases["log_offset"] % 5 == 0))
    pairs = [pair for ids, cases in slices for pair in zip(ids.tolist(), cases["time"].tolist(), strict=True)]
    assert pairs == sorted((id, 1 + (id in new)) for id in {*old, *new} if id // 2 % 5)


def test_any_damage_to_a_file_is_noticed(tmp_path):
    random = np.random.default_rng(0)
    path = tmp_path / "file"
    ids = random.integers(1, 2**64 - 1, 100, np.uint64).tolist()
    sound = filed(path, ids).path.read_bytes()
    block = sorted_file.BLOCK.itemsize
    flipped = [bytearray(sound) for _ in range(200)]
    for data in flipped:
        data[random.integers(len(sound))] ^= 1 << random.integers(8)
    swapped = sound[block : 2 * block] + sound[:block] + sound[2 * block :]
    others = filed(tmp_path / "other", ids).path.read_bytes()
    for data in (*flipped, b"", sound[:-1], sound[:-block], bytes(len(sound)), swapped, others):
        path.write_bytes(data)
        with pytest.raises(Damaged):
            found(SortedFile(path), ids)
        assert not path.exists()


class Topic(dict):
    """Blobs with no broker, for speed. The fault suite has a real one."""

    def put(self, name, data):
        self[blob := Blob(f"{name}/{np.random.default_rng().random()}", 1, 0, 0)] = data
        return blob

    def beat(self):
        pass


def partition_of(options, topic, log, cursors, snapshot=None):
    labeller = Labeller(SCHEMA, options, lambda places: [log[at] for at in places])
    archive = Archive(labeller.cases, topic, options, 0)
    if snapshot:
        labeller.load(snapshot)
        archive.load(snapshot)
    labeller.cases.reached = cursors.reached
    fetched = archive.open()
    checkpoint = LabellerCheckpoint(fingerprint="", replay_from=cursors, cursors=cursors)
    ageing = AgeingLog(0, log=None, blobs=topic, features=None)  # it is given nothing to keep
    return LabellerPartition(checkpoint, labeller, archive, ageing, options), fetched


@pytest.mark.parametrize("seed", range(4))
def test_filing_restarts_and_lost_files_change_nothing_and_the_disk_stays_bounded(tmp_path, seed):
    options = WorkerSettings(maturity="10d", label_window="5d", cases_in_memory=40, state_dir=str(tmp_path))
    random = np.random.default_rng(seed)
    topic = Topic()
    log = []
    cursors = Cursors(0, 0, [])
    ids = random.integers(1, 2**63, 3300, np.uint64)
    plain = Labeller(SCHEMA, options, lambda places: [log[at] for at in places])
    partition, _ = partition_of(options, topic, log, cursors)
    for day in range(100):
        rows = np.append(np.arange(30) + 30 * day, random.integers(30 * day + 30, size=2))  # two repeats
        log.append(decided(ids[rows], random.random(32) * 900, random.random(32) < 0.3, day * DAY, day * DAY))
        about = ids[random.integers(max(0, 30 * day - 600), 30 * day + 200, 12)]  # late ones and early ones
        words = labels(*zip(about, random.choice(list(Label)[1:], 12), strict=True), at=day * DAY)
        said = []
        for labeller in (plain, partition.labeller):
            evidence = [labeller.label(words), labeller.record(log[day], Prices(90 + day // 50), day)]
            for wait in labeller.waits:
                if (due := day - wait.span // DAY) >= 0:
                    evidence.append(labeller.move_on(wait.stage, log[due], due + 1))
                    if labeller is not plain:
                        cursors.reach(wait.stage, due + 1)
                        labeller.cases.reached = cursors.reached
            batches = Evidence.concat(evidence), Examples.concat(labeller.take_examples())
            said.append([column.tolist() for batch in batches for column in batch.arrays().values()])
        assert said[0] == said[1] and plain.ledger.totals == partition.labeller.ledger.totals

        partition.offset = day + 1
        partition.recorded_until = day * DAY
        partition.archive.merge(0)
        if random.random() < 0.6:
            snapshot = partition.snapshot()
            before = partition.labeller
            plain.close(day * DAY)
            for blob in partition.expired:
                del topic[blob]
            if (fate := random.random()) < 0.3:
                for path in list(tmp_path.rglob("*.cases")) if fate < 0.1 else ():
                    path.unlink()
                partition, fetched = partition_of(options, topic, log, cursors, snapshot)
                partition.labeller.ledger = before.ledger
                partition.labeller.counts = before.counts
                assert fetched == (len(topic) if fate < 0.1 else 0)
    assert +plain.counts == +partition.labeller.counts and plain.waiting == partition.labeller.waiting > 0
    partition.archive.merge(np.inf)
    assert len(topic) < 17 and sum(path.stat().st_size for path in tmp_path.rglob("*.cases")) < 64 * 22 * 42


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Failure, match=r"Cannot write to .*file.*set state_dir"):
        partition_of(WorkerSettings(state_dir=str(tmp_path / "file")), Topic(), [], Cursors(0, 0, []))


def test_by_default_the_files_are_in_a_folder_that_outlasts_a_restart(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    partition, _ = partition_of(WorkerSettings(cases_in_memory=10), Topic(), [], Cursors(0, 0, []))
    partition.labeller.record(
        decided(np.arange(1, 21, dtype=np.uint64), np.ones(20), np.zeros(20, bool), 0, 0), Prices(90), 0
    )
    partition.snapshot()
    assert list((tmp_path / ".local/state/streamcs").rglob("*.cases"))
