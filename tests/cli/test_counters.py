# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Counters under --json, and from a running server on SIGUSR1."""
import json
import os
import signal
import time

import harness

PATIENT = (*harness.IWARP, "--timeout", harness.PATIENCE)


def ask(process):
    process.send_signal(signal.SIGUSR1)
    return harness.read_line(process.stdout)


class Counters(harness.CommandTest):
    def test_client_and_server_agree(self):
        server = self.serve("rpc")
        self.assertNotIn("rpc_requests", ask(server.process))
        counters = self.result("ping", "rpc", server.address, "-c", 7, *PATIENT)["counters"]
        self.assertEqual((counters["rpc_calls_sent"], counters["rds_sent"]), (7, 0))
        line = ask(server.process)
        self.assertRegex(line, r"\Acounters:( \w+=[1-9]\d*)+\n\Z")
        self.assertLessEqual({"rpc_requests=7", f"bytes_received={counters['bytes_sent']}"}, set(line.split()))

    def test_a_bridge_answers_in_json(self):
        target, _ = self.script_server(lambda connection: connection.recv(100))
        bridge = self.start("bridge", "9p", "--from", "rdma://127.0.0.1:0", "--to", "tcp://" + target, "--json",
                            *harness.IWARP)
        address = json.loads(harness.read_line(bridge.stdout))["listening"]
        self.assertEqual(json.loads(ask(bridge))["counters"]["p9_requests_received"], 0)
        self.assertEqual(harness.run("ping", "9p", address, *PATIENT).returncode, 1)
        self.assertEqual(json.loads(ask(bridge))["counters"]["p9_requests_received"], 1)
        bridge.terminate()
        self.assertEqual(bridge.wait(harness.PATIENCE), 0)

    def test_asking_while_the_threads_start_does_no_harm(self):
        for command in (("serve", "rpc", "127.0.0.1:0"),
                        ("bridge", "9p", "--from", "rdma://127.0.0.1:0", "--to", "tcp://127.0.0.1:9")):
            process = self.start(*command, "--threads", 64, *harness.IWARP)
            while process.poll() is None and len(os.listdir(f"/proc/{process.pid}/task")) < 4:
                time.sleep(0.001)
            process.send_signal(signal.SIGUSR1)
            self.assertTrue(harness.read_line(process.stdout))
            process.terminate()
            self.assertEqual(process.wait(harness.PATIENCE), 0)

    def test_a_server_outlives_its_reader(self):
        server = self.serve("cm")
        server.process.stdout.close()
        server.process.send_signal(signal.SIGUSR1)
        self.assertIn("Broken pipe", harness.read_line(server.process.stderr))
        self.still_serves("cm", server)
        server.process.terminate()
        self.assertEqual(server.process.wait(harness.PATIENCE), 0)

    def test_demo_bench_and_a_failure(self):
        for result in self.result("demo", __file__, *harness.IWARP)["results"]:
            self.assertGreater(result["counters"]["bytes_sent"], 0, result["protocol"])
        bench = self.result("bench", "rpc", "--seconds", 0.01, *harness.IWARP)
        self.assertGreaterEqual(bench["counters"]["rpc_calls_sent"], bench["ops"])
        address, _ = self.script_server(lambda connection: connection.recv(100), connections=2)
        failure = self.fails("not_iwarp", "closed", "ping", "cm", address, *PATIENT)
        self.assertEqual(failure["counters"]["cm_failures"], 1)


if __name__ == "__main__":
    harness.main()
