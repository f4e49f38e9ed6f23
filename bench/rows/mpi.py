"""Open MPI through UCX's verbs transport, beside its own shared memory."""

import tempfile

from model import BANDWIDTH, LATENCY, Figures, Row, Run, at_least, at_most
from rig import Rig, last_json, open_mpi

TITLE = "Open MPI"
ORDER = 30


def two_ranks(label: str, transport: list[str], with_device: bool) -> Run:
    def call(rig: Rig) -> Figures:
        command = [*(rig.device() if with_device else []), *open_mpi.MPIRUN, "-n", 2, *transport,
                   rig.program("bench_mpi"), rig.seconds, "pair"]
        # Open MPI's session folder has a fixed name.
        with tempfile.TemporaryDirectory() as folder:
            return last_json(rig.start(command, env={"TMPDIR": folder}).finish())

    return Run(label, (), call)


OURS = two_ranks("Open MPI through UCX", open_mpi.UCX, True)
THEIRS = two_ranks("its own shared memory", open_mpi.SHARED_MEMORY, False)

ROWS = [
    Row("lat", "Latency, 8 B", LATENCY, OURS, THEIRS, at_most(1.3)),
    Row("bw", "Bandwidth, 1 MiB", BANDWIDTH, OURS, THEIRS, at_least(0.67)),
]
