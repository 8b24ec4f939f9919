"""A broker with TLS, mutual TLS and SASL listeners, and an authorizer that denies by default."""

import random
import re
import ssl
import subprocess
import threading
from dataclasses import replace
from socketserver import BaseRequestHandler, TCPServer

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from streamcs_workers.errors import Unreachable
from streamcs_workers.kafka.cluster import Cluster
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.settings import WorkerSettings
from tests.harness.broker import IMPATIENT, Broker
from tests.harness.deployment import Deployment
from tests.harness.processes import ROOT, free_port, program

pytestmark = pytest.mark.kafka

PASSWORD = "correct-horse"


def make_certificates(folder):
    def openssl(*arguments):
        subprocess.run([program("openssl"), *arguments], cwd=folder, check=True, capture_output=True)

    new = ["req", "-x509", "-newkey", "rsa:2048", "-days", "2"]
    for authority in ("ca", "stranger"):
        openssl(
            *new,
            "-nodes",
            "-subj",
            f"/CN={authority}",
            "-keyout",
            f"{authority}.key",
            "-out",
            f"{authority}.pem",
            "-addext",
            "keyUsage=keyCertSign",
        )
    for name, locking in (("broker", ["-nodes"]), ("client", ["-passout", f"pass:{PASSWORD}"])):
        signed = [
            "-CA",
            "ca.pem",
            "-CAkey",
            "ca.key",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        ]
        openssl(
            *new, *locking, *signed, "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"
        )
    (folder / "keystore.pem").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    )


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("secured"))
    ports = {name: free_port() for name in ("TLS", "MTLS", "SASL")}
    modules = "org.apache.kafka.common.security"
    scram = f"{modules}.scram.ScramLoginModule required;"
    properties = IMPATIENT | {
        "listeners": [f"{name}://127.0.0.1:{port}" for name, port in ports.items()],
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
        "TLS:SSL,MTLS:SSL,SASL:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.mtls.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": f"{modules}.plain.PlainLoginModule "
        f'required user_scorer="{PASSWORD}" user_rekeyer="{PASSWORD}" user_gateway="{PASSWORD}" '
        f'user_watcher="{PASSWORD}";',
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client",
    }
    users = (("SCRAM-SHA-256", "labeller"), ("SCRAM-SHA-512", "trainer"))
    broker = Broker(folder, properties)
    with broker.format(*(f"--add-scram={kind}=[name={user},password={PASSWORD}]" for kind, user in users)):
        broker.listeners = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        yield broker


def through(broker, listener, **more):
    protocol = "SASL_SSL" if listener == "SASL" else "SSL"
    settings = {
        "brokers": broker.listeners[listener],
        "security_protocol": protocol,
        "ssl_cafile": broker.folder / "ca.pem",
    }
    return {f"STREAMCS_{key.upper()}": str(value) for key, value in (settings | more).items()}


def documented_acls(prefix):
    """The table in the docs is the test's input, so it cannot go stale."""
    kinds = {
        "Topic": ResourceType.TOPIC,
        "Group": ResourceType.GROUP,
        "Transactional id": ResourceType.TRANSACTIONAL_ID,
    }
    rows = re.findall(
        r"^\| (Topic|Group|Transactional id) `PREFIX(.+?)` \|(.*)\|$",
        (ROOT / "docs/security.md").read_text(),
        re.M,
    )
    for kind, name, cells in rows:
        match = ACLResourcePatternType.PREFIXED if name.endswith("*") else ACLResourcePatternType.LITERAL
        for user, cell in zip(
            ("scorer", "labeller", "trainer", "rekeyer", "gateway", "watcher"), cells.split("|"), strict=True
        ):
            for operation in re.findall(r"\w+", cell):
                resource = ResourcePattern(kinds[kind], prefix + name.rstrip("*"), match)
                yield ACL(
                    f"User:{user}", "*", ACLOperation[operation.upper()], ACLPermissionType.ALLOW, resource
                )


def test_the_workers_run_over_sasl_with_only_the_documented_acls(secured, tmp_path):
    settings = {
        "entity": ["card"],
        "maturity": "1s",
        "chunk_size": 10,
        "base_rate": 0.5,
        "snapshot_interval": "1s",
        "prefix": "secured",
        "source_topic": "secured.source",
    }
    with Deployment(secured.address, tmp_path, **settings) as site:
        (tmp_path / "password").write_text(f"{PASSWORD}\n")

        def login_of(role, mechanism):
            login = {
                "sasl_mechanism": mechanism,
                "sasl_username": role,
                "sasl_password_file": tmp_path / "password",
            }
            return through(secured, "SASL", **login)

        def start(role, mechanism):
            return site.start(role, **login_of(role, mechanism))

        denied = start("scorer", "PLAIN")
        assert denied.process.wait(60) == 1 and "Traceback" not in denied.log
        assert f"no ACL for the topic {site.topics.checkpoints}" in denied.log
        site.cluster.admin.create_acls(list(documented_acls(site.settings.prefix)))
        workers = [
            start("scorer", "PLAIN"),
            start("labeller", "SCRAM-SHA-256"),
            start("trainer", "SCRAM-SHA-512"),
        ]
        start("rekeyer", "PLAIN")
        watcher = start("watcher", "PLAIN")
        site.send(
            site.topics.source,
            [{"id": n, "time": n, "amount": 10 if n % 10 else 500, "card": "c"} for n in range(20)] + [b"{"],
        )
        for topic in (site.topics.labels, site.topics.labelled):
            site.send(topic, [b"{"])
        workers[0].reaches_at_least(2, "ensemble_members")
        gateway = site.start("gateway", "--deadline", "20s", **login_of("gateway", "PLAIN")).ready()
        assert (
            gateway.post("/v1/transactions", {"id": "asked", "time": 20, "amount": 1e6, "card": "c"})[0]
            == 200
        )
        assert gateway.post("/v1/labels", {"id": "asked", "label": 1})[0] == 202
        watcher.reaches(21, "watched_transactions_total").stop()
        for worker in workers:
            worker.reaches(1, "dead_letters_total")
            saved = f"{worker.role}/".encode()
            worker.until(
                lambda saved=saved: any(r.key.startswith(saved) for r in site.read(site.topics.state)),
                "a snapshot",
            )
            worker.stop()
            assert (
                PASSWORD not in worker.log and "ERROR" not in worker.log and "topics create" not in worker.log
            )
        assert len(site.messages(site.topics.alerts)) == 3


@pytest.mark.parametrize(
    ("resource", "operation"),
    [
        ("checkpoints", "READ"),
        ("checkpoints", "WRITE"),
        ("rules", "READ"),
        ("models", "READ"),
        ("alerts", "WRITE"),
        ("scorer", "READ"),
        ("scorer.", "WRITE"),
    ],
)
def test_one_missing_acl_stops_the_scorer_and_is_named(secured, tmp_path, resource, operation):
    with Deployment(secured.address, tmp_path, base_rate=0.5) as site:
        name = f"{site.settings.prefix}.{resource}"
        granted = [
            acl
            for acl in documented_acls(site.settings.prefix)
            if (acl.resource_pattern.resource_name, acl.operation.name) != (name, operation)
        ]
        site.cluster.admin.create_acls(granted)
        site.send(site.topics.transactions, [{"id": 1, "time": 1, "amount": 500}])
        scorer = site.start(
            "scorer", **through(secured, "SASL", sasl_username="scorer", sasl_password=PASSWORD)
        )
        assert scorer.process.wait(60) == 1, scorer.log
        last_line = scorer.log.splitlines()[-1]
        assert name in last_line and "ACL" in last_line and "Traceback" not in scorer.log


def test_a_large_response_is_read_in_large_pieces_under_tls(secured, tmp_path, monkeypatch):
    sizes = []
    receive = ssl.SSLSocket.recv

    def counted(*arguments):
        sizes.append(len(data := receive(*arguments)))
        return data

    monkeypatch.setattr(ssl.SSLSocket, "recv", counted)
    value = random.Random(0).randbytes(900_000)
    with Deployment(secured.address, tmp_path) as site:
        site.send(site.topics.alerts, [value])
        secure = replace(
            site.settings,
            brokers=secured.listeners["TLS"],
            security_protocol="SSL",
            ssl_cafile=str(secured.folder / "ca.pem"),
        )
        with Cluster(secure) as cluster:
            (records,) = Reader(cluster, site.topics.alerts).read_all()
    assert records.value.to_pylist() == [value]
    assert len(sizes) < len(value) / 8000


def test_tls_and_mutual_tls_work_and_each_refusal_is_one_line(secured, tmp_path):
    with Deployment(secured.address, tmp_path, base_rate=0.5) as site:
        site.run("models", "list", **through(secured, "TLS", kafka="request_timeout_ms=20000"))
        identity = {
            "ssl_certfile": secured.folder / "client.pem",
            "ssl_keyfile": secured.folder / "client.key",
        }
        site.send(site.topics.transactions, [{"id": 1, "time": 1, "amount": 500}])
        site.start("scorer", **through(secured, "MTLS", **identity, ssl_password=PASSWORD)).reaches(
            1, "alerts_total"
        )
        for variables, status, cause in (
            (
                through(secured, "TLS", ssl_cafile=secured.folder / "stranger.pem"),
                1,
                "CERTIFICATE_VERIFY_FAILED",
            ),
            (through(secured, "MTLS"), 1, "Cannot connect"),
            (through(secured, "MTLS", **identity, ssl_password="wrong-secret"), 2, "ssl_keyfile"),
            (
                through(secured, "SASL", sasl_username="scorer", sasl_password="wrong-secret"),
                1,
                "sasl_username and the password",
            ),
        ):
            (line,) = site.run("models", "list", status=status, **variables).stderr.splitlines()
            assert cause in line and "wrong-secret" not in line


@pytest.mark.parametrize(
    ("protocol", "suspect"),
    [("PLAINTEXT", "security_protocol"), ("SSL", "ssl_certfile"), ("SASL_PLAINTEXT", "the password")],
)
def test_a_broker_that_hangs_up_without_a_word_gets_the_settings_to_check(protocol, suspect):
    with TCPServer(("127.0.0.1", 0), BaseRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "brokers": f"127.0.0.1:{server.server_address[1]}",
            "security_protocol": protocol,
            "sasl_username": "scorer",
            "sasl_password": PASSWORD,
            "kafka": {"bootstrap_timeout_ms": 2000},
        }
        with pytest.raises(Unreachable, match=f"Check .*{suspect}"):
            Cluster(WorkerSettings.of(settings)).partitions("any")
        server.shutdown()
