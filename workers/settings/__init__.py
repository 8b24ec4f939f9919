"""The settings of the workers, on top of the library's."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from streamcs.errors import InputError
from streamcs.records.actions import ACTIONS_BY_WORD
from streamcs.settings import Settings
from streamcs.settings.readers import choice, duration, name, setting, table, text, texts, whole

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")


@dataclass(frozen=True, kw_only=True)
class WorkerSettings(Settings):
    """The library's settings, and those that only the workers have."""

    brokers: tuple[str, ...] = setting(("localhost:9092",), texts, "HOST:PORT of a Kafka broker.")
    prefix: str = setting("streamcs", name, "Start of the names of topics, groups and transactional ids.")
    transactions_topic: str | None = setting(None, name, "Transactions to score: PREFIX.transactions.")
    source_topic: str | None = setting(
        None, name, "Transactions with any key, which the rekeyer copies to transactions_topic."
    )
    labels_topic: str | None = setting(None, name, "Labels, joined by id: PREFIX.labels.")
    labelled_topic: str | None = setting(None, name, "What the trainer reads: PREFIX.labelled.")
    alerts_topic: str | None = setting(None, name, "Alerts: PREFIX.alerts.")
    scores_topic: str | None = setting(None, name, "If set, gets a score for every transaction.")
    models_topic: str | None = setting(
        None, name, "Members and manifests: PREFIX.models. Sites may share it."
    )

    security_protocol: str = setting("PLAINTEXT", choice(*_PROTOCOLS), f"One of {', '.join(_PROTOCOLS)}.")
    sasl_mechanism: str = setting(
        "PLAIN", text, "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM."
    )
    sasl_username: str | None = setting(None, text, "SASL user, or OAuth client id.")
    sasl_password: str | None = setting(None, text, "SASL password, or OAuth client secret.", secret=True)
    oauth_url: str | None = setting(None, text, "The token endpoint, for OAUTHBEARER.")
    oauth_scope: str | None = setting(None, text, "The scope to ask it for.")
    oauth_extensions: Mapping[str, Any] | None = setting(
        None, table, "KEY=VALUE, sent with the token, such as logicalCluster."
    )
    ssl_cafile: str | None = setting(None, text, "PEM file of the authorities to trust.")
    ssl_certfile: str | None = setting(None, text, "PEM certificate for mutual TLS.")
    ssl_keyfile: str | None = setting(None, text, "PEM key for mutual TLS.")
    ssl_password: str | None = setting(None, text, "Password of that key.", secret=True)
    kafka: Mapping[str, Any] | None = setting(
        None, table, "Other kafka-python settings, as KEY=VALUE.", secret=True
    )
    registry_url: str | None = setting(None, text, "Schema Registry, for records in its wire format.")
    registry_auth: str | None = setting(
        None, text, "USER:PASSWORD, a bearer token, or 'oauth' for those of oauth_url.", secret=True
    )
    registry_headers: Mapping[str, Any] | None = setting(
        None, table, "KEY=VALUE, sent to the registry, such as target-sr-cluster."
    )

    delivery: str = setting(
        "exactly-once", choice("exactly-once", "at-least-once"), "exactly-once, or at-least-once."
    )
    on_gap: str = setting(
        "stop", choice("stop", "continue"), "When needed records are gone: stop or continue."
    )
    session_timeout: timedelta = setting(timedelta(seconds=6), duration, "When a silent worker is replaced.")
    stall_timeout: timedelta = setting(timedelta(minutes=2), duration, "When a stalled worker exits.")
    snapshot_interval: timedelta = setting(timedelta(hours=1), duration, "Longest time between snapshots.")
    state_dir: str | None = setting(None, text, "Where labellers cache their cases: ~/.local/state/streamcs.")
    cases_in_memory: int = setting(50_000, whole(10), "Most cases of a partition before they go to disk.")
    reasons: int = setting(3, whole(0, 20), "Most reasons in an alert.")
    trusted_sites: tuple[str, ...] = setting((), texts, "Other site whose members are averaged too.")
    site_expiry: timedelta | None = setting(None, duration, "When another site's members are too old to use.")

    gateway_host: str = setting("127.0.0.1", text, "Address of the gateway.")
    gateway_port: int = setting(8090, whole(1, 65535), "Its port.")
    gateway_token: str | None = setting(
        None, text, "What callers send as a bearer token. With one, run starts the gateway.", secret=True
    )
    deadline: timedelta = setting(
        timedelta(milliseconds=500), duration, "How long a request waits for its decision."
    )
    fallback: str = setting(
        "approve", choice(*ACTIONS_BY_WORD), "The action after that, unless a rule decides."
    )

    console_host: str = setting("127.0.0.1", text, "Address of the console.")
    console_port: int = setting(8070, whole(1, 65535), "Its port.")
    console_url: str | None = setting(None, text, "Where people reach it, if that is through a proxy.")
    console_database: str | None = setting(
        None,
        text,
        "A postgresql:// URL, or a file. Default: a file in state_dir, or by the state.",
        secret=True,
    )
    oidc_issuer: str | None = setting(None, text, "URL of the OpenID provider that people may sign in with.")
    oidc_client_id: str | None = setting(None, text, "The console's client id there.")
    oidc_client_secret: str | None = setting(None, text, "Its client secret.", secret=True)

    metrics_host: str = setting("127.0.0.1", text, "Address of /metrics, /healthz and /readyz.")
    metrics_port: int | None = setting(
        None, whole(0, 65535), "Its port: 9107 for run, or 9108 to 9113 by worker."
    )
    log_format: str = setting("text", choice("text", "json"), "text or json.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.session_timeout, self.stall_timeout) < timedelta(seconds=1):
            raise InputError("session_timeout and stall_timeout must be at least 1s.")
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise InputError("oidc_issuer and oidc_client_id go together. Set both.")
        if self.source_topic and not (self.recipe.has_history_features and self.entity):
            raise InputError("source_topic needs an entity to key by. Name it in transactions_topic instead.")

    @property
    def needs_labeller(self) -> bool:
        """It is not needed where the user sends whole labelled transactions straight to the trainer. Its
        own examples would count each of those a second time, as legitimate."""
        has_entities = bool(self.entity) and self.recipe.has_history_features
        return not self.labelled_topic or has_entities or bool(self.labels_topic)
