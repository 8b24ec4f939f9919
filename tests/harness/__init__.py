"""Real servers and real processes, for the tests, the fault runs and the benchmarks."""
