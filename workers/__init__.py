"""The application: the workers, their Kafka loop, metrics and the command line."""
