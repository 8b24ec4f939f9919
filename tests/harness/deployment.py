"""One prefix on a broker: its settings, its topics, and its workers as real processes."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path

import tomlkit
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import RetriableError
from prometheus_client.parser import text_string_to_metric_families

from streamcs.ensemble.ensemble import Ensemble
from streamcs.intake.hash_key import with_new_key
from streamcs.progress import Progress
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs_workers.feature_sets import FeatureSets
from streamcs_workers.kafka.cluster import Cluster
from streamcs_workers.kafka.provisioning import create_topics
from streamcs_workers.messages.stored_batches import DECISIONS
from streamcs_workers.models.store import Store
from streamcs_workers.settings import WorkerSettings
from tests.harness.broker import EXISTING, SHARED
from tests.harness.forked import launch
from tests.harness.processes import free_port, get, wait_for

TOKEN = "a token"


class Worker:
    """One worker, or `run`, with its log and its metrics port."""

    def __init__(self, deployment, role, flags, variables, patch):
        self.role = role
        self.port = free_port()
        self._log = deployment.folder / f"{role}-{self.port}.log"
        arguments = [role, "--metrics-port", self.port, *flags]
        variables = {"TMPDIR": str(deployment.folder), "XDG_STATE_HOME": str(deployment.folder), **variables}
        if role == "gateway" or variables.get("STREAMCS_GATEWAY_TOKEN"):
            self.gateway_port = free_port()
            variables |= {"STREAMCS_GATEWAY_PORT": str(self.gateway_port), "STREAMCS_GATEWAY_TOKEN": TOKEN}
        self.process = launch(arguments, deployment.folder, variables, [self._log] * 2, patch)

    @property
    def log(self):
        return self._log.read_text()

    def status(self, path):
        return get(f"http://127.0.0.1:{self.port}{path}")[0]

    def post(self, path, record, token=TOKEN):
        """To a gateway. Returns the status and the reply."""
        body = record if isinstance(record, bytes) else json.dumps(record)
        with closing(HTTPConnection("127.0.0.1", self.gateway_port, timeout=30)) as connection:
            connection.request("POST", path, body, {"Authorization": f"Bearer {token}"})
            return (reply := connection.getresponse()).status, json.load(reply)

    def exposition(self):
        return get(f"http://127.0.0.1:{self.port}/metrics")[1]

    def metric(self, name, **labels):
        lines = re.findall(rf"^streamcs_{name}[{{ ].*\n", self.exposition(), re.M)
        families = text_string_to_metric_families("".join(lines))
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def until(self, condition, what, seconds=120):
        def holds():
            assert self.process.poll() is None, f"the {self.role} ended:\n{self.log}"
            return condition()

        try:
            wait_for(holds, what, seconds, pause=0.2)
        except TimeoutError as error:
            raise TimeoutError(f"{error}. The {self.role}'s log:\n{self.log}") from None
        return self

    def started(self):
        """A gateway has started well before it is ready, since that needs a scorer."""
        return self.until(lambda: "Started." in self.log, "the start")

    def ready(self):
        return self.until(lambda: self.status("/readyz") == 200, "readiness")

    def reaches(self, value, name, seconds=120, **labels):
        """Wait for a count that is known. It fails if the metric goes past it, as a double count would."""
        seen = []

        def has_come():
            seen.append(self.metric(name, **labels))
            return seen[-1] >= value

        self.until(has_come, f"{name} {labels} to reach {value}", seconds)
        assert seen[-1] == value, f"{name} {labels} is {seen[-1]}, and not {value}"
        return self

    def reaches_at_least(self, value, name, seconds=120, **labels):
        """Wait for a metric whose last value depends on timing."""
        return self.until(
            lambda: self.metric(name, **labels) >= value, f"{name} {labels} to reach {value}", seconds
        )

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(40) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Site(ExitStack):
    """A folder with settings, in which commands run."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.values = settings
        self.variables = {}  # for every process that it starts
        self.settings = WorkerSettings.of(self.values)
        if "hash_key" not in settings:  # the key that the workers will find
            self.settings = with_new_key(self.settings, Progress())
        self.schema = Schema.of(self.settings)
        self.folder = Path(folder) / self.settings.prefix / self.settings.site
        self.folder.mkdir(parents=True)
        written = {key: value for key, value in self.values.items() if value is not None}
        (self.folder / "streamcs.toml").write_text(tomlkit.dumps(written))

    def start(self, role, *flags, patch="", **variables):
        worker = Worker(self, role, flags, self.variables | variables, patch)
        self.callback(worker.kill)
        return worker

    def run(self, *arguments, status=0, **variables):
        with tempfile.TemporaryDirectory() as folder:
            logs = [Path(folder) / name for name in ("out", "errors")]
            self.callback((process := launch(arguments, self.folder, self.variables | variables, logs)).kill)
            done = subprocess.CompletedProcess(arguments, process.wait(900), *map(Path.read_text, logs))
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done


class Deployment(Site):
    """With no partitions, its topics are left for the test to create."""

    def __init__(self, brokers, folder, partitions=2, **settings):
        session = {} if os.environ.get(EXISTING) == brokers else {"session_timeout": "3s"}
        usual = {"brokers": brokers, "prefix": f"test-{uuid.uuid4().hex[:8]}"} | session
        super().__init__(folder, **usual | settings)
        self.cluster = self.enter_context(Cluster(self.settings))
        self.topics = self.cluster.topics
        if os.environ.get(SHARED) == brokers:
            self.callback(self._delete_topics)
        if partitions:
            create_topics(self.cluster, partitions, None)
        if partitions and self.topics.source:  # another team's, with its own number of partitions
            replicas = min(3, len(self.settings.brokers))
            source = {self.topics.source: {"num_partitions": 4, "replication_factor": replicas}}
            self.cluster.admin.create_topics(source, wait_for_metadata=True)

    def _delete_topics(self):
        """Clients ask for the metadata of every topic, so those that were left would slow later tests."""
        own = [name for name in self.cluster.admin.list_topics() if name.startswith(self.settings.prefix)]
        if own:
            self.cluster.admin.delete_topics(own, raise_errors=False)

    @cached_property
    def producer(self):
        producer = KafkaProducer(
            bootstrap_servers=self.settings.brokers, linger_ms=20, batch_size=1 << 18, metrics_enabled=False
        )
        self.callback(producer.close, 5)
        return producer

    def send(self, topic, records, key=None, **options):
        """A record is bytes, None, or a dict to send as JSON. `key` names the field to key it by."""
        sent = []
        for record in records:
            is_json = isinstance(record, dict)
            its_key = str(record[key]).encode() if key and is_json else b"key"
            sent.append(
                self.producer.send(
                    topic, json.dumps(record).encode() if is_json else record, its_key, **options
                )
            )
        self.producer.flush()
        assert all(future.succeeded() for future in sent)

    def read(self, topic):
        """Every committed record. This shares no reader with the workers, so that it can check them."""
        options = {"isolation_level": "read_committed", "fetch_max_wait_ms": 50, "max_poll_records": 50_000}
        with KafkaConsumer(bootstrap_servers=self.settings.brokers, **options) as consumer:
            places = [TopicPartition(topic, partition) for partition in consumer.partitions_for_topic(topic)]
            consumer.assign(places)
            consumer.seek_to_beginning()
            # The uncommitted ends: a dead worker's open transaction hides later commits until it is aborted.
            ends = wait_for(lambda: self._ends(places), f"the ends of {topic}")
            records = []
            deadline = time.monotonic() + 120
            while any(consumer.position(place) < ends[place].offset for place in places):
                assert time.monotonic() < deadline, f"a transaction in {topic} never ended"
                records += [record for some in consumer.poll(50).values() for record in some]
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def _ends(self, places):
        with suppress(RetriableError):  # a new leader is not sure of them at once
            return self.cluster.admin.list_partition_offsets(dict.fromkeys(places, OffsetSpec.LATEST))

    def messages(self, topic):
        return [json.loads(record.value) for record in self.read(topic)]

    def logged(self):
        """The decision log: each live batch's partition, stamp and decisions."""
        batches = [
            (record.partition, *DECISIONS.unpack(record.value, self.schema, self.features.find))
            for record in self.read(self.topics.decisions)
        ]
        return [batch for batch in batches if not batch[1].is_history]

    def batches(self, topic, log):
        return [
            (one.offset, log.unpack(one.value, self.schema, self.features.find)[1])
            for one in self.read(topic)
        ]

    def ensembles(self):
        layout = self.features.layout
        manifests = {manifest.version: manifest for manifest in self.manifests()}
        ensembles = {
            version: Ensemble(self.store.members(one), layout, version)
            for version, one in manifests.items()
            if one.members
        }
        return ensembles | {"base-rate": Ensemble({}, layout, "", self.settings.base_rate)}

    def decisions(self):
        return Decisions.concat([decisions for *_, decisions in self.logged()])

    @cached_property
    def features(self):
        return FeatureSets(self.cluster)

    @cached_property
    def store(self):
        return Store(self.cluster)

    def manifests(self):
        self.store.refresh()
        return list(self.store.catalog.manifests[self.settings.site].values())
