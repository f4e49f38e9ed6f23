"""perftest with each of its modes."""

from concurrent.futures import ThreadPoolExecutor

import drivers
import stock

LATENCY = [f"ib_{verb}_lat" for verb in ("send", "write", "read", "atomic")]
BANDWIDTH = [f"ib_{verb}_bw" for verb in ("send", "write", "read", "atomic")]
ALL = LATENCY + BANDWIDTH


def only(*verbs):
    return [program for program in ALL if program.split("_")[1] in verbs]


class Perftest(drivers.TestCase):
    def each(self, programs, *arguments):
        """Side by side, as perftest spends most of its time in measuring the clock."""
        with ThreadPoolExecutor(len(programs)) as pool:
            list(pool.map(lambda program: self.perftest(program, *arguments), programs))

    def test_latency(self):
        for program in LATENCY:
            self.perftest(program)

    def test_bandwidth(self):
        self.each(BANDWIDTH)

    def test_all_sizes(self):
        self.each(["ib_send_bw", "ib_write_bw", "ib_read_bw"], "-a", "-n", 5)

    def test_all_sizes_latency(self):
        self.each(["ib_send_lat", "ib_write_lat", "ib_read_lat"], "-a", "-n", 5)

    def test_all_sizes_long(self):
        """Fewer rounds than the default, each of which can cost ib_write_lat a time slice."""
        self.each(only("send", "write", "read"), "-a", "-n", 100)

    def test_bidirectional(self):
        self.each(BANDWIDTH, "-b")

    def test_events(self):
        self.each(["ib_send_bw", *only("read", "atomic")], "-e")

    def test_events_of_two_cqs(self):
        self.not_under_chaos("ib_send_lat takes any event for that of its send")
        self.perftest("ib_send_lat", "-e")

    def test_uc(self):
        self.each(only("send", "write"), "-c", "UC", "-n", 200)

    def test_ud(self):
        self.each(only("send"), "-c", "UD")

    def test_xrc(self):
        self.each(ALL, "-c", "XRC", "-n", 200)

    def test_many_qps(self):
        self.each(BANDWIDTH, "-q", 64, "-n", 200)

    def test_srq(self):
        self.each(only("send"), "--use-srq")

    def test_odp(self):
        self.each(only("send", "write", "read"), "--odp", "-n", 200)

    def test_lists(self):
        self.each(["ib_send_bw", "ib_write_bw"], "-s", 200, "-l", 8)

    def test_rdma_cm(self):
        self.each(ALL, "-R", "-n", 200)

    def test_rdma_cm_ud(self):
        self.each(only("send"), "-R", "-c", "UD")

    def test_infiniband(self):
        self.options = ("--link-layer", "ib")
        self.each(BANDWIDTH)

    def test_other_ways_long(self):
        for process_vm in ("auto", "off"):
            self.options = ("--zerocopy", "off", "--process-vm", process_vm)
            self.each(ALL, "-n", 200)
            self.each(BANDWIDTH, "-b", "-q", 4)


if __name__ == "__main__":
    stock.main()
