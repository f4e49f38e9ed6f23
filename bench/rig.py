"""The machine as a run sees it: two CPUs, the build, and how long to measure."""

import json
import math
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
sys.path.append(str(SOURCE / "tests/support"))

import open_mpi
from hosts import (LOOPBACK, Host, Process, ProgramError, Words, enter_private_network,
                   finish_pair, free_port, neighbouring_hosts, two_hosts)
from proxies import AdapterProxy, Proxy

__all__ = ["LOOPBACK", "SOURCE", "AdapterProxy", "Host", "Process", "ProgramError", "Proxy", "Rig",
           "Unavailable", "Words", "enter_private_network", "free_port", "last_json",
           "need_memory", "neighbouring_hosts", "open_mpi", "two_cpus", "two_hosts"]
PROBE_SECONDS = 0.003


class Unavailable(Exception):
    """This machine cannot make the run. Its rows say why, and do not count as failures."""


def two_cpus() -> tuple[int, int]:
    """The first two that this process may use, on separate cores if there are such."""
    allowed = sorted(os.sched_getaffinity(0))

    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")
        return siblings.read_text() if siblings.exists() else str(cpu)

    others = [cpu for cpu in allowed if core(cpu) != core(allowed[0])]
    return allowed[0], others[0] if others else allowed[-1]


def need_memory(size: int) -> None:
    """Raises Unavailable unless the machine, and the container if any, has that many bytes."""
    kib = re.findall(r"MemAvailable: *([0-9]+)", Path("/proc/meminfo").read_text())[0]
    files = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
    limits = [file.read_text().strip() for file in files if file.exists()]
    available = min([int(kib) << 10, *(int(limit) for limit in limits if limit.isdigit())])
    if available < size:
        raise Unavailable(f"needs {size / 2**30:.1f} GiB of memory, "
                          f"and {available / 2**30:.1f} GiB is available")


def last_json(output: str) -> dict[str, float]:
    """Our own programs print their figures as one line of JSON."""
    lines = [line for line in output.splitlines() if line.startswith("{")]
    if not lines:
        raise ProgramError(f"no figures in:\n{output}")
    return dict(json.loads(lines[-1]))


@dataclass
class Rig:
    build: Path
    cpus: tuple[int, int]
    seconds: float  # the least that a run must measure for
    private_network: bool  # whether two_hosts() can be used
    _speeds: dict[object, float] = field(default_factory=dict)

    @property
    def anyrdma(self) -> Path:
        return self.build / "bin/anyrdma"

    def device(self, *options: str) -> list[object]:
        """What to put before a command to give it the device."""
        return [self.anyrdma, "run", *options, "--"]

    def program(self, name: str) -> Path:
        """One of ours, or else an installed one."""
        found = shutil.which(name, path=self.build / "bin") or shutil.which(name)
        if not found:
            raise Unavailable(f"{name} is missing")
        return Path(found)

    def start(self, command: Words, cpu: int | None = None, host: Host = LOOPBACK,
              env: Mapping[str, str] | None = None) -> Process:
        """Starts a program on the first CPU (0), the second (1) or both."""
        cpus = self.cpus if cpu is None else self.cpus[cpu:cpu + 1]
        kept = {name: value for name, value in os.environ.items()
                if not name.startswith(("ANYRDMA_", "UCX_", "FI_"))}
        return Process([*host.enter, "taskset", "-c", ",".join(map(str, cpus)), *command],
                       env={**kept, "LC_ALL": "C", **(env or {})})

    def line_ns(self) -> float:
        """What it costs just now to pass a cache line from one of the CPUs to the other."""
        if self.cpus[0] == self.cpus[1]:
            return 0
        probe = self.start([self.program("bench_baseline"), PROBE_SECONDS, "line-probe"])
        return 1000 * last_json(probe.finish())["latency_us"]

    def pair(self, server: Words, client: Words, port: int,
             hosts: tuple[Host, Host] = (LOOPBACK, LOOPBACK),
             env: Mapping[str, str] | None = None) -> tuple[str, str]:
        """Runs a server, and its client once the TCP port listens. Returns both outputs."""
        with self.start(server, 0, hosts[0], env) as serving:
            serving.wait_until(lambda: serving.listens(port))
            return finish_pair(serving, self.start(client, 1, hosts[1], env), 30 + self.seconds)

    def for_long_enough(self, key: object, first_count: int,
                        run: Callable[[int], tuple[dict[str, float], float]]) -> dict[str, float]:
        """For programs that take a count and not a time. `run` returns figures and seconds."""
        while True:
            speed = self._speeds.get(key)
            count = max(5, math.ceil(1.2 * speed * self.seconds)) if speed else first_count
            figures, seconds = run(count)
            self._speeds[key] = max(speed or 0, count / seconds)
            if seconds >= self.seconds:
                return figures
