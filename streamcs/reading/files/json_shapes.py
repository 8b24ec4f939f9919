"""Checks each JSON record's size, depth and width before it is parsed."""

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array, compiled

FINE, MAYBE_NOT_UTF8, EMPTY, TOO_LARGE, TOO_DEEP, TOO_WIDE = range(6)
# The reason and the detail for each shape that is refused.
REFUSALS = {
    EMPTY: ("empty", "the record is empty or a tombstone"),
    TOO_LARGE: ("too_large", f"the record is larger than {limits.RECORD_BYTES:,} bytes"),
    TOO_DEEP: ("too_deep", f"the record is nested more than {limits.NESTING} deep"),
    TOO_WIDE: ("too_many_fields", f"the record has more than {limits.FIELDS:,} fields"),
}
_QUOTE, _BACKSLASH, _COLON, _OPEN_BRACE, _CLOSE_BRACE = b'"\\:{}'
_BRACKET_TO_BRACE = 0x20  # the bit by which [ and ] differ from { and }
_NOT_ASCII = 0x80


@compiled
def shapes_of(starts: Array, data: Array) -> Array:
    shapes = np.zeros(len(starts) - 1, np.uint8)
    for row in range(len(shapes)):
        record = data[starts[row] : starts[row + 1]]
        # These counts include what is inside strings, which is quick, and settles nearly every record.
        brackets = colons = all_bits = 0
        for at in range(len(record)):
            brackets += (record[at] | _BRACKET_TO_BRACE) == _OPEN_BRACE
            colons += record[at] == _COLON
            all_bits |= record[at]
        if len(record) == 0:
            shapes[row] = EMPTY
        elif len(record) > limits.RECORD_BYTES:
            shapes[row] = TOO_LARGE
        elif brackets > limits.NESTING or colons > limits.FIELDS:
            shapes[row] = _shape_outside_strings(record)
        elif all_bits & _NOT_ASCII:
            shapes[row] = MAYBE_NOT_UTF8
    return shapes


@compiled
def _shape_outside_strings(record: Array) -> int:
    depth = fields = 0
    in_string = is_escaped = False
    for byte in record:
        if in_string:
            in_string = is_escaped or byte != _QUOTE
            is_escaped = byte == _BACKSLASH and not is_escaped
            continue
        in_string = byte == _QUOTE
        depth += (byte | _BRACKET_TO_BRACE) == _OPEN_BRACE
        depth -= (byte | _BRACKET_TO_BRACE) == _CLOSE_BRACE
        fields += byte == _COLON
        if depth > limits.NESTING:
            return TOO_DEEP
        if fields > limits.FIELDS:
            return TOO_WIDE
    return MAYBE_NOT_UTF8
