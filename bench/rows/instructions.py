"""The instructions that counts.py counts."""

import tempfile
from pathlib import Path

from counts import count
from model import Figures, Quantity, Row, Run, at_most
from rig import Rig

TITLE = "Instructions to post and poll, at both ends"
ORDER = 85


def counted(label: str, case: str) -> Run:
    def call(rig: Rig) -> Figures:
        with tempfile.TemporaryDirectory() as folder:
            return count(rig, Path(folder), *case.split())

    return Run(label, (case,), call)


INSTRUCTIONS = Quantity("instructions", "instr.")
SEND = counted("thread-safe", "send 8")
ROWS = [
    Row("send", "Send, 8 B", INSTRUCTIONS, SEND, None, at_most(650)),
    Row("mixed", "Mapped writes and reads in turn, with two keys", INSTRUCTIONS,
        counted("thread-safe", "mixed 8 two-keys"), None, at_most(275)),
    Row("no_lock", "Send, 8 B, in a thread domain", INSTRUCTIONS,
        counted("thread domain", "send 8 thread-domain"), SEND, at_most(0.9)),
    Row("no_lock_wr", "Mapped write by `ibv_wr_*`, 8 B, in a thread domain", INSTRUCTIONS,
        counted("thread domain", "write 8 ibv_wr thread-domain"),
        counted("thread-safe", "write 8 ibv_wr"), at_most(0.9)),
]
