"""What a thread domain saves, in the instructions that counts.py counts."""

import tempfile
from pathlib import Path

from counts import count
from model import Figures, Quantity, Row, Run, at_most
from rig import Rig

TITLE = "Instructions to post and poll, at both ends"
ORDER = 85


def counted(label: str, *features: str) -> Run:
    def call(rig: Rig) -> Figures:
        with tempfile.TemporaryDirectory() as folder:
            return count(rig, Path(folder), "send", 8, *features)

    return Run(label, features, call)


ROWS = [
    Row("no_lock", "Send, 8 B, in a thread domain", Quantity("instructions", "instr."),
        counted("thread domain", "thread-domain"), counted("thread-safe"), at_most(0.85)),
]
