"""Runs of perftest, ucx_perftest and our own programs, with their figures in common units."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from model import BANDWIDTH, KIB, LATENCY, MIB, RATE, ROUND_TRIP, Figures, Run, size_text
from rig import LOOPBACK, Host, ProgramError, Rig, free_port, last_json

ADOPT = ("--zerocopy", "always")
RING_ONLY = ("--process-vm", "off")
VERBS = ("send", "write", "read")
LARGE_SIZES = (64 * KIB, MIB)
BUSY_LOOPS = 4


@dataclass(frozen=True)
class Network:
    """Where a pair runs. `hosts` gives the server's and the client's, for the time of one run."""

    name: str
    hosts: Callable[[Rig], AbstractContextManager[tuple[Host, Host]]]


@contextmanager
def _loopback(_: Rig) -> Iterator[tuple[Host, Host]]:
    yield LOOPBACK, LOOPBACK


ONE_HOST = Network("one host", _loopback)


def bandwidth_name(verb: str, size: int) -> str:
    return f"{verb}_bw_{size // KIB}k"


def bandwidth_title(verb: str, size: int, *remarks: str) -> str:
    return ", ".join([f"{verb.title()} bandwidth", size_text(size), *remarks])


def figures_of(microseconds: float, size: int, legs: int = 1) -> dict[str, float]:
    """From the time for one message, of which `legs` make a round trip."""
    return {LATENCY.key: microseconds, ROUND_TRIP.key: microseconds * legs,
            RATE.key: 1 / microseconds, BANDWIDTH.key: size / microseconds / 1000}


def numbers_in(output: str, pattern: str) -> list[float]:
    """The numbers on the last line that matches."""
    lines = re.findall(f"^{pattern}.*$", output, re.MULTILINE)
    if not lines:
        raise ProgramError(f"no result in:\n{output}")
    return [float(number) for number in re.findall(r"[0-9]+(?:\.[0-9]+)?", lines[-1])]


def perftest(program: str, size: int, options: Sequence[str] = (), arguments: Sequence[str] = (),
             network: Network = ONE_HOST) -> Run:
    """`options` are anyrdma's and `arguments` are perftest's."""
    legs = 2 if program in ("ib_send_lat", "ib_write_lat") else 1
    sized = [] if "atomic" in program else ["-s", size]

    def result_line(rig: Rig, *length: object) -> list[float]:
        port = free_port()
        command = [*rig.device(*options), rig.program(program), "-d", "anyrdma0", "-F",
                   "-p", port, *sized, *length, *arguments]
        with network.hosts(rig) as hosts:
            _, output = rig.pair(command, [*command, hosts[0].address], port, hosts)
        return numbers_in(output, rf" *{size} +[0-9]+ +[0-9]")

    def message_time(line: list[float]) -> float:
        """From the column with the most digits: MiB/s or millions of messages a second."""
        return size / line[3] / 1.048576 if size > 1024 else 1 / line[4]

    def call(rig: Rig) -> Figures:
        def counted(count: int) -> tuple[dict[str, float], float]:
            if program.endswith("_lat"):
                time = result_line(rig, "-n", count)[5]
            else:
                time = message_time(result_line(rig, "-n", count, "-N"))
            return figures_of(time, size, legs), time * legs * count / 1e6

        # perftest times whole seconds only, and not when it sleeps on events.
        if rig.seconds < 1 or "-e" in arguments:
            guess = math.ceil(rig.seconds * 1e6 / (legs * (0.05 + size / 40000)))
            return rig.for_long_enough((program, size, *options, *arguments, network.name),
                                       max(5, min(guess // 4, 20000)), counted)
        line = result_line(rig, "-D", math.ceil(rig.seconds), "-f", 0)
        time = 1e6 / line[3] / legs if program.endswith("_lat") else message_time(line)
        return figures_of(time, size, legs)

    return Run(program, (size, *options, *arguments, network.name), call)


def ucx(test: str, size: int, transports: str = "sm,self", network: Network = ONE_HOST) -> Run:
    legs = 2 if test.endswith("_lat") else 1

    def call(rig: Rig) -> Figures:
        def counted(count: int) -> tuple[dict[str, float], float]:
            port = free_port()
            command = [rig.program("ucx_perftest"), "-p", port]
            test_words = ["-t", test, "-s", size, "-n", count, "-w", min(count // 10 + 1, 10000)]
            with network.hosts(rig) as hosts:
                _, output = rig.pair(command, [*command, hosts[0].address, *test_words, "-f", "-v"],
                                     port, hosts, {"UCX_TLS": transports})
            line = numbers_in(output, " *[0-9]+,")
            # A ping-pong's rate counts both of its messages.
            time = 1e6 / line[7]
            return figures_of(time, size, legs), time * legs * count / 1e6

        return rig.for_long_enough((test, size, transports, network.name),
                                   max(20, 100_000_000 // (size + 2000)), counted)

    return Run(f"UCX {test}", (size, transports, network.name), call)


def own(label: str, program: str, *arguments: object, options: Sequence[str] | None = None) -> Run:
    """`PROGRAM SECONDS ARGUMENT...`, on both CPUs. It gets the device if there are `options`."""

    def call(rig: Rig) -> Figures:
        device = [] if options is None else rig.device(*options)
        command = [*device, rig.program(program), rig.seconds, *arguments]
        return last_json(rig.start(command).finish(60 + 10 * rig.seconds))

    return Run(label, (program, *arguments, *(options or ())), call)


def longer(run: Run, factor: int) -> Run:
    """For what the usual time is too short to show, such as the scheduler's share-out."""
    return replace(run, call=lambda rig: run.call(replace(rig, seconds=rig.seconds * factor)))


def stream(mode: str, verb: str, memory: str, size: int, buffers: int) -> Run:
    """A threaded program with default settings. programs/stream.c describes the modes."""
    return own(f"{verb} on {memory} memory", "bench_stream", mode, verb, memory, size, buffers,
               options=[])


CACHE_LINE = own("cache-line ping-pong", "bench_baseline", "cache-line")
