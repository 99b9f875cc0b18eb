"""Stand-ins for SLURM's commands, which run the tasks of an array one after another on this machine."""

import os

_COMMANDS = {
    "sbatch": """
last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")
script=$(dirname "$0")/submitted
cp "$1" "$script"
export SLURM_JOB_ID=7 SLURM_JOB_NAME=stoker SLURM_JOB_NUM_NODES=1 SLURM_NNODES=1 SLURM_NODEID=0 SLURM_PROCID=0
export SLURM_LOCALID=0 SLURM_NTASKS=1 SLURM_NTASKS_PER_NODE=1 SLURM_CPUS_PER_TASK=8 SLURM_JOB_NODELIST=localhost
for task in $(seq 0 "${last:-0}"); do
    if [ -n "$last" ]; then export SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task; fi
    touch "$(dirname "$0")/queued"
    while rm "$(dirname "$0")/queued" 2>/dev/null; do bash "$script"; done
done >"$(dirname "$0")/log" 2>&1 &
echo "Submitted batch job 7"
""",
    "srun": """
while [[ $1 == --* ]]; do
    if [ "$1" = --output ] || [ "$1" = --error ]; then shift; fi
    shift
done
exec "$@"
""",
    "scontrol": 'touch "$(dirname "$0")/queued"',
    "sacct": 'echo "JobID|State|NodeList"',
}


def install(folder):
    """Write the commands into `folder`, and return the environment in which they are found."""
    folder.mkdir()
    for name, body in _COMMANDS.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
