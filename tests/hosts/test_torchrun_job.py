import socket
from pathlib import Path

import pytest

TRAINING = Path(__file__).with_name("training.py")


@pytest.mark.statistical
def test_two_hosts_write_a_bundle_each_and_the_report_names_each_steps_straggler(new_shell):
    shell = new_shell()

    def host(node, port):
        return shell.started(
            *("-m", "profspec", "run", "-q", "--set", "sampling.rate_hz=200", "-o", f"{node}.pspec", "--"),
            *(shell.interpreter, "-m", "torch.distributed.run", "--nnodes", 2, "--node-rank", node),
            *("--master-addr", "127.0.0.1", "--master-port", port, "--local-addr", "127.0.0.1", TRAINING),
            GLOO_SOCKET_IFNAME="lo",
            OMP_NUM_THREADS="1",
        )

    # Bound but not listening, it keeps the port from other tests and lets torchrun have it.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        with host(0, port) as first, host(1, port) as second:
            shell.finish(first)
            shell.finish(second)

    report = shell.report("0.pspec", "1.pspec")
    job = report["job"]
    assert report["health"]["complete"]
    assert [row["rank"] for row in job["ranks"]] == [0, 1]
    assert sorted(row["rank"] for row in report["processes"] if "rank" in row) == [0, 0, 1, 1]
    for name, late in (("ddp", [1, 0, 1]), ("all_reduce", [0, 1])):
        assert [step.get("straggler") for step in job["steps"] if step["name"] == name] == late
    assert [row["straggled"] for row in job["ranks"]] == [2, 3]
