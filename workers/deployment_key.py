"""Finds the key of a deployment's hashes, where `hash_key` is not set.

A new deployment gets one. Its settings may hash card numbers without saying so, and the key can
never change afterwards.
"""

import logging
import re
from contextlib import suppress

from streamcs.columns.hashing import Hasher
from streamcs.intake.hash_key import with_new_key
from streamcs.progress import Progress

from .errors import Failure
from .kafka.cluster import Cluster
from .kafka.reader import Reader
from .kafka.topic_names import MEMBERS
from .settings import WorkerSettings

_log = logging.getLogger(__name__)


class _LoggedWarnings(Progress):
    def warn(self, message: str) -> None:
        _log.warning("%s", message)


def with_first_key(cluster: Cluster, is_from_earlier_release: bool) -> WorkerSettings:
    """The settings for a deployment that has no stored feature set to say which key it has."""
    if is_from_earlier_release or rules_have_key(cluster, ""):
        return cluster.settings
    # Members of a site that has no key, shared or imported, are of use only without one.
    if may_be_unkeyed(_first_value(cluster, cluster.topics.models, MEMBERS)):
        return cluster.settings
    return with_new_key(cluster.settings, _LoggedWarnings())


def has_stored_work(cluster: Cluster) -> bool:
    """Whether a worker has stored anything, as far as this user may see."""
    for topic in (cluster.topics.state, cluster.topics.decisions):
        with suppress(Failure), Cluster(cluster.settings) as own:
            if any(Reader(own, topic).ends()):
                return True
    return False


def rules_have_key(cluster: Cluster, hash_key: str) -> bool:
    """Whether there are rules or lists, and they were stored with this key."""
    return was_made_with(_first_value(cluster, cluster.topics.rules, partition=0), hash_key)


def was_made_with(stored: bytes, hash_key: str) -> bool:
    """For a change to the rules, a member or an export. The header of each has its key's check."""
    return Hasher(hash_key).check.encode() in stored


def may_be_unkeyed(members: bytes) -> bool:
    """For a member or an export. Those of version 0.1 do not say whether they had a key."""
    says_nothing = bool(members) and not re.search(rb'"hash_check":"\w', members)
    return says_nothing or was_made_with(members, "")


def _first_value(cluster: Cluster, topic: str, partition: int) -> bytes:
    """Empty if there is none, or if this user may not see the topic."""
    with suppress(Failure), Cluster(cluster.settings) as own:
        reader = Reader(own, topic)
        for records in reader.read(partition, reader.starts()[partition], reader.ends()[partition]):
            for record in records:
                if record.value:
                    return record.value
    return b""
