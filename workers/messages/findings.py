"""The findings topic, by which labellers and people speak to the watcher."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.columns.container import Format
from streamcs.records.findings import Findings
from streamcs.records.labels import Labels

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster, Message
from .stored_batches import DECISIONS, Stamp

_LABELS_PER_MESSAGE = 5_000


class _Head(msgspec.Struct, omit_defaults=True):
    expected: int | None = None  # the id of an incident of which a person has said so


FINDINGS = Format("findings", 1, _Head)


class Heard(NamedTuple):
    """What one message says."""

    findings: Findings
    expected: int | None


def packed_findings(findings: Findings, fingerprint: str) -> Iterator[bytes]:
    """A fraud's labels travel with its decision."""
    labels = findings.labels
    for frauds in DECISIONS.pieces(findings.frauds) if findings.frauds else ():
        is_theirs = np.isin(labels.id_hash, frauds.id_hash)
        packed = np.frombuffer(DECISIONS.pack_whole(frauds, Stamp(fingerprint)), np.uint8)
        yield FINDINGS.pack(_Head(), labels[is_theirs].stored() | {"frauds": packed})
        labels = labels[~is_theirs]
    for piece in labels.pieces(_LABELS_PER_MESSAGE):
        yield FINDINGS.pack(_Head(), piece.stored())


def send_expected(cluster: Cluster, incident_id: int) -> None:
    value = FINDINGS.pack(_Head(expected=incident_id), Labels.none().stored())
    cluster.send([Message(cluster.topics.findings, value, partition=0)])


def unpack_findings(value: bytes | None, features: FeatureSets) -> Heard:
    head, arrays = FINDINGS.unpack(value)
    frauds = None
    if "frauds" in arrays:
        _, frauds = DECISIONS.unpack(arrays.pop("frauds").tobytes(), features.schema, features.find)
    return Heard(Findings(Labels.of(arrays), frauds), head.expected)
