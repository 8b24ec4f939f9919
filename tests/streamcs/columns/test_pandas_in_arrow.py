import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet

PROGRAM = """
import sys
from pathlib import Path
from streamcs.columns.pandas_in_arrow import keep_pandas_out

keep_pandas_out()
from streamcs.reading.files.tables import read_parquet

for name in ("us", "ns"):
    (sheet,) = read_parquet(Path(name), name)
    print(sheet.fields["time"][0].as_py(), "pandas" in sys.modules)
"""


def test_pandas_is_imported_only_for_nanoseconds():
    for unit in ("us", "ns"):
        pyarrow.parquet.write_table(pa.table({"time": pa.array([1], pa.timestamp(unit))}), unit)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).splitlines() == [
        "1970-01-01 00:00:00.000001 False",
        "1970-01-01 00:00:00.000000001 True",
    ]
