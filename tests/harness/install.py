"""Fills the tests' cache with Kafka's jars and the earlier releases: python -m tests.harness.install

A test that finds one missing installs it, but then spends its own time limit on that.
"""

from concurrent.futures import ThreadPoolExecutor

from tests.harness.broker import jars
from tests.harness.release import RELEASES, installed

if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(jars), *(threads.submit(installed, commit) for commit in RELEASES)]
    for job in jobs:
        job.result()
