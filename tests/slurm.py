"""A real SLURM with two nodes, `a` and `b`, on the loopback address."""

import getpass
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.commands import REPOSITORY


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _configuration(folder):
    host, user, (control, *ports) = socket.gethostname().partition(".")[0], getpass.getuser(), _free_ports(3)
    settings = {
        "ClusterName": "stoker",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": control,
        "FirstJobId": control,  # the ranks' port follows from it, and another cluster may be running
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "AuthInfo": f"socket={folder}/munge",
        "SlurmUser": user,
        "SlurmdUser": user,
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": f"{folder}/%n",
        "SlurmctldPidFile": f"{folder}/control.pid",
        "SlurmdPidFile": f"{folder}/%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
    }
    nodes = [
        f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=8 RealMemory=64000"
        for name, port in zip("ab", ports, strict=True)
    ]
    partitions = ["PartitionName=all Nodes=a,b Default=YES State=UP"]
    return "\n".join([*(f"{key}={value}" for key, value in settings.items()), *nodes, *partitions, ""])


class Cluster:
    def __init__(self, folder):
        self.environment = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "MASTER_ADDR": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "PYTHONPATH": str(REPOSITORY),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"]),
        }

    def __call__(self, *command, cwd=None, **environment):
        done = subprocess.run(
            list(map(str, command)), cwd=cwd, env=os.environ | self.environment | environment, capture_output=True
        )
        return (done.stdout + done.stderr).decode().strip()

    def states(self, job):
        return set(self("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}").split())

    def wait_until(self, condition, timeout=400):
        """Meanwhile, requeued jobs are spared their two minutes of waiting."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, self("scontrol", "show", "jobs")
            for row in self("squeue", "--noheader", "--states=PENDING", "--format=%i %r").splitlines():
                if row.endswith("BeginTime"):
                    time.sleep(1)  # a node refuses a job in the same second in which it revoked its credential
                    self("scontrol", "update", f"JobId={row.split()[0]}", "StartTime=now")
            time.sleep(0.5)

    def wait_for(self, job):
        self.wait_until(lambda: self.states(job) <= {"COMPLETED", "FAILED"})
        return self.states(job)


@contextmanager
def running_cluster():
    # Not under pytest's folders, whose paths can be too long for a socket.
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        cluster = Cluster(folder := Path(name))

        def start(*command):
            log = stack.enter_context((folder / "daemons.log").open("a"))
            process = subprocess.Popen(command, env=os.environ | cluster.environment, stdout=log, stderr=log)
            stack.callback(process.wait, 60)
            stack.callback(process.send_signal, signal.SIGTERM)

        (folder / "slurm.conf").write_text(_configuration(folder))
        (folder / "key").write_bytes(os.urandom(128))
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{flag}={folder / file}" for flag, file in files.items()))
        while not (folder / "munge").exists():
            time.sleep(0.05)
        start("slurmctld", "-D")
        for node in "ab":
            (folder / node).mkdir()
            start("slurmd", "-D", "-N", node)
        cluster.wait_until(lambda: cluster("sinfo", "--noheader", "--format=%D %T") == "2 idle")
        stack.callback(cluster, "scancel", "--signal=KILL", f"--user={getpass.getuser()}")
        yield cluster
