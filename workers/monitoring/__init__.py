"""What a running worker shows: metrics, health checks and log lines."""
