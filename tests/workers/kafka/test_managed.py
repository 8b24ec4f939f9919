"""What managed clusters ask for: OAuth with sessions that expire, and topics that fit a policy."""

import json
import shlex
import time
from base64 import b64decode, urlsafe_b64encode
from itertools import pairwise

import pytest
from kafka import KafkaAdminClient
from kafka.errors import KafkaError, PolicyViolationError, SaslAuthenticationFailedError
from kafka.net.manager import KafkaConnectionManager
from kafka.protocol.consumer import FetchRequest

from streamcs.errors import InputError
from streamcs.simulator import COLUMNS
from streamcs_workers.kafka.cluster import Cluster
from streamcs_workers.kafka.errors import is_fatal
from streamcs_workers.kafka.lookup import Lookup
from streamcs_workers.kafka.provisioning import create_topics
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.kafka.topic_checks import durability_problems, topic_problems
from streamcs_workers.settings import WorkerSettings
from tests.faults import audit
from tests.faults.traffic import Traffic
from tests.harness.broker import IMPATIENT, Broker
from tests.harness.deployment import Deployment
from tests.harness.processes import free_port, serving
from tests.harness.registry import JsonHandler

pytestmark = pytest.mark.kafka
MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
SECRET = "client-secret"
TOKEN_SECONDS = 6


class TokenEndpoint(JsonHandler):
    """Its tokens are unsigned, which Kafka's own validator for tests accepts. It does check their expiry."""

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        if b64decode(self.headers["Authorization"].split()[1]).decode() != f"fraud:{SECRET}":
            return self.answer(401, {"error": "invalid_client"})
        self.server.asked.append(form)
        claims = {"sub": self.server.principal, "iat": time.time() - 1, "exp": time.time() + TOKEN_SECONDS}
        parts = (
            urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
            for part in ({"alg": "none"}, claims)
        )
        return self.answer(200, {"access_token": ".".join([*parts, ""]), "expires_in": TOKEN_SECONDS})


@pytest.fixture(scope="module")
def oauth_broker(tmp_path_factory):
    """A broker whose sessions last 3 s, and the address at which it asks for a token."""
    address = f"127.0.0.1:{free_port()}"
    properties = IMPATIENT | {
        "listeners": [f"OAUTH://{address}"],
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OAUTH:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.jaas.config": f"{MODULE} "
        'required unsecuredLoginStringClaim_sub="broker";',
        "connections.max.reauth.ms": 3000,
    }
    with Broker(tmp_path_factory.mktemp("oauth"), properties).format() as broker:
        yield broker, address


def test_a_producer_carries_on_when_its_session_has_another_principal(oauth_broker, tmp_path):
    broker, address = oauth_broker
    with (
        serving(TokenEndpoint, asked=[], principal="fraud") as endpoint,
        Deployment(broker.address, tmp_path) as site,
    ):
        login = {
            "brokers": address,
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_url": endpoint.url,
            "sasl_username": "fraud",
            "sasl_password": SECRET,
        }
        with Cluster(WorkerSettings.of(site.values | login)) as cluster:
            sent = []

            def send_next():
                sent.append(cluster.producer.send(site.topics.alerts, b"%d" % len(sent)))
                cluster.producer.flush()

            send_next()
            endpoint.principal = "fraud-in-a-new-session"
            while len(endpoint.asked) < 2:  # with no pause, so that a write waits for the re-authentication
                send_next()
            for _ in range(3):
                send_next()
        assert [str(future.exception) for future in sent if not future.succeeded()] == []
        assert [int(record.value) for record in site.read(site.topics.alerts)] == list(range(len(sent)))


def test_the_workers_lose_and_double_nothing_while_their_sessions_expire(oauth_broker, tmp_path, few_trees):
    broker, address = oauth_broker
    with (
        serving(TokenEndpoint, asked=[], principal="fraud") as endpoint,
        Deployment(
            broker.address,
            tmp_path,
            **COLUMNS,
            chunk_size=1000,
            maturity="2s",
            base_rate=0.2,
            session_timeout="10s",
        ) as site,
    ):
        login = [
            "--brokers",
            address,
            "--security-protocol",
            "SASL_PLAINTEXT",
            "--sasl-mechanism",
            "OAUTHBEARER",
        ]
        login += ["--oauth-url", endpoint.url, "--oauth-scope", "kafka", "--sasl-username", "fraud"]
        assert (
            "refused the client (401)"
            in site.run("doctor", *login, status=1, STREAMCS_SASL_PASSWORD="wrong").stderr
        )
        # The scorer's transactions each outlast a session.
        slow = "import time; from streamcs_workers.kafka.producer import Producer as P\n"
        slow += "commit = P.commit_transaction\n"
        slow += "P.commit_transaction = lambda self: (time.sleep(3.2), commit(self))\n"
        workers = [
            site.start(role, *login, patch=slow * (role == "scorer"), STREAMCS_SASL_PASSWORD=SECRET)
            for role in ("scorer", "labeller", "trainer")
        ]
        (traffic := Traffic(site, seed=1, rate=200)).start()
        workers[0].reaches_at_least(1000, "transactions_total")
        # As with an assumed role on Amazon MSK, the next session has another principal. Each open
        # connection is then refused when it re-authenticates.
        endpoint.principal = "fraud-in-a-new-session"
        workers[0].reaches_at_least(4000, "transactions_total")
        traffic.stop()
        workers[1].reaches(len(traffic.records), "ledger_transactions", kind="transactions").reaches(
            len(traffic.labels), "labels"
        )
        workers[2].until(lambda: audit.chunk_faults(site) == (0, len(traffic.records)), "every chunk")
        assert not any(audit.lost_and_doubled(site, [one["id"] for one in traffic.records]).values())
        frauds = {one["id"]: one["amount"] for one in traffic.records if one["id"] in traffic.frauds}
        assert audit.ledger_benefit(workers[1:2]) == pytest.approx(
            audit.independent_benefit(site, frauds), abs=0.005
        )
    assert len(endpoint.asked) > 10 and set(endpoint.asked) == {b"grant_type=client_credentials&scope=kafka"}
    assert not any(SECRET in worker.log for worker in workers)


def test_msk_names_what_it_lacks(monkeypatch):
    """No MSK cluster was ever tried."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", "none")
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    for protocol, cause in (("SASL_PLAINTEXT", "SASL_SSL"), ("SASL_SSL", "AWS_DEFAULT_REGION")):
        with pytest.raises(InputError, match=cause):
            Cluster(WorkerSettings(security_protocol=protocol, sasl_mechanism="AWS_MSK_IAM"))


def test_event_hubs_is_refused_before_anything_connects():
    with pytest.raises(InputError, match="Azure Event Hubs is not supported"):
        Cluster(WorkerSettings.of({"brokers": "shop.servicebus.example:9093"}))


def test_a_refusal_names_each_topic_and_the_printed_definitions_are_those_created(deploy):
    site = deploy(partitions=0)
    refused = site.run("topics", "create", "--replicas", 3, status=1).stderr
    assert f"{site.topics.alerts}: InvalidReplicationFactor" in refused and not site.cluster.has(
        site.topics.alerts
    )
    printed = site.run("topics", "create", "--print", "--replicas", 1, "--brokers", "none:1").stdout
    for words in map(shlex.split, printed.splitlines()):
        after = lambda flag, words=words: [it for before, it in pairwise(words) if before == flag]  # noqa: E731
        definition = {
            "num_partitions": int(*after("--partitions")),
            "replication_factor": int(*after("--replication-factor")),
        }
        site.cluster.admin.create_topics(
            {
                after("--topic")[0]: definition
                | {"configs": dict(one.split("=") for one in after("--config"))}
            },
            wait_for_metadata=True,
        )
    assert site.run("topics", "create").stdout == "Every topic exists.\n"


def test_a_refused_reauthentication_is_not_fatal_but_a_refused_login_is():
    refusal = SaslAuthenticationFailedError("Cannot change principals during re-authentication from A: B")
    assert not is_fatal(refusal) and not is_fatal(
        KafkaError(f"Cannot execute transactional method: {refusal}")
    )
    assert is_fatal(SaslAuthenticationFailedError("Invalid username or password"))


# The topic settings that the developer guide of Amazon MSK lists for serverless clusters.
SERVERLESS_CONFIGS = {
    "cleanup.policy",
    "compression.type",
    "max.message.bytes",
    "message.timestamp.difference.max.ms",
    "message.timestamp.type",
    "retention.bytes",
    "retention.ms",
}


@pytest.fixture
def serverless(monkeypatch):
    """Calling this puts the restrictions in front of the real broker, whose one replica passes for three."""
    create = KafkaAdminClient.create_topics
    describe_configs = KafkaAdminClient.describe_configs
    describe_topics = KafkaAdminClient.describe_topics

    def create_within_policy(admin, topics, **options):
        allowed = {name: one for name, one in topics.items() if one["configs"].keys() <= SERVERLESS_CONFIGS}
        answers = [
            {"name": name, "error_code": PolicyViolationError.errno, "error_message": "not allowed"}
            for name in topics.keys() - allowed.keys()
        ]
        if allowed:
            single = {name: one | {"replication_factor": 1} for name, one in allowed.items()}
            answers += create(admin, single, **options)["topics"]
        return {"topics": answers}

    def describe_few_configs(admin, *arguments, **options):
        described = describe_configs(admin, *arguments, **options)["topic"]
        return {
            "topic": {
                name: {key: configs[key] for key in SERVERLESS_CONFIGS & configs.keys()}
                for name, configs in described.items()
            }
        }

    def describe_three_replicas(admin, *arguments, **options):
        topics = describe_topics(admin, *arguments, **options)
        for topic in topics:
            for partition in topic["partitions"]:
                partition["replica_nodes"] = [1, 2, 3]
        return topics

    def restrict():
        monkeypatch.setattr(KafkaAdminClient, "create_topics", create_within_policy)
        monkeypatch.setattr(KafkaAdminClient, "describe_configs", describe_few_configs)
        monkeypatch.setattr(KafkaAdminClient, "describe_topics", describe_three_replicas)

    return restrict


def test_topics_are_created_where_few_settings_may_be_set(deploy, serverless):
    site = deploy(partitions=0)
    serverless()
    assert site.topics.checkpoints in create_topics(site.cluster, 2, 3)
    assert not list(topic_problems(site.cluster))


def test_a_setting_that_the_broker_does_not_report_is_no_problem(deploy, serverless):
    site = deploy()
    serverless()
    assert not list(durability_problems(site.cluster))


def test_records_are_read_from_tiered_storage_that_is_slower_than_the_usual_wait(deploy, monkeypatch):
    """Before Kafka 3.8, a remote read that outlasts the fetch's wait is answered with no records."""
    site = deploy(partitions=1)
    site.send(site.topics.alerts, [b"old"])
    send = KafkaConnectionManager.send

    def drop_records(response):
        for topic in response.responses:
            for partition in topic.partitions:
                partition.records = b""

    def send_to_slow_storage(network, request, *arguments, **options):
        future = send(network, request, *arguments, **options)
        if isinstance(request, FetchRequest) and request.max_wait_ms < 1000:
            future.add_callback(drop_records)
        return future

    monkeypatch.setattr(KafkaConnectionManager, "send", send_to_slow_storage)
    assert [record.value for record in Lookup(site.cluster, site.topics.alerts).at(0, [0])] == [b"old"]
    (records,) = Reader(site.cluster, site.topics.alerts).read_all()
    assert records.value.to_pylist() == [b"old"]
