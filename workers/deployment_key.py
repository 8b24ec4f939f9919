"""Finds the key of a deployment's hashes, where `hash_key` is not set.

A new deployment always gets one. Its settings may hash card numbers without saying so, and the key can
never change afterwards.
"""

import logging
from contextlib import suppress

from streamcs.columns.hashing import Hasher
from streamcs.intake.hash_key import with_new_key
from streamcs.progress import Progress

from .errors import Failure
from .kafka.cluster import Cluster
from .kafka.reader import Reader
from .settings import WorkerSettings

_log = logging.getLogger(__name__)


class _LoggedWarnings(Progress):
    def warn(self, message: str) -> None:
        _log.warning("%s", message)


def with_first_key(cluster: Cluster, is_from_earlier_release: bool) -> WorkerSettings:
    """The settings for a deployment that has no stored feature set to say which key it has."""
    if is_from_earlier_release or rules_have_key(cluster, ""):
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
    """Whether there are rules or lists, and they were stored with this key. A change's header names it."""
    with suppress(Failure), Cluster(cluster.settings) as own:
        for records in Reader(own, cluster.topics.rules).read_all():
            return Hasher(hash_key).check.encode() in (records.value[0].as_py() or b"")
    return False
