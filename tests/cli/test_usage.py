# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Help, bad command lines, and `info`."""
import os
import pathlib
import resource
import subprocess
import tempfile

import harness

TARGET = "127.0.0.1:0"  # refused as bad usage itself, so that no mistake in a parser can make a test connect


class Usage(harness.CommandTest):
    def test_help_and_version(self):
        for command in ("info", "demo", "serve", "ping"):
            self.assertIn("rdmaport " + command, self.succeeds("--help"))
            self.assertRegex(self.succeeds(command, "--help"), "usage: rdmaport " + command)
        self.assertIn("--timeout", self.succeeds("help", "ping"))
        self.assertRegex(self.succeeds("--version"), r"\Ardmaport \d+\.\d+\.\d+\n\Z")

    def test_bad_command_lines(self):
        for pattern, *words in [
            ("a command is missing",),
            ("unknown command 'pong'", "pong"),
            ("'--frobnicate'", "info", "--frobnicate"),
            ("'--prov'", "info", "--prov", "iwarp"),
            ("info has no option --count", "info", "-c", 3),
            ("unexpected argument 'more'", "info", "more"),
            ("an argument is missing", "serve"),
            ("an argument is missing", "ping", "rpc"),
            ("unknown protocol 'udp'", "serve", "udp"),
            ("unknown protocol 'udp'", "ping", "udp", TARGET),
            ("--provider takes .*'roce'", "info", "--provider", "roce"),
            ("--crc takes .*'maybe'", "info", "--crc", "maybe"),
            ("'--count' is missing", "ping", "rpc", TARGET, "-c"),
            ("port 0 cannot be pinged", "ping", "rpc", TARGET),
        ]:
            with self.subTest(words):
                self.fails("usage", pattern, *words)

    def test_bad_values(self):
        for option, values in {
            "--count": ["0", "-1", "1.5", "x", "3x", "18446744073709551616"],
            "--size": ["-1", "0.5", "k", "1kk", "1e3", "0x10", "nan", "inf", "1048577", "2M", "9" * 30],
            "--timeout": ["0", "-1", "soon", "nan", "inf", "1h", "9" * 30],
        }.items():
            for value in values:
                with self.subTest(option=option, value=value):
                    self.fails("usage", f"{option} takes .*'{value}'", "ping", "rpc", TARGET, f"{option}={value}")

    def test_bad_addresses(self):
        for address, pattern in [
            ("127.0.0.1:65536", "not a number from 0 to 65535"),
            ("127.0.0.1:-1", "not a number from 0 to 65535"),
            ("127.0.0.1:", "not a number from 0 to 65535"),
            ("[::1", "write IPv6 as"),
            ("[::1]7", "write IPv6 as"),
            ("7174", "write a port as"),
            ("rdma://127.0.0.1:0/export", "write HOST or HOST:PORT"),
            ("me@127.0.0.1:0", "write HOST or HOST:PORT"),
            ("tcp://127.0.0.1:0", "not on RDMA"),
            ("nfs://127.0.0.1:0", "a URL is rdma://"),
            ("rdma://", "the address is empty"),
            ("127.1:0", "four decimal numbers"),
            ("0177.0.0.1:0", "no leading zeros"),
            ("", "the address is empty"),
        ]:
            with self.subTest(address):
                self.fails("usage", pattern, "serve", "cm", address)
        self.fails("unknown_zone", "no network interface is called 'nosuch0'", "serve", "cm", "[fe80::1%nosuch0]:0")

    def test_networks_follow_the_rules_of_addresses(self):
        taken = self.serve("rpc").address  # so that a bridge whose options pass goes no further
        bridge = ("bridge", "rpc", "--from", "rdma://" + taken, "--to", "tcp://" + taken, *harness.IWARP, "--allow")
        for network in ("127.0.0.1", "LocalHost", "[::1]", "[FD00::]/8", "::ffff:127.0.0.0/104", "fe80::%lo/64",
                        " 127.0.0.0/8, ::1/128 "):
            with self.subTest(network):
                self.fails("address_in_use", "in use", *bridge, network)
        for network in ("127.0.0.1:7", "localhost/8", "::ffff:127.0.0.0/8", "::1/129", "127.0.0.0/", "/8"):
            with self.subTest(network):
                self.fails("usage", "--allow takes a network", *bridge, network)
        self.fails("usage", "no leading zeros", *bridge, "0177.0.0.0/8")

    def test_a_failure_leaves_stdout_empty_without_json(self):
        done = harness.run("pong")
        self.assertEqual((done.returncode, done.stdout), (2, ""))
        self.assertIn("--help", done.stderr)

    def test_a_result_that_cannot_be_written_is_a_failure(self):
        with open("/dev/full", "w") as full:
            process = self.start("info", stdout=full, stderr=subprocess.PIPE)
        self.assertIn(b"No space left", process.communicate(timeout=harness.PATIENCE)[1])
        self.assertEqual(process.returncode, 1)


class Info(harness.CommandTest):
    def test_software_iwarp_is_always_there(self):
        info = self.result("info")
        self.assertIn("iwarp", info["providers"])
        device = next(device for device in info["devices"] if device["provider"] == "iwarp")
        self.assertEqual(device["transport"], "iwarp")
        self.assertGreaterEqual(device["max_rdma_bytes"], 1 << 20)
        self.assertNotIn("rnr_retry", device["capabilities"])
        self.assertRegex(self.succeeds("info"), rf"via iwarp[\s\S]*Read or Write +{device['max_rdma_bytes']}\n")

    def test_what_verbs_lacks_comes_with_its_fix(self):
        info = self.result("info")
        missing = [entry for entry in info["missing"] if entry["what"] not in ("memlock", "port")]
        has_device = any(device["provider"] == "verbs" for device in info["devices"])
        self.assertEqual(not missing, has_device)
        for entry in missing:
            self.assertEqual(entry["what"] == "verbs", "verbs" not in info["providers"])
            self.assertIn(f"missing: {entry['problem']}\n    fix: {entry['fix']}", self.succeeds("info"))

    def info_on(self, files, *words):
        """With a made-up sysfs. Returns the JSON, and the problems of each kind with their fixes."""
        with tempfile.TemporaryDirectory() as sysfs:
            for name, text in files.items():
                pathlib.Path(sysfs, name).parent.mkdir(parents=True, exist_ok=True)
                pathlib.Path(sysfs, name).write_text(text + "\n")
            info = self.result("info", *words, env={**os.environ, "SYSFS_PATH": sysfs})
        return info, lambda what: [f"{entry['problem']}: {entry['fix']}" for entry in info["missing"]
                                   if entry["what"] == what]

    def test_each_port_state_has_its_own_fix(self):
        ports = [("InfiniBand", "4: ACTIVE", "5: LinkUp", None),
                 ("InfiniBand", "2: INIT", "5: LinkUp", "opensm"),
                 ("InfiniBand", "1: DOWN", "2: Polling", "check the cable"),
                 ("InfiniBand", "1: DOWN", "3: Disabled", "ibportstate"),
                 ("Ethernet", "1: DOWN", "3: Disabled", "ip link set eth7 up")]
        info, problems = self.info_on({
            f"class/infiniband/card0/ports/{number}/{name}": text for number, port in enumerate(ports, 1)
            for name, text in zip(("link_layer", "state", "phys_state", "gid_attrs/ndevs/0"), (*port[:3], "eth7"))},
            *harness.IWARP)
        self.assertEqual(info["ports"][1], {"device": "card0", "port": 2, "link": "infiniband", "state": "init"})
        self.assertEqual(len(problems("port")), 4)
        for number, problem in enumerate(problems("port"), 2):
            self.assertRegex(problem, f"port {number} of card0 .*{ports[number - 1][3]}")

    def test_a_missing_module_and_then_a_missing_node(self):
        if "verbs" not in self.result("info")["providers"] or os.path.exists("/dev/infiniband"):
            self.skipTest("it needs rdma-core, and a host without RDMA devices")
        files = {"class/infiniband/card0/node_type": "1: CA", "class/infiniband_verbs/abi_version": "6"}
        info, problems = self.info_on(files)
        self.assertEqual(info["modules"], {"ib_uverbs": True, "rdma_ucm": False, "rpcrdma": False})
        self.assertEqual((len(problems("module")), problems("device_access")), (1, []))
        self.assertIn("modprobe rdma_ucm", problems("module")[0])
        _, problems = self.info_on({**files, "class/misc/rdma_cm/abi_version": "4"})
        self.assertEqual(problems("module"), [])
        self.assertRegex(problems("device_access")[0], "/dev/infiniband/rdma_cm: No such file.*--device")

    def test_a_low_memlock_limit(self):
        info = self.result("info", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536)))
        self.assertEqual(info["memlock_bytes"], 65536)
        entry = next(entry for entry in info["missing"] if entry["what"] == "memlock")
        self.assertIn("64 KiB", entry["problem"])
        self.assertIn("ulimit -l", entry["fix"])


if __name__ == "__main__":
    harness.main()
