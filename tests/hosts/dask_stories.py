"""Stories of real Dask clusters on loopback. Each leaves bundles, and prints what the program itself saw."""

import asyncio
import concurrent.futures
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask
import distributed

import profspec
from profspec.integrations.dask import ClusterSession

PROFILE = {"data_families": ["stack_samples", "host_execution_events"], "sampling": {"rate_hz": 200}}
LOCAL = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
WORKER = """
import asyncio, sys, time
import distributed
address, name = sys.argv[1:]
if name == "shifted":  # A time namespace leaves the wall clock alone.
    real = time.time_ns
    time.time_ns = lambda: real() - 3600 * 10**9
if name == "bare":
    sys.modules["profspec"] = None
async def main():
    async with distributed.Worker(
        address, name=name, nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=0
    ) as worker:
        await worker.finished()
asyncio.run(main())
"""
seen = {}


def burn(seconds):
    began = time.thread_time()
    with profspec.op("inside"):
        while time.thread_time() - began < seconds:
            pass
    return time.thread_time() - began


def add(left, right):
    return left + right


def fail():
    raise ValueError("as planned")


async def nap():
    await asyncio.sleep(0.01)
    return "rested"


def delegate():
    with distributed.worker_client() as client:
        return client.submit(add, 20, 22).result()


def traces():
    """What a session may have left in a worker."""
    import distributed

    sessions = getattr(sys.modules.get("profspec.capture.open_sessions"), "_members", ())
    return len(sessions), type(distributed.worker._run_task).__name__


def add_executor(dask_worker):
    class Inline(concurrent.futures.Executor):
        def submit(self, function, *arguments):
            future = concurrent.futures.Future()
            future.set_result(function(*arguments))
            return future

    dask_worker.executors["inline"] = Inline()


def break_capture():
    for recorder in sys.modules["profspec.integrations._dask.tasks"].recorders.values():
        recorder.fail("a producer broke")


def expire_lease(dask_worker):
    for name, plugin in dask_worker.plugins.items():
        if name.startswith("profspec"):
            plugin.attendant._give_up()


class Cluster(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.scheduler = self.enter_context(distributed.LocalCluster(n_workers=0, **LOCAL))
        self.client = self.enter_context(distributed.Client(self.scheduler))
        self.processes = {}

    def start(self, name, *wrapper, **variables):
        # With -E a worker is no captured child of the client, as on another host it would not be.
        command = [*wrapper, sys.executable, "-E", "-c", WORKER, self.scheduler.scheduler_address, name]
        os.mkdir(name)
        process = self.processes[name] = subprocess.Popen(command, cwd=name, env=os.environ | variables)
        self.callback(process.wait)
        self.callback(process.kill)
        seen.setdefault("pids", {})[name] = process.pid

    def addresses(self):
        return {each.name: address for address, each in list(self.scheduler.scheduler.workers.items())}

    def plugins(self):
        return [name for name in list(self.scheduler.scheduler.worker_plugins) if "profspec" in name]

    def await_workers(self, *names):
        while set(self.addresses()) != set(names):
            assert all(self.processes[name].poll() is None for name in names)
            time.sleep(0.01)
        for name in names:
            self.on(name, abs, 0)
        seen.setdefault("addresses", {}).update(self.addresses())

    def on(self, name, function, *arguments):
        return self.client.submit(function, *arguments, workers=[name], pure=False).result()


def apart():
    with Cluster() as cluster:
        client = cluster.client
        for name in ("steady", "doomed"):
            cluster.start(name)
        cluster.start("disabled", PROFSPEC_DISABLE="1")
        cluster.await_workers("steady", "doomed", "disabled")

        Path("kept.pspec").write_text("precious")
        try:
            ClusterSession(client, PROFILE, output="kept.pspec", overwrite=True).begin()
        except profspec.UnsupportedSelectionError as error:
            seen["refusal"] = str(error)
        seen["after refusal"] = [traces(), *client.run(traces).values()]
        client.retire_workers([cluster.addresses()["disabled"]])
        cluster.await_workers("steady", "doomed")

        with ClusterSession(client, PROFILE, output="work.pspec"):
            with profspec.run("outer"), profspec.run("burning"):
                seen["burnt"] = cluster.on("steady", burn, 0.2)
            with profspec.run("graph"):
                seen["sum"] = dask.delayed(add)(dask.delayed(add)(1, 2), dask.delayed(add)(3, 4)).compute()
            with profspec.run("failing"):
                try:
                    cluster.on("steady", fail)
                except ValueError as error:
                    seen["error"] = str(error)
            with profspec.run("napping"):
                seen["nap"] = cluster.on("steady", nap)
            with profspec.run("delegating"):
                seen["delegated"] = cluster.on("steady", delegate)
            cluster.on("steady", pow, 2, 3)
        seen["after end"] = [traces(), *client.run(traces).values()]

        with ClusterSession(client, PROFILE, output="changes.pspec") as session:
            cluster.start("late")
            cluster.start("bare")
            cluster.await_workers("steady", "doomed", "late", "bare")
            for name in ("doomed", "late", "bare"):
                with profspec.run(name):
                    cluster.on(name, add, 1, 2)
                if name == "doomed":
                    session.flush()
                    seen["flushed"] = [
                        op["name"] for op in profspec.open(session.path).report("doomed")["ops"]
                    ]
            client.retire_workers([cluster.addresses()["late"]])
            cluster.processes["late"].wait()
            cluster.processes["doomed"].send_signal(signal.SIGKILL)
            cluster.await_workers("steady", "bare")
        seen["plugins"] = cluster.plugins()

        client.retire_workers([cluster.addresses()["bare"]])
        cluster.await_workers("steady")
        try:
            with ClusterSession(client, PROFILE, output="failed.pspec"):
                client.run(add_executor)
                with dask.annotate(executor="inline"):
                    cluster.on("steady", abs, 1)
                client.run(break_capture)
        except profspec.SessionFailedError as error:
            seen["failure"] = str(error)

        hasty = distributed.Client(cluster.scheduler, set_as_default=False)
        with ClusterSession(hasty, PROFILE, output="cut.pspec"):
            hasty.close()
        client.run(expire_lease)
        while cluster.plugins():
            time.sleep(0.01)
        seen["after silence"] = list(client.run(traces).values())


def shifted():
    with Cluster() as cluster:
        cluster.start("shifted", *sys.argv[2:])
        cluster.await_workers("shifted")
        with ClusterSession(cluster.client, PROFILE, output="shifted.pspec"), profspec.run("request"):
            seen["burnt"] = cluster.on("shifted", burn, 0.3)


def local():
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, **LOCAL) as cluster,
        distributed.Client(cluster) as client,
        ClusterSession(client, PROFILE, output="child.pspec"),
    ):
        cluster.scale(1)
        with profspec.run("request"):
            client.gather(client.map(abs, range(5)))
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **LOCAL) as cluster:
        client = distributed.Client(cluster)
        with (
            ClusterSession(client, PROFILE, output="threads.pspec"),
            ClusterSession(client, PROFILE, output="second.pspec"),
            profspec.run("request"),
        ):
            client.gather(client.map(abs, range(5)))
            seen["burnt"] = client.submit(burn, 0.1).result()
        rotated = PROFILE | {"output": {"rotate_size": "1 MiB"}}
        with ClusterSession(client, PROFILE, output="closed.pspec"):
            client.close()
        try:
            ClusterSession(client, rotated, output="never.pspec").begin()
        except profspec.UnsupportedSelectionError as error:
            seen["refusal"] = str(error)


if __name__ == "__main__":
    # A busy machine must not look like a dead worker.
    dask.config.set({"distributed.scheduler.worker-ttl": None, "distributed.comm.timeouts.connect": "120s"})
    globals()[sys.argv[1]]()
    print(json.dumps(seen))
