"""Programs that list devices from sysfs: infiniband-diags, hwloc, pciutils, UCX and libfabric."""

import re
from xml.etree import ElementTree

import hosts
import stock

NAMES = [f"anyrdma{index}" for index in range(4)]


class Discovery(stock.TestCase):
    def said(self, *command):
        return self.finish(self.start(command)).output

    def each_count(self):
        """Yields the PCI address of each device by its name, for one device and for four."""
        for count in (1, 4):
            self.options = ("--devices", str(count))
            links = self.said("realpath", *(f"/sys/class/infiniband/{name}/device"
                                            for name in NAMES[:count]))
            yield dict(zip(NAMES, (link.rpartition("/")[2] for link in links.split())))

    def test_ibstat_and_ibstatus(self):
        for places in self.each_count():
            for pattern, program in (
                    (r"CA '(any\w+)'(?:\n.*){7}\s+State: Active", "ibstat"),
                    (r"device '(any\w+)' port 1(?:.*\n){4}\s+state:\s+4: ACTIVE", "ibstatus")):
                self.assertEqual(re.findall(pattern, self.said(program)), list(places))

    def test_lstopo(self):
        for places in self.each_count():
            machine = ElementTree.fromstring(self.said("lstopo-no-graphics", "--of", "xml", "-"))
            for name, address in places.items():
                function = machine.find(f".//*[@bridge_type='1-1']/*/*[@name='{name}']/..")
                self.assertEqual(function.get("pci_busid"), address)
                self.assertGreater(float(function.get("pci_link_speed")), 100 / 8)

    def test_lspci(self):
        for places in self.each_count():
            for address in places.values():
                self.assertRegex(self.said("lspci", "-vv", "-s", address),
                                 r"(?s)Ethernet controller.*LnkSta:\s+Speed 8GT/s.*in use: anyrdma")

    def test_ucx_knows_each_system_device(self):
        for places in self.each_count():
            found = re.findall(r"System device: (any\w+) \((\d+)\)", self.said("ucx_info", "-d"))
            self.assertEqual(sorted(dict(found)), list(places))
            self.assertEqual(len(set(dict(found).values())), len(places))

    def test_libfabric(self):
        """Its verbs provider looks for the bus from version 2.4 on."""
        self.need_private_network()
        version = re.search(r"libfabric: (\d+)\.(\d+)", self.said("fi_info", "--version"))
        with hosts.neighbouring_hosts(4):
            for places in self.each_count():
                said = self.said("fi_info", "-v", "-p", "verbs")
                nics = dict(re.findall(r"(?s)device_attr:\s+name: (any\w+)(.*?)link_attr", said))
                self.assertEqual(sorted(nics), list(places))
                if tuple(map(int, version.groups())) >= (2, 4):
                    for name, address in places.items():
                        numbers = re.findall(r"_id: (\d+)", nics[name].partition("FI_BUS_PCI")[2])
                        self.assertEqual("{:04x}:{:02x}:{:02x}.{}".format(*map(int, numbers)),
                                         address)


stock.main()
