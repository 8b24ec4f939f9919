"""The workers of a fault run, and all that is done to them and to their brokers."""

import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from tests.harness import proxy
from tests.harness.processes import children_of, free_port, is_running, spawn, wait_for

ROLES = ("rekeyer", "scorer", "labeller", "watcher", "trainer")


class Faults:
    def __init__(self, site, brokers, traffic, seed):
        self._site = site
        self._brokers = brokers
        self._traffic = traffic
        self._random = random.Random(seed)
        self._session = site.settings.session_timeout.total_seconds()
        self._state = site.folder / "state"
        self._state.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", self._state]
        self._has_own_disk = subprocess.run(mount, capture_output=True).returncode == 0
        if self._has_own_disk:
            site.callback(subprocess.run, ["umount", "--lazy", self._state])
        self.workers = {role: [self._start(role)] for role in (*ROLES, "gateway")}
        self.recoveries = defaultdict(list)

    def settle(self):
        """No worker may end by itself."""

        def all_ready():
            workers = [worker for some in self.workers.values() for worker in some]
            for worker in workers:
                assert worker.process.poll() is None, worker.log
            return all(worker.status("/readyz") == 200 for worker in workers)

        wait_for(all_ready, "the workers to be ready", 180)

    def kill(self, role):
        time.sleep(self._random.random() / 2)
        killed = time.monotonic()
        self._replace(self._choose(role))
        self.settle()
        self.recoveries[role].append(time.monotonic() - killed)

    def kill_run(self):
        """`streamcs run` takes over from all the workers, and is killed while it works."""
        separate = [worker for some in self.workers.values() for worker in some]
        for worker in separate:
            worker.kill()
        run = self._site.start("run", "--state-dir", self._state).ready()
        run.reaches(1, "trainer_active").reaches_at_least(1, "ledger_transactions", kind="transactions")
        run.reaches_at_least(run.metric("transactions_total") + 200, "transactions_total")
        time.sleep(self._random.random() / 2)
        children = children_of(run.process.pid)
        assert len(children) >= len(ROLES)
        run.kill()
        wait_for(lambda: not any(map(is_running, children)), "its workers to die with it", 10)
        self._replace(*separate)

    def scale(self, role):
        """From one worker to two, or back."""
        workers = self.workers[role]
        if len(workers) == 1:
            return workers.append(self._start(role))
        (leaving := workers.pop(self._random.randrange(2))).stop()
        return self._end(leaving)

    def freeze(self, role):
        """It sleeps past its session, and wakes as a zombie."""
        self._suspend(self._choose(role).process)

    def cut_network(self, role):
        """Its packets are held for longer than its session, and then arrive."""
        self._suspend(self._choose(role).proxy)

    def delete_offsets(self, role):
        group = f"{self._site.settings.prefix}.{role}"

        def is_gone():
            with suppress(KafkaError), self._admin() as admin:
                admin.delete_groups([group])
                return not admin.list_group_offsets(group)[group]

        for worker in self.workers[role]:
            worker.kill()
        wait_for(is_gone, f"the offsets of {group} to go")
        self._replace(*self.workers[role])

    def delete_files(self):
        """Under a running labeller, which is then killed."""
        self._files()
        shutil.rmtree(self._state / self._site.settings.prefix, ignore_errors=True)
        time.sleep(1)
        self._replace(self._choose("labeller"))

    def corrupt_files(self):
        """Under a running labeller, which has to notice."""
        labellers = self.workers["labeller"]

        def is_noticed():
            with suppress(FileNotFoundError), self._random.choice(self._files()).open("r+b") as file:
                file.seek(self._random.randrange(file.seek(0, 2) + 1) // 2)
                file.truncate() if self._random.random() < 0.3 else file.write(self._random.randbytes(2000))
            time.sleep(1)
            return sum(worker.log.count("is corrupt") for worker in labellers) > before

        before = sum(worker.log.count("is corrupt") for worker in labellers)
        wait_for(is_noticed, "a labeller to notice")

    def fill_disk(self):
        """A labeller says so and exits. Where no disk can be mounted, its files may not grow instead."""
        labellers = self.workers["labeller"]
        ballast = self._state / "ballast"
        if self._has_own_disk:
            with suppress(OSError), ballast.open("wb", 0) as file:
                while file.write(bytes(1 << 20)):
                    pass
        for worker in () if self._has_own_disk else labellers:
            resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        self._traffic.send(7 * self._site.settings.cases_in_memory)
        for worker in labellers:
            assert worker.process.wait(90) != 0
            assert "No space left on device. Nothing is lost." in worker.log or not self._has_own_disk, (
                worker.log
            )
        ballast.unlink(missing_ok=True)
        self._replace(*labellers)

    def kill_leader(self):
        with self._admin() as admin:
            (topic,) = admin.describe_topics([self._site.topics.decisions])
        self._restart(self._random.choice(topic["partitions"])["leader_id"], "kill")

    def kill_coordinator(self):
        """That of the transactions of a scorer that is running."""
        name = f"{self._site.settings.prefix}.scorer"

        def coordinators():
            listed = admin.list_transactions(state_filters=["Ongoing"])
            return [
                node for node, some in listed.items() if any(name in one.transactional_id for one in some)
            ]

        with self._admin() as admin:
            node, *_ = wait_for(coordinators, "an open transaction", pause=0.01)
        self._restart(node, "kill")

    def restart_broker(self, node):
        self._restart(node, "stop")

    def _admin(self):
        """A new client each time, since one goes on asking the brokers that it first found."""
        return KafkaAdminClient(bootstrap_servers=self._brokers.address)

    def _restart(self, node, how):
        getattr(broker := self._brokers.nodes[node - 1], how)()
        broker.start()
        self._brokers.wait_until_in_sync()

    def _start(self, role):
        port = free_port()
        relay = spawn([sys.executable, proxy.__file__, port], self._site.folder / "proxy.log")
        self._site.callback(relay.kill)
        worker = self._site.start(
            role, "--state-dir", self._state, STREAMCS_KAFKA=f"proxy_url=http://127.0.0.1:{port}"
        )
        worker.proxy = relay
        return worker

    def _end(self, worker):
        worker.kill()
        worker.proxy.kill()
        worker.proxy.wait()

    def _replace(self, *workers):
        for worker in workers:
            self._end(worker)
            peers = self.workers[worker.role]
            peers[peers.index(worker)] = self._start(worker.role)

    def _choose(self, role):
        """Not one that is standing by."""
        workers = self.workers[role]
        busy = [worker for worker in workers if "streamcs_consumer_lag_records{" in worker.exposition()]
        return self._random.choice(busy or workers)

    def _suspend(self, process):
        process.send_signal(signal.SIGSTOP)
        time.sleep(self._session * (1.2 + self._random.random()))
        process.send_signal(signal.SIGCONT)

    def _files(self):
        while not (files := sorted(self._state.rglob("*.cases"))):
            self._traffic.send(self._site.settings.cases_in_memory)
            time.sleep(0.5)
        return files
