"""Our encoding of records in bulk, against kafka-python's own."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamcs_workers.kafka.bulk import Bulk, encode
from streamcs_workers.kafka.cluster import abandon
from streamcs_workers.kafka.record_batches import decode, split

BYTES = st.none() | st.binary(max_size=9) | st.just(b"long" * 60)
HEADERS = st.lists(st.tuples(st.text(max_size=3), BYTES), max_size=2)


def clients_batch(rows):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for offset, row in enumerate(rows):
        builder.append(offset, 5, *row)
    return bytes(builder.build())


@given(
    st.lists(st.tuples(BYTES, BYTES, HEADERS), min_size=2, max_size=80), st.sampled_from([1, 500, 1 << 20])
)
def test_batches_have_the_clients_bytes_and_keep_each_partitions_order(rows, batch_bytes):
    read = decode(list(split(clients_batch(rows), ())), "topic", 0)
    records = Bulk(read.key, read.value, read.headers)[1:]  # a slice has an offset into its buffers
    partitions = np.arange(len(records)) % 2
    unwritten = [rows[1::2], rows[2::2]]
    for batch in encode(records, partitions, batch_bytes):
        expected = clients_batch(unwritten[batch.partition][: batch.rows])
        del unwritten[batch.partition][: batch.rows]
        assert batch.data.tobytes() == expected[DefaultRecordBatchBuilder.HEADER_STRUCT.size :]
        assert batch.rows == 1 or len(batch.data) <= batch_bytes
    assert unwritten == [[], []]


@given(st.lists(st.binary(max_size=40), min_size=1))
def test_a_key_goes_to_the_partition_that_the_client_would_choose(keys):
    expected = [(murmur2(key) & 0x7FFFFFFF) % 1009 for key in keys]
    assert Bulk.of_values(pa.array(keys), keys).partitions(1009).tolist() == expected


def test_a_broker_takes_them_compressed_and_between_single_records(deploy):
    site = deploy(partitions=3)
    topic = site.topics.transactions
    producer = site.cluster.new_producer(compression_type="lz4", batch_size=2000)
    site.callback(abandon, producer)
    values = [b"%d" % number for number in range(1000)]
    keys = [f"card {number % 7}" for number in range(1000)]
    producer.send(topic, values[0], keys[0].encode())
    producer.send_bulk(topic, Bulk.of_values(pa.array(keys[1:-1]), values[1:-1]))
    producer.send(topic, values[-1], keys[-1].encode())
    producer.flush()
    stored = site.read(topic)
    for card in range(7):
        assert [record.value for record in stored if record.key == b"card %d" % card] == values[card::7]
