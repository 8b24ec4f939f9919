"""JSON records to Arrow columns: streamcs's decoder against the parsers alone."""

import io
import json

import msgspec
import pyarrow as pa
import pyarrow.json
import simdjson

from benchmarks.measuring import cpu_time, ratio, show, spread
from streamcs.intake.intake import Intake
from streamcs.reading.files.json_records import RecordDecoder

ROUNDS, ROWS = 7, 5_000


def parsers(dataset):
    """simdjson makes no columns, so its time is a floor."""
    names = Intake(dataset.run.schema, dataset.run.settings).fields
    rows = json.loads(dataset.frame[-ROWS:].to_json(orient="records", date_format="iso"))
    records = [msgspec.json.encode({name: it for name, it in row.items() if it is not None}) for row in rows]
    values, lines, decoder, simd = (
        pa.array(records),
        b"\n".join(records),
        RecordDecoder(names),
        simdjson.Parser(),
    )
    schema = pa.schema({name: column.type for name, column in decoder.decode(values).fields.items()})
    options = (
        pyarrow.json.ReadOptions(use_threads=False, block_size=1 << 26),
        pyarrow.json.ParseOptions(schema, False, "ignore"),
    )
    typed = msgspec.json.Decoder(
        msgspec.defstruct("Record", [(name, int | float | str | None, None) for name in names], gc=False)
    )
    methods = {
        "streamcs, with its checks": lambda: decoder.decode(values),
        "Arrow's reader, given the types": lambda: pyarrow.json.read_json(io.BytesIO(lines), *options),
        "msgspec alone, typed": lambda: [
            *map(pa.array, zip(*map(msgspec.structs.astuple, map(typed.decode, records)), strict=True))
        ],
        "simdjson, only parsing": lambda: all(map(bool, map(simd.parse, records))),
    }
    micros = {name: [] for name in methods}
    for _ in range(ROUNDS):
        for name, method in methods.items():
            micros[name].append(cpu_time(method, 5) / ROWS * 1e6)
    show(
        f"JSON on {dataset.name}",
        ("Parser", "µs a record"),
        [(name, spread(it)) for name, it in micros.items()],
    )
    ours, arrow, *_ = micros.values()
    return {"json_vs_arrow": ratio(arrow, ours)}
