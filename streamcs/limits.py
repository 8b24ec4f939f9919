"""Limits on what is accepted from outside, each set well above real use."""

RECORD_BYTES = 256 * 1024
NESTING = 32
FIELDS = 2_000
ID_BYTES = 256
AMOUNT = 1e12
CATEGORIES_PER_FIELD = 4_096
MEMBER_BYTES = 64 * 1024 * 1024
MESSAGE_BYTES = 512 * 1024  # of what streamcs writes: half of Kafka's default limit
LOG_BYTES = 64 * 1024  # of a message in the decision log, all of which a label has to fetch
