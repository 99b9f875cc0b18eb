"""How throughput scales with threads and with processes, and the share of a worker's time that holds the GIL."""

import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import options, report
from benchmarks.contender import Contender, Entry
from benchmarks.workload import Workload
from stoker.engine.workers import usable_cpus

_SAMPLES_PER_S = 200
_SAMPLED_S = 4


def _rate(entry: Entry, workload: Workload) -> str:
    contender = Contender(entry, workload)
    rate = max(contender.round(), contender.round())
    contender.close()
    return f"{rate:,.0f}"


def _gil_share(entry: Entry, workload: Workload) -> str:
    """With one worker thread, as py-spy sees it. Threads cannot go faster than one over this share."""
    contender, stacks = Contender(entry, workload), entry.scratch / "stacks.txt"
    command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format=raw"]
    command += [f"--pid={contender.pid}", f"--rate={_SAMPLES_PER_S}", f"--duration={_SAMPLED_S}", f"--output={stacks}"]
    with ThreadPoolExecutor(1) as pool:
        spy = pool.submit(subprocess.run, list(map(str, command)), capture_output=True, check=True)
        while not spy.done():
            contender.round()
    contender.close()
    if spy.exception():
        return "needs py-spy, and leave to trace"
    held = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    return f"{held / (_SAMPLES_PER_S * _SAMPLED_S):.0%}"


def main() -> None:
    cpus = usable_cpus()
    counts = sorted({2**power for power in range(cpus.bit_length())} | {cpus})
    setups = [(mode, count) for mode in ("threads", "processes") for count in counts]
    lines = []
    for base in options.entries(options.parser("benchmarks.scaling", __doc__).parse_args()):
        workload = base.workload()
        for name, overrides in base.variants().items():
            entries = [
                dataclasses.replace(base, workers=count, mode=mode, overrides=overrides) for mode, count in setups
            ]
            lines.append([name, *(_rate(entry, workload) for entry in entries), _gil_share(entries[0], workload)])
    print(report.table(["Samples/s", *(f"{mode}: {count}" for mode, count in setups), "GIL held"], lines))


if __name__ == "__main__":
    main()
