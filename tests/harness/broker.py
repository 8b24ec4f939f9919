"""Apache Kafka, one KRaft node or three on loopback, run from the jars that Maven resolves."""

import hashlib
import os
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from tests.harness.processes import CACHE, free_port, program, spawn, wait_for

EXISTING = "TEST_KAFKA_BROKERS"
SHARED = "TEST_SHARED_BROKER"  # the address of the broker that this run started, for all its processes
_POM = Path(__file__).with_name("pom.xml")
# So that a dead worker is replaced in seconds.
IMPATIENT = {
    "group.min.session.timeout.ms": 1000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
}
# So that a broker starts quickly, and costs little while it is idle.
_FRUGAL = {
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "metadata.max.idle.interval.ms": 0,
    "metric.reporters": "",
}


def jars(pom=_POM):
    """The folder of the jars that a POM names."""
    folder = CACHE / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        maven = program("mvn")
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=CACHE))
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        subprocess.run([maven, "-q", "-B", "-f", pom, *goal], check=True)
        with suppress(OSError):  # another test process got there first
            partial.rename(folder)
    return folder


def java(folder_of_jars):
    """The command for a JVM that starts quickly, and logs only warnings."""
    return [
        program("java"),
        "-Xms256m",
        "-Xmx1g",
        "-XX:-UsePerfData",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:-BytecodeVerificationRemote",
        "-XX:-PrintWarnings",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        f"{folder_of_jars}/*",
    ]


def write_properties(path, properties):
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    return path


class Broker:
    def __init__(self, folder, properties=IMPATIENT, port=None, node=1, voters=None):
        voters = voters or {node: free_port()}
        self._java = java(jars())
        self.folder = Path(folder)
        self.port = port or free_port()
        controller = voters[node]
        self.address = f"127.0.0.1:{self.port}"
        properties = dict(properties)
        listeners = [f"PLAINTEXT://{self.address}", f"CONTROLLER://127.0.0.1:{controller}"]
        properties = {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.listener.names": "CONTROLLER",
            "offsets.topic.replication.factor": len(voters),
            "offsets.topic.num.partitions": max(2, len(voters)),
            "transaction.state.log.replication.factor": len(voters),
            "transaction.state.log.min.isr": min(2, len(voters)),
            "transaction.state.log.num.partitions": max(2, len(voters)),
            "group.initial.rebalance.delay.ms": 0,
            "auto.create.topics.enable": "false",
            **_FRUGAL,
            **properties,
            "listeners": ",".join([*listeners, *properties.get("listeners", [])]),
            "controller.quorum.voters": ",".join(f"{id}@127.0.0.1:{port}" for id, port in voters.items()),
            "log.dirs": self.folder / "data",
        }
        self._config = write_properties(self.folder / "server.properties", properties)
        self._process = None

    def format(self, *options):
        tool = [
            *self._java,
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "c3RyZWFtY3MtdGVzdC0wMQ",
            "-c",
            self._config,
        ]
        subprocess.run([*tool, *options], check=True, stdout=subprocess.DEVNULL)
        return self

    def start(self):
        return self.launch().ready()

    def launch(self):
        self._process = spawn([*self._java, "kafka.Kafka", self._config], self.folder / "broker.log")
        return self

    def ready(self):
        wait_for(self._answers, "the broker to start", 120)
        return self

    def stop(self):
        """It hands its partitions over first."""
        self._process.terminate()
        self._process.wait(120)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def _answers(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"the broker ended:\n{(self.folder / 'broker.log').read_text()[-3000:]}")
        with suppress(OSError, KafkaError):
            socket.create_connection(("127.0.0.1", self.port), 1).close()
            with KafkaAdminClient(bootstrap_servers=self.address) as admin:
                return admin.describe_cluster()["brokers"]
        return False


class ThreeBrokers(ExitStack):
    """Each is a controller too, and holds a replica of everything."""

    def __init__(self, folder, properties=IMPATIENT):
        super().__init__()
        voters = {node: free_port() for node in (1, 2, 3)}
        self.nodes = []
        for node in voters:
            (own := Path(folder) / f"broker-{node}").mkdir()
            self.nodes.append(Broker(own, properties, node=node, voters=voters))
        self.address = ",".join(broker.address for broker in self.nodes)

    def __enter__(self):
        for broker in self.nodes:
            self.callback(broker.kill)
        with ThreadPoolExecutor(3) as threads:  # none answers until two are up
            list(threads.map(Broker.format, self.nodes))
        for broker in self.nodes:
            broker.launch()
        for broker in self.nodes:
            broker.ready()
        return self

    def wait_until_in_sync(self):
        def are_in_sync():
            with suppress(KafkaError), KafkaAdminClient(bootstrap_servers=self.address) as admin:
                partitions = [one for topic in admin.describe_topics() for one in topic["partitions"]]
                return all(len(one["isr_nodes"]) == len(one["replica_nodes"]) for one in partitions)

        wait_for(are_in_sync, "every replica to catch up", 120)


@contextmanager
def any_broker():
    """The address of the broker that TEST_KAFKA_BROKERS names, or else of this run's own."""
    if address := os.environ.get(EXISTING) or os.environ.get(SHARED):
        yield address
        return
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder, Broker(folder).format() as broker:
        os.environ[SHARED] = broker.address
        try:
            yield broker.address
        finally:
            del os.environ[SHARED]
