"""Which processes are the ranks under SLURM. By itself, Lightning may use fewer devices than were asked for."""

import os

from pytorch_lightning.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment

from stoker.base import jobs
from stoker.base.errors import ConfigError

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


class _Tasks(SLURMEnvironment):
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

    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning would refuse `--ntasks`, which says as much as `--ntasks-per-node`."""
