"""Every line of interface.txt must stay true. `make record-interface` adds what is new to it."""

import json
import re
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile

import harness
from harness import ANYRDMA, BUILD, SOURCE

RECORD = Path(__file__).with_name("interface.txt")

# Saves what is reported of a proxy, a QP without a peer, a connected pair and a stopped process.
SERVERS = r"""
set -e
ip link set lo up
timeout 60 "$0" proxy --socket socket & proxy=$!
trap 'kill $proxy $client $pair; kill -KILL $stopped' EXIT
until "$0" proxy --socket socket --status >/dev/null; do kill -0 $proxy; sleep 0.05; done
timeout 60 "$0" run --proxy socket -- ibv_rc_pingpong -d anyrdma0 -g 0 & client=$!
until ss -ltn | grep -q :18515; do kill -0 $client; sleep 0.05; done
"$0" proxy --socket socket --status --json >proxy.json
pingpong="run -- ibv_rc_pingpong -d anyrdma0 -g 0 -e -n 1000000000"
ANYRDMA_FAULT=dealloc_pd timeout 60 "$0" $pingpong -p 18516 & pair=$!
"$0" $pingpong -p 18517 & stopped=$!
until [ "$(ss -ltn | grep -c :1851[67])" -ge 2 ]; do kill -0 $pair $stopped; sleep 0.05; done
timeout 60 "$0" $pingpong -p 18516 127.0.0.1 & pair="$pair $!"
until "$0" stat | grep -q RTS; do kill -0 $pair; sleep 0.05; done
kill -STOP $stopped
"$0" stat --json >stat.json
"""


def attribute(entry, name, default=None):
    value = entry.attributes[name].value if name in entry.attributes else default
    return value.decode() if isinstance(value, bytes) else value


def type_of(entry):
    """The type that a DWARF entry refers to, with qualifiers and pointers after the name."""
    if "DW_AT_type" not in entry.attributes:
        return "void"
    kind = entry.get_DIE_from_attribute("DW_AT_type")
    if kind.tag == "DW_TAG_array_type":
        bounds = (attribute(part, "DW_AT_upper_bound", -1) + 1 for part in kind.iter_children())
        return type_of(kind) + "".join(f"[{bound}]" for bound in bounds)
    if kind.tag == "DW_TAG_subroutine_type":
        return f"{type_of(kind)}({', '.join(map(type_of, kind.iter_children()))})"
    suffix = {"DW_TAG_pointer_type": " *", "DW_TAG_const_type": " const"}.get(kind.tag)
    return type_of(kind) + suffix if suffix else attribute(kind, "DW_AT_name", "anonymous")


def layouts(unit):
    for entry in unit.get_top_DIE().iter_children():
        name = attribute(entry, "DW_AT_name", "")
        if entry.tag == "DW_TAG_typedef" and name.startswith("anyrdma_"):
            yield f"type {name} {type_of(entry)}"
        for part in entry.iter_children():
            part_name = attribute(part, "DW_AT_name", "")
            if part.tag == "DW_TAG_enumerator" and part_name.startswith("ANYRDMA_"):
                yield f"constant {part_name} {attribute(part, 'DW_AT_const_value')}"
            elif part.tag == "DW_TAG_member" and name.startswith("anyrdma_"):
                offset = attribute(part, "DW_AT_data_member_location", 0)
                yield f"field {name}.{part_name} at {offset}: {type_of(part)}"


class Interface(harness.TestCase):
    def headers(self):
        folder = self.folder()
        gcc = ("gcc", f"-I{SOURCE}/include", "-xc", SOURCE / "include/anyrdma/anyrdma.h")
        self.call(*gcc, "-c", "-g", "-fno-eliminate-unused-debug-types", "-aux-info", "prototypes",
                  "-o", "headers.o", cwd=folder)
        for prototype in re.findall(r"extern (.*\banyrdma_\w+ \(.*);",
                                    (folder / "prototypes").read_text()):
            yield f"function {prototype}"
        for name, value in re.findall(r"#define (ANYRDMA_\w+) (.+)",
                                      self.call(*gcc, "-E", "-dM").stdout):
            if not re.match("ANYRDMA_(API|VERSION)", name):
                yield f"constant {name} {value}"
        with open(folder / "headers.o", "rb") as file:
            for unit in ELFFile(file).get_dwarf_info().iter_CUs():
                yield from layouts(unit)

    def symbols(self):
        for library in ("libanyrdma.so", "libanyrdma-preload.so"):
            listing = self.call("nm", "-D", "--defined-only", BUILD / "lib" / library).stdout
            for name in re.findall(r" T (_?(?:anyrdma|ibv)_\S+)", listing):
                # A program asks for a verb by the version that libibverbs gives it.
                yield f"symbol {library} {name.replace('@@IBVERBS_1.1', '').replace('@@', '@')}"

    def commands(self, *above):
        for name in re.findall(r"^  ([a-z]+) ", self.call(ANYRDMA, *above, "--help").stdout, re.M):
            command = " ".join([*above, name])
            text = self.call(ANYRDMA, *above, name, "--help").stdout
            yield f"command {command}"
            if "\nCommands:\n" in text:
                yield from self.commands(*above, name)
            for option, value in re.findall(r"^ +(?:-\w, )?(--[-a-z0-9]+)(?:[ =](\S+))?", text, re.M):
                yield f"option {command} {option}"
                if re.fullmatch(r"[-a-z0-9]+(\|[-a-z0-9]+)+", value):
                    yield from (f"option {command} {option} {word}" for word in value.split("|"))
            yield from (f"variable {name}" for name in re.findall(r"Variable: (\w+)", text))

    def json_fields(self, source, value, path=""):
        if isinstance(value, dict):
            for key, item in value.items():
                yield from self.json_fields(source, item, f"{path}.{key}")
        elif isinstance(value, list):
            for item in value:
                yield from self.json_fields(source, item, f"{path}[]")
        else:
            yield f"json {source} {path}"

    def outputs(self):
        path = self.folder() / "counters"
        self.call(ANYRDMA, "run", "--counters-file", path, "ibv_devinfo")
        yield from self.json_fields("--counters-file", json.loads(path.read_text()))
        swept = self.call(ANYRDMA, "sweep", "--json", "--only", "open_device", "ibv_devinfo")
        yield from self.json_fields("sweep", json.loads(swept.stdout))
        # The tests of the verbs are recorded under the name of the first, and all have its fields.
        for family in (("send", "write", "read", "atomic"), ("channel",)):
            for kind in ("lat", "bw"):
                yield from set.intersection(*(
                    set(self.json_fields(f"perf {family[0]}-{kind}", self.perf(f"{name}-{kind}")))
                    for name in family))

    def perf(self, test):
        result = self.call(ANYRDMA, "perf", test, "-n", 20, "--warmup", 0, "--json")
        return json.loads(result.stdout)

    def config_keys(self):
        text = self.call(ANYRDMA, "proxy", "--socket", "unused", "--check").stdout
        yield from (f"config proxy {key}" for key in re.findall(r"^([-a-z]+) =", text, re.M))

    def reports(self):
        self.need_namespaces()
        folder = self.folder()
        self.call("unshare", "-Urn", "sh", "-c", SERVERS, ANYRDMA, cwd=folder)
        for file in folder.glob("*.json"):
            yield from self.json_fields(f"report {file.stem}", json.loads(file.read_text()))

    def current(self):
        return {*self.headers(), *self.symbols(), *self.commands(), *self.config_keys(),
                *self.outputs()}

    def check(self, current, of_reports):
        recorded = {line for line in RECORD.read_text().splitlines()
                    if line.startswith("json report ") == of_reports}
        self.assertTrue(recorded)
        self.assertEqual(sorted(recorded - current), [])

    def test_nothing_is_removed_or_changed(self):
        self.check(self.current(), of_reports=False)

    def test_reports_keep_their_fields(self):
        self.check(set(self.reports()), of_reports=True)

    def test_every_variable_is_documented(self):
        text = (SOURCE / "docs/options.md").read_text()
        names = [line.split()[1] for line in self.commands() if line.startswith("variable ")]
        self.assertTrue(names)
        self.assertEqual([name for name in names if f"`{name}`" not in text], [])


if sys.argv[1:] == ["--record"]:
    case = Interface()
    lines = {*case.current(), *case.reports()} | set(RECORD.read_text().splitlines())
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
    case.doCleanups()
else:
    harness.main()
