"""A deployment on a real broker, seeded with the start of a data set, with the rest ready to be sent."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache, cached_property

import confluent_kafka
import msgspec
import numpy as np
from kafka import TopicPartition

from streamcs.columns.units import micros
from streamcs.features.featuriser import layout_of
from streamcs.features.signature import signatures
from streamcs.records.evidence import Evidence
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.messages.stored_batches import EVIDENCE, Stamp
from tests.harness.broker import any_broker
from tests.harness.deployment import Deployment
from tests.harness.processes import ROOT, environment

PARTITIONS = 6
SEEDED = 0.3  # of the rows


@contextmanager
def deployed(dataset, **settings):
    """A failure shows how each log ends, since the folder is then removed."""
    with (
        any_broker() as brokers,
        tempfile.TemporaryDirectory() as folder,
        Deployment(
            brokers, folder, PARTITIONS, **dataset.resolved | {"session_timeout": "60s"} | settings
        ) as site,
    ):
        try:
            yield site
        except Exception as error:
            for log in site.folder.rglob("*.log"):
                error.add_note(f"The end of {log.name}:\n{log.read_text()[-4_000:]}")
            raise


class Live:
    def __init__(self, dataset, site):
        self.dataset, self.site, self.sent = dataset, site, int(len(dataset.frame) * SEEDED)
        dataset.frame[: self.sent].to_parquet(past := site.folder / "past.parquet")
        site.run("seed", past, "--maturity", site.values.get("label_delay", "7d"))
        self._reader = cache(lambda topic: Reader(site.cluster, topic))

    @property
    def left(self):
        return len(self.dataset.frame) - self.sent

    @cached_property
    def producer(self):
        return self.fast_producer(self.site)

    @staticmethod
    def fast_producer(site, **options):
        """The fast client, so that sending takes little of the machine."""
        return confluent_kafka.Producer(
            {"bootstrap.servers": site.settings.brokers[0], "linger.ms": 1, **options, "log_level": 0}
        )

    def records(self, rows):
        """As JSON would hold them: no label, and no blanks."""
        frame = self.dataset.frame[rows].drop(columns=[self.site.schema.label])
        records = json.loads(frame.to_json(orient="records", date_format="iso"))
        return [{name: value for name, value in record.items() if value is not None} for record in records]

    def take(self, count):
        """The next rows, and each one's id, key and value."""
        rows, schema = slice(self.sent, self.sent + count), self.site.schema
        self.sent += count
        key = schema.entities[0][0]
        return rows, [
            (str(record[schema.id]), str(record.get(key)), msgspec.json.encode(record))
            for record in self.records(rows)
        ]

    def send(self, messages):
        for at, (_, key, value) in enumerate(messages, 1):
            self.producer.produce(self.site.topics.incoming, value, key)
            if not at % 20_000:
                self.producer.flush()
        self.producer.flush()

    def send_evidence(self, rows):
        """What a labeller would tell the scorer meanwhile: a row for each of as many older transactions."""
        run, layout = self.dataset.run, layout_of(self.site.schema)
        time = run.decisions.time
        first = int(np.searchsorted(time, time[rows.start] - micros(run.settings.label_delay)))
        older = slice(first, first + rows.stop - rows.start)
        known, fraud = run.decisions[older], run.fraud[older].astype(np.int8)
        evidence = Evidence(
            known.entities,
            signatures(known, self.site.schema),
            known.time,
            known.amount,
            1 - fraud,
            fraud,
            known.time,
        )
        for message in EVIDENCE.pack(evidence, Stamp(layout.fingerprint)):
            self.producer.produce(self.site.topics.evidence, message)
        self.producer.poll(0)

    def ends(self):
        return self._reader(self.site.topics.transactions).ends()

    def is_scored(self):
        return self.has_committed("scorer", self.site.topics.transactions)

    def has_committed(self, role, topic):
        """Whether this worker's group is at the end of the topic."""
        group = f"{self.site.settings.prefix}.{role}"
        offsets = self.site.cluster.admin.list_group_offsets(group)[group]
        ends = self._reader(topic).ends()
        return all(offsets[TopicPartition(topic, at)].offset == end for at, end in enumerate(ends))

    def cost_for(self, alert_rate):
        """The cost at which the seeded ensemble raises alerts on about this share of the next rows."""
        rows = self.dataset.run.decisions[self.sent : self.sent + 100_000]
        ensemble = self.site.ensembles()[self.site.manifests()[-1].version]
        return float(np.quantile(ensemble.probability(rows) * rows.exposure, 1 - alert_rate))

    def time_peer(self, name, starts, records):
        """Its µs of CPU a record."""
        command, options = self.peer(name, starts, records)
        return float(subprocess.check_output(command, **options))

    def peer(self, name, starts, records):
        """The command and the options that run it."""
        (self.site.folder / "job.json").write_text(json.dumps({"starts": starts, "records": records}))
        variables = environment(PYTHONPATH=str(ROOT), OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        return [sys.executable, "-m", "benchmarks.peers", name], {"cwd": self.site.folder, "env": variables}
