"""The latest records of the user's topic, for judging settings against."""

import time

from streamcs.errors import InputError
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.reading.files.sheet import Sheet
from streamcs.reading.inference.sample import Sample, chosen, take_sample
from streamcs.schema import named_fields

from ..errors import Failure
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..kafka.records import NO_RECORDS, Records
from ..messages.intake import decode_records
from ..messages.schema_registry import Registry

_RECORDS = 5_000


def latest_records(cluster: Cluster) -> Records:
    reader = Reader(cluster, cluster.topics.incoming)
    each = max(50, _RECORDS // reader.partitions)
    ranges = enumerate(zip(reader.starts(), reader.ends(), strict=True))
    batches = [some for at, (start, end) in ranges for some in reader.read(at, max(start, end - each), end)]
    return Records.concat([NO_RECORDS, *batches])


def give_up(seconds: float) -> None:
    """A command, unlike a worker, does not wait out an outage."""
    if seconds > 2:
        raise Failure("The Schema Registry does not answer. Check registry_url.")
    time.sleep(seconds)


def sample_topic(cluster: Cluster) -> Sample:
    topic, settings = cluster.topics.incoming, cluster.settings
    registry = Registry(settings, give_up) if settings.registry_url else None
    fields, rows, rejects = decode_records(
        latest_records(cluster), RecordDecoder(named=named_fields(settings)), registry
    )
    if not len(rows):
        cause = f": {rejects[0].detail}. For Avro or Protobuf, set registry_url" if rejects else ""
        raise InputError(f"{topic} has no record that can be read{cause}.")
    return take_sample(chosen([Sheet(topic, fields, rows)], settings))
