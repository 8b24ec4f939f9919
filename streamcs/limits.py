"""Limits on what is accepted from outside, each set well above real use."""

RECORD_BYTES = 256 * 1024
LINE_BYTES = 2 * 1024 * 1024  # of a file that is not JSON
DOCUMENT_BYTES = 256 * 1024 * 1024  # of a JSON array or page, which is read whole
NESTING = 32
FIELDS = 2_000
ID_BYTES = 256
AMOUNT = 1e12
CATEGORIES_PER_FIELD = 4_096
OWN_KEYS = 20_000_000  # values of the first entity, past which the quietest are forgotten
SHARED_KEYS = 1_000_000  # and those of a shared entity
RECENT_PAYMENTS = 1_000_000  # that a partition remembers for an hour, to know their retries
RULES = 1_000
CONDITION_LENGTH = 10_000
LIST_ENTRIES = 10_000_000
MEMBER_BYTES = 64 * 1024 * 1024
MESSAGE_BYTES = 512 * 1024  # of what streamcs writes: half of Kafka's default limit
LOG_BYTES = 256 * 1024  # of a message in the decision log, all of which a label has to fetch
