# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Other people's verbs programs, unchanged. Each pair must succeed, say what it did, and have used the device."""
import json
import re
from pathlib import Path

import harness

HOST = "127.0.0.1"
RPING_REFUSED = "REJECTED, error 8"


class Pairs(harness.RunTest):
    def pair(self, package, server_line, client_line=None, *, says, tcp_port=None, refusal=None, variables=None,
             is_public=True):
        """The client's line is the server's and the host, unless it is given. A public server is on every address."""
        self.need(server_line.split()[0], package)
        if is_public and not harness.is_isolated:
            self.skipTest("the server listens on every address, and no network namespace can be made")
        report = harness.SCRATCH / f"{self.id()}.json"
        server = self.start(server_line, variables=variables)
        if tcp_port is not None:
            self.eventually(lambda: harness.is_listening(tcp_port), server)

        def start_client():
            return self.start(client_line or f"{server_line} {HOST}", "--report", report, variables=variables)

        client = self.call(server, refusal, start_client) if refusal else start_client()
        output = self.succeeded(client) + self.succeeded(server)
        self.assertRegex(output, says)
        self.assertGreater(json.loads(report.read_text())["counters"]["bytes"], 0)
        return output


class Utilities(Pairs):
    def test_devinfo(self):
        self.need("ibv_devinfo", "ibverbs-utils")
        output = self.succeeds("ibv_devinfo -v")
        self.assertEqual(re.findall(r"hca_id:\s+(\S+)", output), ["rdmaport0"])
        self.assertRegex(output, r"PORT_ACTIVE[\s\S]*Ethernet[\s\S]*GID\[  0\]:\s+::ffff:127.0.0.1, RoCE v2")

    def pingpong(self, line, iterations):
        output = self.pair("ibverbs-utils", line, says=f"{iterations} iters in", tcp_port=18515)
        self.assertNotIn("invalid data", output)

    def test_rc_pingpong(self):
        self.pingpong("ibv_rc_pingpong -g 0 -c -n 200 -e -N", 200)

    def test_srq_pingpong(self):
        self.pingpong("ibv_srq_pingpong -g 0 -c -n 100 -e", 100)

    def test_uc_pingpong(self):
        self.pingpong("ibv_uc_pingpong -g 0 -c -n 100 -e", 100)

    def test_ud_pingpong(self):
        self.pingpong("ibv_ud_pingpong -g 0 -n 100 -s 512 -e", 100)


class ConnectionManager(Pairs):
    def cm_pair(self, server_line, client_line, **expected):
        self.pair("rdmacm-utils", server_line, client_line, is_public=False, **expected)

    def rping(self, host):
        self.cm_pair(f"rping -s -a {host} -C 100 -V", f"rping -c -a {host} -C 100 -V -v", says="rdma-ping-99:",
                     refusal=RPING_REFUSED)

    def test_rping(self):
        self.rping(HOST)

    def test_rping_on_ipv6(self):
        if not harness.has_ipv6():
            self.skipTest("there is no IPv6")
        self.rping("::1")

    def test_rstream(self):
        options = "-S 4096 -C 100 -I 1 -T v"
        self.cm_pair(f"rstream -b {HOST} {options}", f"rstream -s {HOST} {options}", says=r"custom +4k +100 ",
                     refusal="Connection refused")

    def test_ucmatose_with_many_connections_and_migration(self):
        self.cm_pair(f"ucmatose -b {HOST} -c 20 -m", f"ucmatose -s {HOST} -c 20 -m", says="data transfers complete",
                     refusal="REJECTED, error: 8")

    def test_udaddy(self):
        self.cm_pair(f"udaddy -b {HOST}", f"udaddy -s {HOST}", says="data transfers complete",
                     refusal="UNREACHABLE, error: 1")

    def test_the_synchronous_calls(self):
        self.cm_pair(f"rdma_server -s {HOST}", f"rdma_client -s {HOST}", says="rdma_client: end 0",
                     refusal="Connection refused")


class Perftest(Pairs):
    def perftest(self, line, size, iterations, **options):
        self.pair("perftest", line, says=rf"(?m)^ {size} +{iterations} +\d", **(options or {"tcp_port": 18515}))

    def test_write_lat(self):
        self.perftest("ib_write_lat -n 100 -F -x 0", 2, 100)

    def test_atomic_lat(self):
        self.perftest("ib_atomic_lat -n 100 -F -x 0", 8, 100)

    def test_read_bw_through_rdma_cm(self):
        self.perftest("ib_read_bw -R -n 200 -F", 65536, 200, refusal="Unexpected CM event.* 8", is_public=False)

    def test_send_bw_with_a_shared_receive_queue(self):
        self.perftest("ib_send_bw -n 200 --use-srq -F -x 0", 65536, 200)


class Frameworks(Pairs):
    def test_libfabric(self):
        self.pair("libfabric-bin", "fi_pingpong -p verbs -e msg -I 50 -S 4096 -c", says="4k +50 +=50", tcp_port=47592)

    def test_qperf(self):
        self.pair("qperf", "qperf", f"qperf {HOST} -t 1 -cm1 rc_bw rc_rdma_write_poll_lat quit",
                  says=r"bw += +[1-9][\s\S]*latency += +\d", tcp_port=19765)

    def test_ucx(self):
        self.pair("ucx-utils", "ucx_perftest", f"ucx_perftest {HOST} -t tag_lat -n 100 -w 10", says="Final: +100 ",
                  tcp_port=13337, variables={"UCX_TLS": "rc_verbs,ud_verbs"})

    def test_fio(self):
        both = "--thread --ioengine=rdma --port=8998 --bs=64k --size=16m"
        self.pair("fio", f"fio --name=s {both} --rw=read",
                  f"fio --name=c {both} --rw=write --hostname={HOST} --verb=write",
                  says=r"WRITE: .* io=16.0MiB", refusal="RDMA_CM_EVENT_REJECTED", is_public=False)


class OurOwn(Pairs):
    def test_rping_calls_the_shm_provider(self):
        self.need("rping", "rdmacm-utils")
        server = self.spawn([harness.COMMAND, "serve", "cm", f"{HOST}:0", "--provider", "shm"])
        self.eventually(lambda: "via shm" in server.output(), server)
        port = re.search(r":(\d+) via", server.output())[1]
        self.assertIn("rdma-ping-19:", self.succeeds(f"rping -c -a {HOST} -p {port} -C 20 -S 100 -V -v"))

    def test_the_shm_provider_calls_rping(self):
        self.need("rping", "rdmacm-utils")
        server = self.start(f"rping -s -a {HOST} -p 7175 -S 5001")
        client = self.call(server, '"error":"refused"', lambda: self.spawn(
            [harness.COMMAND, "ping", "cm", f"{HOST}:7175", "-c", 20, "-s", 5000, "--provider", "shm", "--json"]))
        result = json.loads(self.succeeded(client))
        self.assertEqual((result["provider"], result["count"]), ("shm", 20))


class Manual(harness.RunTest):
    def test_the_ctest_wrapper_keeps_tests_of_one_port_apart(self):
        self.need("rping", "rdmacm-utils")
        page = (Path(__file__).resolve().parents[2] / "docs/using/run.md").read_text()
        wrapper = re.search(r"```cmake\n(.*?)```", page, re.S)[1]
        script = "rping -s -a 127.0.0.1 -C 9 & until rping -c -a 127.0.0.1 -C 9\n do sleep 0.1\n done\n wait $!"
        (harness.SCRATCH / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.25)\nproject(user NONE)\nenable_testing()\n{wrapper}" +
            "".join(f'add_rdma_test({name} sh -c "{script}")\n' for name in ("one", "two")))
        self.succeeded(self.spawn(["cmake", "-B", "build", f"-DRDMAPORT={harness.COMMAND}"]))
        self.assertIn("0 tests failed out of 2", self.succeeded(self.spawn("ctest --test-dir build -j2")))
        for name in "one", "two":
            counters = json.loads((harness.SCRATCH / f"build/{name}.json").read_text())["counters"]
            self.assertEqual((counters["connections"], counters["reads"]), (2, 9))


if __name__ == "__main__":
    harness.main()
