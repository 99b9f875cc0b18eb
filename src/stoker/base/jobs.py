"""What SLURM and torchrun tell a process through its environment."""

import os
import socket

import psutil


def in_slurm() -> bool:
    return "SLURM_JOB_ID" in os.environ


def in_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_rank() -> bool:
    """Known before the ranks have met."""
    names = ("RANK",) if "RANK" in os.environ else ("LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in names)


def slurm_tasks() -> int:
    """How many copies of this command srun started. A batch script has its job's number, and is still only one."""
    is_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    name, tasks = os.environ.get("SLURM_JOB_NAME"), os.environ.get("SLURM_STEP_NUM_TASKS")
    is_shell = name in ("bash", "interactive") and tasks is None
    # `srun --ntasks=4 --pty bash` names its job so, and only its first task has a terminal to type in.
    is_typed = name in ("bash", "zsh") and "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_STEP_ID") == "0"
    return 1 if is_script or is_shell or is_typed else int(tasks or os.environ.get("SLURM_NTASKS", "1"))


def slurm_job() -> str:
    """The name by which `scontrol` knows it."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def starter() -> str:
    """Names one start of a command: torchrun's agent, whatever it restarts, or srun's step, or this process."""
    if slurm_tasks() > 1:
        return f"step {os.environ.get('SLURM_STEP_ID')}"
    process = psutil.Process()
    for parent in process.parents() if in_torchrun() else []:
        process = parent
        if not _is_under_torchrun(parent):
            break
    return f"{socket.gethostname()} {process.pid} {process.create_time():.0f}"


def _is_under_torchrun(process: psutil.Process) -> bool:
    try:
        return "TORCHELASTIC_RUN_ID" in process.environ()
    except psutil.Error:
        return False


def cpus_of_rank(usable: int, ranks_on_node: int) -> int:
    """This rank's share of the job's CPUs, of which this process may use `usable`."""
    in_task = 1 if slurm_tasks() > 1 and not in_torchrun() else ranks_on_node
    tasks_on_node = ranks_on_node // in_task
    on_node = int(os.environ.get("SLURM_CPUS_ON_NODE", usable))
    return min(usable, int(os.environ.get("SLURM_CPUS_PER_TASK", 0)) or on_node // tasks_on_node) // in_task
