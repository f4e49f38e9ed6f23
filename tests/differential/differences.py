"""Where Soft-RoCE is known to differ. docs/soft-roce.md gives the reason for each, by its name."""

import re
from typing import NamedTuple

FIELDS = ("call", "result", "completions", "events", "states", "memory")
Step = dict[str, str]
Edit = tuple[str, str, str]  # a field, a pattern, and what replaces it in both traces


class Difference(NamedTuple):
    name: str
    sign: str  # a pattern to find in the contrast() of the two steps
    edits: tuple[Edit, ...]  # what they leave must be the same
    ends_episode: bool = False  # the devices are in different states from here on
    unless: str = ""  # it does not apply if our completions have this


def ignore(*fields: str) -> tuple[Edit, ...]:
    return tuple((field, ".+", "") for field in fields)


FLUSHED_RECEIVES: Edit = ("completions", r"recv\d#\d+:status=5", "")
CQ_EVENTS: Edit = ("events", r"cqs=\d", "")
AFTERMATH = ignore("completions", "events", "states", "memory")

DIFFERENCES = [
    Difference("Datagram that is too long", r"^UD.*completions: .*recv\S+status=1\b.* / .*status=2",
               (*ignore("states", "events"), ("completions", r"\S+status=5", "")), True),
    Difference("Event for an error", r"completions: .*recv\S+status=[148]\b.* / .*events: .*cqs",
               (CQ_EVENTS,), True),
    Difference("Status of a bad local list", r"completions: .*status=[14]\b.* / .*status=2\b",
               (("completions", r"status=[124]\b", "local"),)),
    Difference("Status of a send that is too long", r"send#\d+:status=9 .* / .*status=11",
               (("completions", r"status=(9|11)\b", "refused"),)),
    Difference("Receive of a refused write", r"write-imm.*recv\S+status=8\b.* / .*recv\S+status=10",
               (("completions", r"(recv\S+)status=(8|10)\b", r"\1access"),)),
    Difference("Missing events", r"events: .*async=(2|3|4|16)\b.* /",
               (("events", r"async=(2|3|4|16)\b", ""),)),
    Difference("Drain event", r"RTS>SQD.*events:  / async=5", (("events", "async=5", ""),)),
    Difference("Leaving SQD", r"SQD>RTS.*completions: send[^|]* / ( \||$)", AFTERMATH, True),
    Difference("SQE", r"^U.*states: .*SQE.* / .*ERR",
               (("states", "SQE", "ERR"), FLUSHED_RECEIVES, CQ_EVENTS), True),
    Difference("Receive in ERR", r"receive .* in ERR.*completions: recv\S+=5 / ",
               (FLUSHED_RECEIVES, CQ_EVENTS), True),
    Difference("Operation that the transport lacks",
               r"^(U[CD]\S* (read|add|swap)|UD\S* write).*result: EINVAL / ok",
               (*ignore("result"), *AFTERMATH), True),
    Difference("Unchecked attributes", r"(rd-atomic|pkey-index)=.*result: EINVAL / ok",
               ignore("result", "states"), True),
    Difference("Unsupported attributes", r"modify .* with=.*result: EOPNOTSUPP / EINVAL",
               ignore("result")),
    Difference("Start of a write that fails", r"write-imm [^|]* bytes=3000 [^|]*\| memory",
               ignore("memory"), True, unless="opcode=129"),
    Difference("UC after a broken message",
               r"^UC: .*completions: (send\S+=0 opcode=\d) recv\S+=0 [^|]* / \1( \||$)",
               AFTERMATH, True),
    Difference("Event without a completion", r"^UC: write-imm [^|]*\| events: cqs=\d / $",
               (CQ_EVENTS,), True),
    Difference("Loopback as a source", r"127.0.0.1.*events: .*ADDR_RESOLVED.* / .*ADDR_ERROR",
               ignore("events", "states"), True),
    Difference("Binding again", r"198.51.100.7.*result: EADDRNOTAVAIL / ENODEV", ignore("result")),
    Difference("Stale request for nobody", r"connect.*REJECTED\(8,.* / .*REJECTED\(10,",
               ignore("events"), True),
]


def contrast(ours: Step, theirs: Step) -> str:
    """The call, and each field that differs as `NAME: OURS / THEIRS`."""
    return ours["call"] + "".join(f" | {field}: {ours[field]} / {theirs[field]}"
                                  for field in FIELDS if ours[field] != theirs[field])


def reconcile(ours: Step, theirs: Step) -> tuple[list[Difference], str]:
    """The known differences between two steps, and the contrast of what is left, if anything."""
    ours, theirs, applied = dict(ours), dict(theirs), []
    for known in DIFFERENCES:
        if (ours != theirs and re.search(known.sign, contrast(ours, theirs))
                and not (known.unless and known.unless in ours["completions"])):
            applied.append(known)
            for field, pattern, replacement in known.edits:
                for step in (ours, theirs):
                    step[field] = " ".join(re.sub(pattern, replacement, step[field]).split())
    return applied, "" if ours == theirs else contrast(ours, theirs)
