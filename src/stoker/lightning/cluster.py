"""Which processes are the ranks, and how they meet. By itself, Lightning may use fewer devices than were asked for."""

import os
import time
import uuid

import torch.distributed
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from torch.distributed.rendezvous import rendezvous

from stoker.base import jobs, ranks
from stoker.base.errors import ConfigError, StokerError
from stoker.lightning.lightning_private import SlurmWithAnyTasks

_FIRST_PORT, _PORTS, _PORTS_BETWEEN_STEPS = 15000, 10000, 1009


def environment(nodes: int) -> list[ClusterEnvironment]:
    """The plugin for a trainer, if it needs one."""
    if not jobs.in_slurm() or jobs.in_torchrun():
        return []
    if jobs.slurm_tasks() > 1:
        return [_Tasks()]
    if nodes > 1 and "NODE_RANK" not in os.environ:
        raise ConfigError(
            f"trainer.num_nodes={nodes}, but SLURM started this command once. "
            f"Start it with: srun --nodes={nodes} --ntasks-per-node=DEVICES stoker ..."
        )
    return [LightningEnvironment()]  # which starts the other ranks itself


def meet_afresh(backend: str) -> None:
    """Under torchrun, start the process group with keys of its own.

    torchrun keeps its store over a restart, and ranks that read their dead peers' addresses there would hang.
    """
    if not int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)) or torch.distributed.is_initialized():
        return
    store, rank, world_size = next(rendezvous("env://", timeout=ranks.timeout))
    store.set_timeout(ranks.timeout)
    prefix = uuid.uuid4().hex
    if rank:
        store.set(f"stoker/asks/{rank}", prefix)
        prefix = store.get(f"stoker/answers/{prefix}").decode()
        store.set(f"{prefix}/knows/{rank}", "yes")
    deadline = time.monotonic() + ranks.timeout.total_seconds()
    for other in () if rank else range(1, world_size):
        while not store.check([f"{prefix}/knows/{other}"]):  # the question may still be a dead rank's
            if time.monotonic() > deadline:
                raise StokerError(f"Rank {other} has not started in {ranks.timeout.total_seconds():g} s.")
            store.set(f"stoker/answers/{store.get(f'stoker/asks/{other}').decode()}", prefix)
            time.sleep(0.01)
    own = torch.distributed.PrefixStore(prefix, store)  # type: ignore[attr-defined]
    torch.distributed.init_process_group(backend, store=own, rank=rank, world_size=world_size, timeout=ranks.timeout)


class _Tasks(SlurmWithAnyTasks):
    """Each task of a step is a rank."""

    def __init__(self) -> None:
        super().__init__(auto_requeue=False)
        job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ.get("SLURM_STEP_ID", 0))
        os.environ.setdefault("MASTER_PORT", str(_FIRST_PORT + (job + step * _PORTS_BETWEEN_STEPS) % _PORTS))

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        tasks, nodes = self.world_size(), int(os.environ.get("SLURM_NNODES", num_nodes))
        if (tasks, nodes) != (num_devices * num_nodes, num_nodes):
            raise ConfigError(
                f"SLURM started {tasks} tasks on {nodes} node(s), but trainer.devices={num_devices} and "
                f"trainer.num_nodes={num_nodes}. Give srun --nodes={num_nodes} --ntasks-per-node={num_devices}, "
                f"or set trainer.devices={max(tasks // nodes, 1)} trainer.num_nodes={nodes}."
            )

    def world_size(self) -> int:
        return jobs.slurm_tasks()
