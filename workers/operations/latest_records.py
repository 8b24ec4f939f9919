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
_FEWEST_PER_PARTITION = 50


def latest_records(cluster: Cluster) -> Records:
    """About as many from the end of each partition."""
    reader = Reader(cluster, cluster.topics.incoming)
    per_partition = max(_FEWEST_PER_PARTITION, _RECORDS // reader.partitions)
    batches = [NO_RECORDS]
    for partition, (start, end) in enumerate(zip(reader.starts(), reader.ends(), strict=True)):
        batches += reader.read(partition, max(start, end - per_partition), end)
    return Records.concat(batches)


def give_up(seconds: float) -> None:
    """The pause between tries of the Schema Registry. Unlike a worker, a command soon gives up."""
    if seconds > 2:
        raise Failure("The Schema Registry does not answer. Check registry_url.")
    time.sleep(seconds)


def sample_topic(cluster: Cluster) -> Sample:
    """A sample from which `init` can guess the settings."""
    topic = cluster.topics.incoming
    settings = cluster.settings
    registry = Registry(settings, give_up) if settings.registry_url else None
    decoder = RecordDecoder(named=named_fields(settings))
    fields, rows, rejects = decode_records(latest_records(cluster), decoder, registry)
    if not len(rows):
        cause = f": {rejects[0].detail}. For Avro or Protobuf, set registry_url" if rejects else ""
        raise InputError(f"{topic} has no record that can be read{cause}.")
    return take_sample(chosen([Sheet(topic, fields, rows)], settings))
