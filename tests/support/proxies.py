"""A running proxy, for tests and benchmarks. Start one only inside a private network."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hosts import Host, Process, Words

NO_NETWORK = ("unshare", "--net")  # not even lo is up there


class Proxy(Process):
    """`before` goes in front of its command. It listens by the time it is made."""

    def __init__(self, anyrdma: Path, *options: object, before: Words = (),
                 env: Mapping[str, str] | None = None, socket: Path | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="anyrdma-proxy-")
        self.anyrdma = anyrdma
        self.socket = socket or Path(self._folder.name) / "socket"
        super().__init__([*before, anyrdma, "proxy", "--socket", self.socket, *options], env)
        self.wait_until(lambda: "listening on" in self.output)

    def stop(self) -> None:
        super().stop()
        self._folder.cleanup()

    def client(self, *options: object) -> list[object]:
        """What to put before a command, to run it through the proxy and with no network."""
        return [*NO_NETWORK, self.anyrdma, "run", "--proxy", self.socket, *options, "--"]

    def report(self) -> Any:
        command = [self.anyrdma, "proxy", "--socket", self.socket, "--status", "--json"]
        return json.loads(Process(command).finish())

    def ports(self) -> int:
        return sum(client["ports"] for client in self.report()["clients"])


class AdapterProxy(Proxy):
    """A proxy for one interface, whose adapter is anyrdma0.

    `adapter` has that device's options. `before` runs without the device, and `wrapper` with it."""

    def __init__(self, anyrdma: Path, host: Host, *options: object, adapter: Words = (),
                 before: Words = (), wrapper: Words = (),
                 env: Mapping[str, str] | None = None) -> None:
        self.host = host
        super().__init__(anyrdma, "--device", "anyrdma0", "--interface", host.interface, *options,
                         before=[*host.enter, *before, anyrdma, "run", *adapter, "--", *wrapper],
                         env=env)

    def peer(self, address: str) -> Any:
        """What the status says of another host; empty if it is not known."""
        return next((host for host in self.report()["adapter"]["hosts"]
                     if host["address"] == address), {})
