"""Private networks, and servers with their clients, for tests and benchmarks of whole programs."""

import ctypes
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Words = Sequence[object]
_Process = TypeVar("_Process", bound="Process")
_PRIVATE = "PRIVATE_NETWORK"
_PRIVATE_TMP = "PRIVATE_TMP"
_MS_BIND, _MS_REC = 0x1000, 0x4000
_OWN_SYSFS = "mount -t sysfs sysfs /sys 2>/dev/null"  # some containers forbid it
_SOURCE = Path(__file__).resolve().parents[2]
_ANYRDMA = Path(os.environ.get("ANYRDMA", _SOURCE / "build/bin/anyrdma"))
RPING_GUARD = _ANYRDMA.parents[1] / "tests/librping_guard.so"  # rping_guard.c says why


class ProgramError(Exception):
    """A program failed, or did not finish in time."""


def _mount(source: str, target: Path, kind: str = "", flags: int = 0) -> None:
    """mount(8) refuses an ordinary user, whatever capabilities it holds."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(source.encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))


def _cover(folder: Path) -> None:
    """Mounts an empty folder over a shared one, and keeps just the entries that this run names.

    The checkout may lie there, and so may the build or whatever a variable points to."""
    paths = [str(_SOURCE), str(_ANYRDMA.resolve()), os.getcwd(), sys.executable, *sys.argv,
             *os.environ.values()]
    named = {folder / name for path in paths
             for name in re.findall(rf"(?:^|[:=]){folder}/+([^/:]+)", path)}
    kept = {entry: os.open(entry, os.O_PATH) for entry in named
            if entry.name not in (".", "..") and os.path.exists(entry)}
    _mount("tmpfs", folder, "tmpfs")
    for entry, descriptor in kept.items():
        old = f"/proc/self/fd/{descriptor}"
        if os.path.isdir(old):
            entry.mkdir()
        else:
            entry.touch()
        _mount(old, entry, flags=_MS_BIND | _MS_REC)
        os.close(descriptor)


def enter_private_network(own_tmp: bool = True) -> bool:
    """Starts this script again in a network namespace of its own, or returns False if it cannot.

    The user stays the same, and holds the capabilities that are needed to make interfaces.
    With `own_tmp`, /tmp and /dev/shm are new too: programs such as perftest keep files there under
    fixed names, and fail on those that another user has left."""
    network = os.readlink("/proc/self/ns/net")
    if os.environ.get(_PRIVATE) == network:
        if own_tmp and os.environ.get(_PRIVATE_TMP) != network:
            for folder in filter(Path.is_dir, (Path("/tmp"), Path("/dev/shm"))):
                _cover(folder)
            os.environ[_PRIVATE_TMP] = network
        return True
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for user in ((), ("--user", "--map-current-user", "--keep-caps")):
        unshare = ["unshare", *user, "--net", "--mount"]
        trial = [*unshare, "ip", "link", "set", "lo", "up"]
        if subprocess.run(trial, capture_output=True, check=False).returncode == 0:
            script = (f"{_OWN_SYSFS}; ip link set lo up; "
                      f'{_PRIVATE}=$(readlink /proc/self/ns/net) exec "$@"')
            os.execvp("unshare", [*unshare, "sh", "-c", script, "sh", *sys.orig_argv])
    return False


@dataclass(frozen=True)
class Host:
    address: str
    interface: str
    enter: tuple[str, ...] = ()  # what to put before a command, to run it there

    @property
    def holder(self) -> str:
        """The id of a process on a host that must be entered."""
        return self.enter[1].removeprefix("--target=")

    def call(self, *command: object) -> None:
        Process([*self.enter, *command]).finish()


LOOPBACK = Host("127.0.0.1", "lo")


def _need_private_network() -> None:
    if os.environ.get(_PRIVATE) != os.readlink("/proc/self/ns/net"):
        raise ProgramError("interfaces are made only inside a private network")


def _await_carrier(host: Host) -> None:
    show = [*host.enter, "ip", "-brief", "link", "show", host.interface]
    while " UP " not in Process(show).finish():
        time.sleep(0.02)


@contextmanager
def _cable(near: Host, far: Host, mtu: int = 1500) -> Iterator[None]:
    near.call("ip", "link", "add", near.interface, "type", "veth", "peer", far.interface,
              "netns", far.holder)
    try:
        for host in (near, far):
            host.call("ip", "address", "add", f"{host.address}/24", "dev", host.interface)
            # A link-local address would come seconds later, and change the GID table.
            host.call("ip", "link", "set", host.interface, "mtu", mtu, "addrgenmode", "none")
            host.call("ip", "link", "set", host.interface, "up")
        _await_carrier(near)
        _await_carrier(far)
        yield
    finally:
        near.call("ip", "link", "delete", near.interface)


@contextmanager
def two_hosts(mtu: int = 1500, subnet: int = 1) -> Iterator[tuple[Host, Host]]:
    """This private network and a new one, joined by a veth pair."""
    _need_private_network()
    script = f"{_OWN_SYSFS}; echo; exec cat"  # lasts until its input is closed
    with subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", script],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        enter = ("nsenter", f"--target={holder.pid}", "--net", "--mount", "--wd=.")
        near = Host(f"10.77.{subnet}.1", f"near{subnet - 1}")
        far = Host(f"10.77.{subnet}.2", f"far{subnet - 1}", enter)
        far.call("ip", "link", "set", "lo", "up")
        with _cable(near, far, mtu):
            yield near, far


@contextmanager
def two_rails() -> Iterator[tuple[list[Host], list[Host]]]:
    """Two hosts that each have rail0 and rail1, on two networks. Gives each host's two ends."""
    with two_hosts() as hosts:
        near, far = ([Host(f"10.78.{rail}.{side + 1}", f"rail{rail}", host.enter)
                      for rail in (0, 1)] for side, host in enumerate(hosts))
        with _cable(near[0], far[0]), _cable(near[1], far[1]):
            yield near, far


@contextmanager
def neighbouring_hosts(count: int) -> Iterator[list[Host]]:
    """Interfaces of this private network, for programs that each keep to one of them.

    A caller that names no source address gets that of the host before the one that it calls."""
    _need_private_network()
    made = [Host(f"10.77.9.{number + 1}", f"side{number}") for number in range(count + count % 2)]
    for one, other in zip(made[::2], made[1::2]):
        one.call("ip", "link", "add", one.interface, "type", "veth", "peer", other.interface)
    try:
        for host in made:
            host.call("ip", "address", "add", f"{host.address}/24", "dev", host.interface)
            host.call("ip", "link", "set", host.interface, "addrgenmode", "none")
            host.call("ip", "link", "set", host.interface, "up")
        for previous, host in zip([made[count - 1], *made], made[:count]):
            _await_carrier(host)
            # Linux would call each address from itself, and a socket that keeps to one interface
            # could not answer another.
            route = ["local", host.address, "table", "local", "dev"]
            host.call("ip", "route", "replace", *route, host.interface, "src", previous.address)
            for other in filter(host.__ne__, made):
                host.call("ip", "route", "append", *route, other.interface)
            Path(f"/proc/sys/net/ipv4/conf/{host.interface}/accept_local").write_text("1")
        yield made[:count]
    finally:
        for host in made[::2]:
            host.call("ip", "link", "delete", host.interface)


def _tcp_sockets(pid: int | str) -> Iterator[tuple[int, bool]]:
    """The local port of each socket on a process's host, and whether it listens."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]:
                fields = line.split()
                yield int(fields[1].rpartition(":")[2], 16), fields[3] == "0A"


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it meanwhile."""
    taken = {port for port, _ in _tcp_sockets("self")}
    return random.choice([port for port in range(20000, 32000) if port not in taken])


class Process:
    """A program in a process group of its own, with its output kept. Leaving `with` ends it."""

    def __init__(self, command: Words, env: Mapping[str, str] | None = None,
                 cwd: Path | None = None) -> None:
        self.command = [str(word) for word in command]
        if "rping" in self.command:
            env = dict(os.environ if env is None else env)
            if RPING_GUARD.name not in env.get("LD_PRELOAD", ""):
                env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')}:{RPING_GUARD}".lstrip(":")
        self._log = tempfile.TemporaryFile()
        self._child = subprocess.Popen(self.command, env=env, cwd=cwd, stdin=subprocess.DEVNULL,
                                       stdout=self._log, stderr=self._log, start_new_session=True)
        self.pid = self._child.pid

    def __enter__(self: _Process) -> _Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __del__(self) -> None:
        self._log.close()

    @property
    def output(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    @property
    def status(self) -> int | None:
        return self._child.poll()

    def error(self, what: str) -> ProgramError:
        return ProgramError(f"{shlex.join(self.command)}\n{what}:\n{self.output[-4000:]}")

    def listens(self, port: int) -> bool:
        return (port, True) in _tcp_sockets(self.pid)

    def wait_until(self, ready: Callable[[], bool], timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            if self.status is not None and not ready():
                raise self.error(f"ended with status {self.status} before it was ready")
            if time.monotonic() > deadline:
                raise self.error(f"was not ready in {timeout} s")
            time.sleep(0.01)

    def finish(self, timeout: float = 100) -> str:
        """Waits for a successful end, and returns the output."""
        with self:
            try:
                status = self._child.wait(timeout)
            except subprocess.TimeoutExpired:
                raise self.error(f"did not finish in {timeout} s") from None
        if status != 0:
            raise self.error(f"ended with status {status}")
        return self.output

    def stop(self) -> None:
        """Asks first, because mpirun's ranks are in other groups and only it can end them."""
        if self.status is not None:
            return
        os.killpg(self.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(3)
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()


def finish_pair(server: Process, client: Process, timeout: float = 100) -> tuple[str, str]:
    """The outputs of both. If one fails, the error shows what the other said too."""
    with server, client:
        try:
            said = client.finish(timeout)
        except ProgramError as error:
            raise ProgramError(f"{error}\n{server.error('was its server')}") from None
        try:
            return server.finish(timeout), said
        except ProgramError as error:
            raise ProgramError(f"{error}\n{client.error('was its client')}") from None
