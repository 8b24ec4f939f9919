"""The settings of the workers, on top of the library's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from streamcs.errors import InputError
from streamcs.records.actions import ACTIONS_BY_WORD
from streamcs.settings import Settings
from streamcs.settings.readers import choice, duration, name, number, setting, table, text, texts, whole

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
RATIO_LIMITS = {
    "vamp": 0.015,
    "vamp_reports": 1_500,
    "ecm": 0.015,
    "ecm_reports": 100,
    "efm": 0.005,
    "efm_reports": 0,
}


def _ratio_limits(value: object) -> dict[str, float]:
    limits = table(value)
    if not limits.keys() <= RATIO_LIMITS.keys():
        raise ValueError(f"expected some of {', '.join(RATIO_LIMITS)}")
    return {key: number(0, 1e9 if key.endswith("_reports") else 1)(limit) for key, limit in limits.items()}


def _url(value: object) -> str:
    url = urlsplit(text(value))
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("expected a URL that begins with https:// or http://")
    return text(value)


def _webhook_secret(value: object) -> str:
    if not re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]{16,}={0,2}", text(value)):
        raise ValueError("expected whsec_ and base64, as from: echo whsec_$(openssl rand -base64 32)")
    return text(value)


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

    stripe_webhook_secret: str | None = setting(
        None, text, "The signing secret of Stripe's endpoint. With it, there is /v1/stripe.", secret=True
    )
    adyen_hmac_key: str | None = setting(
        None, text, "The HMAC key of Adyen's webhook. With it, there is /v1/adyen.", secret=True
    )
    adyen_auth: str | None = setting(None, text, "USER:PASSWORD that Adyen must send too.", secret=True)
    test_events: str = setting(
        "ignore", choice("ignore", "learn"), "A processor's test events: ignore, or in a trial, learn."
    )
    ratio_limits: Mapping[str, float] | None = setting(
        None, _ratio_limits, "The card networks' limits, such as vamp=0.022 and vamp_reports=150."
    )
    webhook_url: str | None = setting(None, _url, "Gets alerts, verdicts and incidents.", secret=True)
    webhook_secret: str | None = setting(
        None, _webhook_secret, "Signs them: whsec_ and some random bytes in base64.", secret=True
    )
    notify: str | None = setting(None, text, "Apprise URLs, for notices to people.", secret=True)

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
        None, whole(0, 65535), "Its port: 9107 for run, or 9108 to 9114 by worker."
    )
    log_format: str = setting("text", choice("text", "json"), "text or json.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.session_timeout, self.stall_timeout) < timedelta(seconds=1):
            raise InputError("session_timeout and stall_timeout must be at least 1s.")
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise InputError("oidc_issuer and oidc_client_id go together. Set both.")
        if self.webhook_url and not self.webhook_secret:
            raise InputError(
                "Webhooks are signed. Set STREAMCS_WEBHOOK_SECRET to: whsec_$(openssl rand -base64 32)"
            )
        if self.source_topic and not (self.recipe.has_history_features and self.entity):
            raise InputError("source_topic needs an entity to key by. Name it in transactions_topic instead.")

    @property
    def has_a_processor(self) -> bool:
        return bool(self.stripe_webhook_secret or self.adyen_hmac_key)

    @property
    def needs_labeller(self) -> bool:
        """It is not needed where the user sends whole labelled transactions straight to the trainer. Its
        own examples would count each of those a second time, as legitimate."""
        has_entities = bool(self.entity) and self.recipe.has_history_features
        return not self.labelled_topic or has_entities or bool(self.labels_topic)
