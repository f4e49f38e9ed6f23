#!/usr/bin/env python3
"""Linux Soft-RoCE in a QEMU guest, which sees this machine's files read-only.

Usage: guest.py prepare                  downloads Debian's kernel into the build folder, once
       guest.py call ADDRESS COMMAND...  runs a command in a guest that is running

The guest's CPU is emulated, so it needs no KVM and says nothing about speed.
"""

import base64
import lzma
import platform
import re
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import BUILD
from hosts import RPING_GUARD, Host, Process

KERNEL = BUILD / "soft-roce"
MODULES = ("virtio_pci", "virtio_net", "9pnet_virtio", "9p", "crc32_generic", "rdma_rxe",
           "ib_uverbs", "rdma_ucm")
HOST = Host("10.77.2.1", "tap0")
HOST_IPV6, GUEST_IPV6 = "fd77:2::1", "fd77:2::2"
COMMAND_PORT = 7000

# The kernel hands `number` over from its command line.
INIT = f"""#!/busybox sh
/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o trans=virtio,ro,cache=loose,msize=262144 files /root
mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t devtmpfs dev /root/dev
mount -t devtmpfs dev /dev
echo 0 >/root/proc/sys/net/ipv6/conf/eth0/accept_dad
ip link set lo up
ip link set eth0 up
ip address add 10.77.2.$number/24 dev eth0
ip address add fd77:2::$number/64 dev eth0
chroot /root /bin/sh -c 'rdma link add rxe0 type rxe netdev eth0' || poweroff -f
ulimit -l unlimited
nc -ll -p {COMMAND_PORT} -e /serve &
echo guest is ready
wait
"""

SERVE = """#!/busybox sh
read -r command
chroot /root /usr/bin/timeout 200 /bin/sh -c "exec $(echo "$command" | base64 -d)" </dev/null 2>&1
printf '%03d' $?
"""


def unavailable() -> str | None:
    """Why no guest can be started here."""
    if platform.machine() != "x86_64":
        return "the Soft-RoCE guest runs this machine's programs, and is made for x86-64"
    for program in ("qemu-system-x86_64", "busybox", "rdma"):
        if not shutil.which(program):
            return f"{program} is missing"
    if not (KERNEL / "vmlinuz").exists():
        return "the guest's kernel has not been downloaded; `make test-interop` does that"
    return None


def copy_modules(package: Path, folder: Path) -> None:
    """Numbers them in an order in which they load. One that is absent is built into the kernel."""
    files = {path.name.split(".")[0].replace("-", "_"): path for path in package.rglob("*.ko*")}

    def copy(name: str) -> None:
        path = files.pop(name.replace("-", "_"), None)
        if not path:
            return
        code = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        for needed in re.findall(rb"\0depends=([^\0]+)", code)[:1]:
            for other in needed.decode().split(","):
                copy(other)
        (folder / f"{len(list(folder.iterdir())):02}-{name}.ko").write_bytes(code)

    for module in MODULES:
        copy(module)


def prepare() -> None:
    """Only unpacks the package. Without it the tests skip, so a failure here is not an error."""
    if (KERNEL / "vmlinuz").exists() or not shutil.which("apt-cache"):
        return
    depends = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True,
                             text=True, check=False).stdout
    names = re.findall(r"Depends: (linux-image-\S+)", depends)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *names[:1]]
        if not names or subprocess.run(download, cwd=work, check=False).returncode:
            print("cannot download Debian's linux-image-amd64", file=sys.stderr)
            return
        subprocess.run(["dpkg-deb", "--extract", *work.glob("*.deb"), work / "root"], check=True)
        shutil.rmtree(KERNEL, ignore_errors=True)
        (KERNEL / "modules").mkdir(parents=True)
        copy_modules(work / "root", KERNEL / "modules")
        shutil.copy(next(work.glob("root/boot/vmlinuz-*")), KERNEL / "vmlinuz")


def initramfs() -> bytes:
    """A cpio archive, in the `newc` format."""
    entries = {name: (stat.S_IFDIR, b"") for name in ("bin", "dev", "modules", "root")}
    files = {"init": INIT.encode(), "serve": SERVE.encode(),
             "busybox": Path(shutil.which("busybox") or "").read_bytes(),
             **{f"modules/{path.name}": path.read_bytes() for path in KERNEL.glob("modules/*")},
             "TRAILER!!!": b""}
    entries.update({name: (stat.S_IFREG, data) for name, data in files.items()})
    archive = bytearray()
    for inode, (name, (kind, data)) in enumerate(entries.items(), 1):
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)


def _add_interface(host: Host) -> None:
    host.call("ip", "link", "set", host.interface, "addrgenmode", "none")
    host.call("ip", "address", "add", f"{host.address}/24", "dev", host.interface)
    host.call("ip", "address", "add", f"{HOST_IPV6}/64", "dev", host.interface, "nodad")
    host.call("ip", "link", "set", host.interface, "up")


@contextmanager
def _boot(number: int, tap: str) -> Iterator[Host]:
    """`number` ends the guest's addresses."""
    address = f"10.77.2.{number}"
    with tempfile.NamedTemporaryFile() as archive:
        archive.write(initramfs())
        archive.flush()
        with Process([
            "setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max",
            "-m", "1G", "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
            "-kernel", KERNEL / "vmlinuz", "-initrd", archive.name,
            "-append", f"console=ttyS0 quiet panic=-1 mitigations=off no5lvl number={number}",
            "-nic", f"tap,ifname={tap},script=no,downscript=no,model=virtio-net-pci,"
                    f"mac=52:54:00:12:34:{54 + number}",
            "-virtfs", "local,path=/,mount_tag=files,readonly=on,security_model=none,"
                       "multidevs=remap",
        ]) as qemu:
            qemu.wait_until(lambda: "guest is ready" in qemu.output, 300)
            yield Host(address, "eth0", (sys.executable, "-B", __file__, "call", address))


@contextmanager
def soft_roce() -> Iterator[tuple[Host, Host]]:
    """This host, which must be a private network, and a guest whose device is rxe0."""
    HOST.call("ip", "tuntap", "add", HOST.interface, "mode", "tap")
    _add_interface(HOST)
    with _boot(2, HOST.interface) as guest:
        yield HOST, guest


@contextmanager
def two_guests() -> Iterator[tuple[Host, Host]]:
    """Two such guests, on a bridge of this private network."""
    bridge = Host(HOST.address, "bridge0")
    bridge.call("ip", "link", "add", bridge.interface, "type", "bridge")
    _add_interface(bridge)
    for tap in ("tap2", "tap3"):
        bridge.call("ip", "tuntap", "add", tap, "mode", "tap")
        bridge.call("ip", "link", "set", tap, "master", bridge.interface, "up")
    with _boot(2, "tap2") as one, _boot(3, "tap3") as other:
        yield one, other


def call(address: str, command: list[str]) -> int:
    if command[0] == "rping":
        command = ["env", f"LD_PRELOAD={RPING_GUARD}", *command]
    with socket.create_connection((address, COMMAND_PORT)) as connection:
        connection.sendall(base64.b64encode(shlex.join(command).encode()) + b"\n")
        answer = connection.makefile("rb").read()
    sys.stdout.buffer.write(answer[:-3])
    return int(answer[-3:])


if __name__ == "__main__":
    if sys.argv[1:] == ["prepare"]:
        prepare()
    elif sys.argv[1:2] == ["call"] and sys.argv[3:]:
        sys.exit(call(sys.argv[2], sys.argv[3:]))
    else:
        sys.exit(__doc__)
