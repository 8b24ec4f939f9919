"""The labeller worker, what it keeps for each partition, and how it reads labels and replays them."""
