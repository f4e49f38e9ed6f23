"""`anyrdma sweep` on the kit's examples and on rping, in a network namespace of the test's own."""

import json
import shlex

import harness
import hosts
from harness import ANYRDMA, BUILD

EXAMPLES = BUILD / "examples"
# Starts a server, with any options of exec, and goes on once it prints a line or ends.
START = """
rm -f copy record
start() { exec 3< <(exec "$@" 2>&1); server=$!; read -r line <&3; echo "$line"; cat <&3 & }
"""
RPING = """
rping -s -C 2 -a 127.0.0.1 &
rping -c -C 2 -a 127.0.0.1
wait
"""


class Programs(harness.TestCase):
    def setUp(self):
        if not hosts.enter_private_network():
            self.skipTest("this user may not create a network namespace")

    def sweep(self, script, *options, **more):
        result = self.call(ANYRDMA, "sweep", "--json", *options, "--", "bash", "-c", script,
                           EXAMPLES, cwd=self.folder(), **more)
        self.assertEqual(result.stderr, "")
        return json.loads(result.stdout)["results"]

    def expect_all_handled(self, script, programs, kinds):
        results = self.sweep(START + script)
        # Some calls, such as a poll or a server's last clean-up, depend on who comes first.
        self.assertEqual([each for each in results
                          if each["result"] not in ("handled", "not reached")], [])
        struck = {(each["program"], each["kind"]) for each in results
                  if each["result"] == "handled"}
        self.assertLessEqual({(program, kind) for program in programs for kind in kinds}, struck)

    def test_echo(self):
        # The first answer may have to wait for the connection, and then leaves by another site.
        self.expect_all_handled("""
            start "$0/echo_server" 7471 127.0.0.1
            printf '%s\\n' hello again | "$0/echo_client" 127.0.0.1 7471 | grep again
            status=$?; kill $server; exit $status
            """, ("echo_server", "echo_client"), ("create_qp", "reg_mr", "post_send"))

    def test_file_copy(self):
        self.expect_all_handled("""
            head -c 3000000 /dev/urandom >file
            start -a receiver "$0/file_copy" receive copy 7471 127.0.0.1
            (exec -a sender "$0/file_copy" send file 127.0.0.1 7471) && wait && cmp file copy
            """, ("sender", "receiver"), ("create_qp", "reg_mr", "post_send"))

    def test_replica(self):
        self.expect_all_handled("""
            start -a server "$0/replica" serve record
            "$0/replica" put value 127.0.0.1
            status=$?; kill $server; exit $status
            """, ("server", "replica"), ("create_qp", "reg_mr", "post_send"))

    def sweep_rping(self, *options, script=RPING):
        """rping's own bugs depend on timing, so most results may be any."""
        self.need("rping")
        results = self.sweep(script, *options, status=None, timeout=500)
        for each in results:
            self.assertRegex(each["site"] or "rping+0x0", r"^rping\+0x[0-9a-f]+$")
        return results

    def test_rping(self):
        log = self.folder() / "log"
        results = self.sweep_rping("--only", "create_cq,read,connect_*",
                                   script=f"exec 2>>{shlex.quote(str(log))}{RPING}")
        found = {each["kind"]: each for each in results}
        self.assertEqual(sorted(each["kind"] for each in results),
                         ["connect_reject", "connect_timeout", "create_cq", "read"])
        self.assertIn(found["create_cq"]["result"], ("handled", "leaked"))
        self.assertNotEqual(found["read"]["result"], "not reached")
        self.assertIn("RDMA_CM_EVENT_REJECTED", log.read_text())
        self.assertIn("RDMA_CM_EVENT_UNREACHABLE", log.read_text())

    def test_a_rejection_strikes_before_the_server_listens(self):
        self.need("rping")
        result = self.call(ANYRDMA, "run", "--fault", "connect_reject", "--",
                           "rping", "-c", "-a", "127.0.0.1", status=None)
        self.assertIn("RDMA_CM_EVENT_REJECTED, error 28", result.stderr)

    def test_a_server_that_never_got_its_request_has_not_hung(self):
        results = self.sweep_rping("--only", "connect_reject,open_device",
                                   script=RPING.replace("rping -s", "exec -a server rping -s"))
        unaware = [each for each in results if each["program"] == "server"]
        self.assertEqual({each["kind"] for each in unaware}, {"connect_reject", "open_device"})
        # The client, once refused, leaves its objects.
        self.assertLessEqual({each["result"] for each in unaware}, {"handled", "leaked"})

    def test_rping_long(self):
        for link in ("auto", "wire"):
            struck = {each["kind"] for each in self.sweep_rping("--link", link)
                      if each["result"] != "not reached"}
            self.assertLessEqual({"open_device", "create_qp", "reg_mr", "post_recv", "post_send",
                                  "send", "read", "write", "connect_reject"}, struck)


if __name__ == "__main__":
    harness.main()
