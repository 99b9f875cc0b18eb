"""What SLURM and torchrun tell a process through its environment."""

import os
import socket

import psutil


def in_slurm() -> bool:
    return "SLURM_JOB_ID" in os.environ


def in_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first_rank() -> bool:
    """Whether this process is rank 0. It is known before the ranks have met."""
    names = ("RANK",) if "RANK" in os.environ else ("LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in names)


def slurm_tasks() -> int:
    """How many copies of this command srun started. A batch script or a shell has its job's number, and is one."""
    is_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    if is_script or not os.environ.keys() & {"SLURM_PROCID", "SLURM_STEP_ID"} or _is_typed_in_a_task():
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1"))


def _is_typed_in_a_task() -> bool:
    """Of the tasks of `srun --ntasks=4 --pty bash`, only the first has a terminal to type in."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        program, *arguments = psutil.Process(int(os.environ["SLURM_TASK_PID"])).cmdline()
    except (KeyError, ValueError, psutil.Error):  # out of sight, as from a container. srun names a job after it.
        program, arguments = os.environ.get("SLURM_JOB_NAME", ""), []
    return program.endswith("sh") and all(argument.startswith("-") for argument in arguments)


def nccl_interface() -> str | None:
    """The first working network interface that `NCCL_SOCKET_IFNAME` allows.

    That is a list of prefixes, or after `=` of whole names. With `^` in front, it lists those not to use.
    """
    setting = os.environ.get("NCCL_SOCKET_IFNAME", "")
    names = [name for name in setting.lstrip("^=").split(",") if name]
    states, has_whole_names = psutil.net_if_stats(), "=" in setting[:2]
    for interface, addresses in psutil.net_if_addrs().items() if names else ():
        is_listed = interface in names if has_whole_names else interface.startswith(tuple(names))
        has_address = any(own.family in (socket.AF_INET, socket.AF_INET6) for own in addresses)
        works = has_address and interface in states and states[interface].isup
        if works and (not is_listed and interface != "lo" if setting.startswith("^") else is_listed):
            return interface
    return None


def slurm_job() -> str:
    """The name by which `scontrol` knows this job."""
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
