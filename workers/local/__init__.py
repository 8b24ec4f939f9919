"""The server of a local state: all that `run` does on Kafka, in one process and with no broker."""
