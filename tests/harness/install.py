"""Fills the tests' cache with Kafka, Debezium and the earlier releases: python -m tests.harness.install

A test that finds one missing installs it, but then spends its own time limit on that.
"""

from concurrent.futures import ThreadPoolExecutor

from tests.harness.broker import jars
from tests.harness.debezium import POM
from tests.harness.release import RELEASES, installed


def fetch_jars():
    """One after the other, since Maven does not lock its local repository."""
    jars()
    jars(POM)


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(fetch_jars), *(threads.submit(installed, commit) for commit in RELEASES)]
    for job in jobs:
        job.result()
