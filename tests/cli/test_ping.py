# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`serve` and `ping` as separate processes, and what they say when it goes wrong."""
import contextlib
import json
import signal
import socket
import subprocess
import tempfile
import time
import unittest

import harness
import rfc_iwarp as iwarp
from harness import IWARP, PATIENCE, PROTOCOLS

PATIENT = ("--timeout", PATIENCE * 10)  # so that a failure cannot be the timeout's doing


def drain(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(65536):
            pass


class Ping(harness.CommandTest):
    def test_sizes_as_people_type_them(self):
        sizes = {"0": 0, "1": 1, "1023b": 1023, "4K": 4096, "4097": 4097, "1.5 KiB": 1536, "64k": 65536,
                 "1048575": 1048575, "1MiB": 1 << 20}
        for protocol in PROTOCOLS:
            server = self.serve(protocol)
            for text, size in sizes.items():
                with self.subTest(protocol=protocol, size=text):
                    result = self.result("ping", protocol, server.address, "-c", 3, "-s", text, *PATIENT)
                    self.assertEqual([result[key] for key in ("protocol", "peer", "provider", "count", "size")],
                                     [protocol, server.address, "iwarp", 3, size])
                    self.assertTrue(0 < result["min_us"] <= result["mean_us"] <= result["max_us"])

    def test_text_and_trace(self):
        server = self.serve("RPC", ":0")
        self.assertEqual(server.greeting, f"listening on 127.0.0.1:{server.port} via iwarp\n")
        done = harness.run("-v", "ping", "Rpc", server.address, *PATIENT)
        self.assertRegex(done.stdout, rf"\Arpc {server.address} via iwarp: 5 echoes of 64 bytes, verified\n"
                                      r"round trip: min [\d.]+ \w+, mean [\d.]+ \w+, max [\d.]+ \w+\n\Z")
        self.assertRegex(done.stderr, rf"\[ *[\d.]+\] .*{server.address}")

    def test_addresses_as_people_type_them(self):
        server = self.serve("rpc", "RDMA://127.0.0.1:0/")
        for host in ("rdma://127.0.0.1:%d", "Rdma://LOCALHOST:%d/", "rdma://:%d", " [127.0.0.1]:%d ",
                     "rdma://[::FFFF:127.0.0.1]:%d"):
            with self.subTest(host):
                self.assertEqual(self.result("ping", "rpc", host % server.port, *PATIENT)["peer"], server.address)
        self.succeeds("bench", "rpc", "rdma://" + server.address, "--seconds", 0.01)

    def test_json_numbers_are_plain_decimals(self):
        line = self.succeeds("ping", "rpc", self.serve("rpc").address, "--json", *PATIENT)
        for key in ("min_us", "mean_us", "max_us"):
            self.assertRegex(line, rf'"{key}":\d+(\.\d{{1,3}})?,')

    def test_serve_as_json(self):
        ready = json.loads(harness.read_line(self.start("serve", "cm", ":0", "--json", *IWARP).stdout))
        self.assertEqual(ready, {"protocol": "cm", "listening": f"127.0.0.1:{ready['port']}", "port": ready["port"],
                                 "provider": "iwarp"})

    def test_every_address_of_a_name_is_tried(self):
        hosts = {entry[4][0] for entry in socket.getaddrinfo("localhost", None)}
        for host in hosts if harness.has_ipv6() else hosts - {"::1"}:
            server = self.serve("rpc", f"[{host}]:0")
            self.assertEqual(self.result("ping", "rpc", f"localhost:{server.port}", *PATIENT)["peer"], server.address)

    @unittest.skipUnless(harness.has_ipv6(), "this host has no ::1")
    def test_ipv6(self):
        for protocol in PROTOCOLS:
            server = self.serve(protocol, "[::1]:0")
            self.assertEqual(server.address, f"[::1]:{server.port}")
            self.still_serves(protocol, server)

    def test_many_clients_at_once(self):
        for protocol in PROTOCOLS:
            server = self.serve(protocol)
            clients = [self.start("ping", protocol, server.address, "-c", 10, "-s", "300k", *PATIENT) for _ in range(8)]
            for client in clients:
                self.assertEqual((client.communicate(timeout=PATIENCE)[1], client.returncode), (b"", 0))

    def test_an_idle_server_never_wakes(self):
        servers = {protocol: self.serve(protocol) for protocol in PROTOCOLS}
        for protocol, server in servers.items():
            self.still_serves(protocol, server)

        def all_slept_through():
            def look():
                return [(server.status("State"), server.status("voluntary_ctxt_switches"),
                         server.status("nonvoluntary_ctxt_switches")) for server in servers.values()]
            before = look()
            time.sleep(1.2)
            return before == look() and all(state == "S" for state, _, _ in before)

        self.eventually(all_slept_through)


class Failures(harness.CommandTest):
    def busy_client(self, protocol, server):
        """Returns once the client is in the midst of its echoes."""
        client = self.start("ping", protocol, server.address, "-c", 10 ** 9, "--json", *PATIENT)
        self.eventually(lambda: int(server.status("voluntary_ctxt_switches")) +
                        int(server.status("nonvoluntary_ctxt_switches")) > 300)
        return client

    def test_a_closed_port(self):
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            address = "127.0.0.1:%d" % reserved.getsockname()[1]
            for protocol in PROTOCOLS:
                failure = self.fails("refused", f"cannot connect to {address} via iwarp: .*refused",
                                     "ping", protocol, address, *PATIENT)
                self.assertEqual((failure["peer"], failure["provider"]), (address, "iwarp"))

    def test_a_silent_peer(self):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            for protocol in PROTOCOLS:
                self.fails("timeout", "cannot connect .*no answer within 200.0 ms; .*frozen.*plain TCP",
                           "ping", protocol, "127.0.0.1:%d" % silent.getsockname()[1], "--timeout", "0.2")

    def test_a_peer_that_falls_silent_after_the_handshake(self):
        def behave(connection):
            iwarp.Endpoint(connection).accept()
            drain(connection)

        for protocol in ("cm", "rpc"):
            self.fails("timeout", "no answer within 500.0 ms",
                       "ping", protocol, self.script_server(behave)[0], "--timeout", "500ms")

    def test_a_peer_that_is_not_iwarp(self):
        def answering(words):
            def behave(connection):
                connection.recv(4096)
                connection.sendall(words)
                if words:
                    drain(connection)
            return behave

        for protocol in PROTOCOLS:
            for words in (b"HTTP/1.1 400 Bad Request\r\n\r\n", b"no\n", b""):
                with self.subTest(protocol=protocol, words=words):
                    address, _ = self.script_server(answering(words), connections=1 if words else 2)
                    self.fails("not_iwarp", "iWARP", "ping", protocol, address, *PATIENT)

    def test_a_peer_that_rejects(self):
        for protocol in ("cm", "rpc"):
            address, _ = self.script_server(lambda connection: iwarp.Endpoint(connection).accept(reject=True))
            self.fails("rejected", "reject", "ping", protocol, address, *PATIENT)

    def test_a_server_of_another_protocol(self):
        for served in PROTOCOLS:
            server = self.serve(served)
            for protocol in set(PROTOCOLS) - {served}:
                with self.subTest(served=served, protocol=protocol):
                    done = harness.run("ping", protocol, server.address, "--timeout", "0.3")
                    self.assertEqual((done.returncode, done.stdout), (1, ""))
                    self.assertIn(server.address, done.stderr)
            self.still_serves(served, server)

    def test_a_port_in_use(self):
        for protocol in PROTOCOLS:
            address = self.serve(protocol).address
            self.fails("address_in_use", f"cannot listen on {address}: .*in use", "serve", protocol, address, *IWARP)

    def test_a_server_stops_cleanly_under_its_client(self):
        for protocol, signal_number in zip(PROTOCOLS, (signal.SIGINT, signal.SIGTERM, signal.SIGINT)):
            server = self.serve(protocol)
            client = self.busy_client(protocol, server)
            self.assertEqual(server.stop(signal_number), (0, "", ""))
            failure = json.loads(client.communicate(timeout=PATIENCE)[0])
            self.assertIn(failure["error"], ("peer_closed", "connection_lost"))
            self.assertEqual(client.returncode, 1)

    def test_a_server_outlives_its_client(self):
        for protocol in PROTOCOLS:
            for signal_number, said in ((signal.SIGINT, b"interrupted"), (signal.SIGKILL, b"")):
                server = self.serve(protocol)
                client = self.busy_client(protocol, server)
                client.send_signal(signal_number)
                self.assertIn(said, client.communicate(timeout=PATIENCE)[1])
                self.still_serves(protocol, server)

    def test_verbs_without_a_device_never_falls_back(self):
        info = self.result("info")
        if any(device["provider"] == "verbs" for device in info["devices"]):
            self.skipTest("this host has an RDMA device")
        error, pattern = ("no_device", "device") if "verbs" in info["providers"] else ("no_provider", "libibverbs-dev")
        server = self.serve("cm")
        self.fails(error, pattern, "ping", "cm", server.address, "--provider", "verbs")


class InANamespace(harness.CommandTest):
    """A private network holds only loopback, so that nothing can reach a real host or name server."""

    def setUp(self):
        setup = 'ip link set lo up && ip address add fe80::1/64 dev lo nodad && exec "$@"'
        self.isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", setup, "sh", harness.COMMAND]
        try:
            subprocess.run([*self.isolated, "--version"], check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.skipTest(f"cannot make a network namespace: {getattr(error, 'stderr', error)}")

    @unittest.skipIf(harness.EMULATED, "qemu-user garbles the zone that getsockname gives a big-endian program")
    def test_a_zone_by_name(self):
        self.succeeds("demo", "/proc/version", "--address", "fe80::1%lo", *IWARP, command=self.isolated)
        self.succeeds("demo", "/proc/version", "--address", "rdma://[FE80::1%25lo]", *IWARP, command=self.isolated)

    def test_a_server_on_the_second_address_of_a_name(self):
        script = """ip link set lo up && mount --bind "$2" /etc/hosts || exit 77
            exec 3< <(exec "$1" serve "$3" "[::1]:7000" --provider iwarp)
            read -r <&3
            "$1" ping "$3" rdma://twin:7000 --provider iwarp --timeout 60
            kill $!"""
        with tempfile.NamedTemporaryFile("w") as hosts:
            print("127.0.0.1 twin\n::1 twin", file=hosts, flush=True)
            for protocol in (*PROTOCOLS, "9p"):
                done = harness.run(harness.COMMAND, hosts.name, protocol, command=[
                    "unshare", "--map-root-user", "--net", "--mount", "bash", "-c", script, "bash"])
                if done.returncode == 77:
                    self.skipTest("cannot replace /etc/hosts: " + done.stderr)
                self.assertIn(f"{protocol} [::1]:7000 via iwarp", done.stdout, done.stderr)

    def test_bad_destinations(self):
        for error, pattern, *words in [
            ("no_zone", "zone", "ping", "cm", "fe80::1"),
            ("unknown_host", "cannot resolve 'host.invalid'", "ping", "cm", "host.invalid"),
            ("unreachable", "192.0.2.1:20049", "ping", "rpc", "192.0.2.1"),
            ("address_not_local", "cannot listen on 192.0.2.1:7174", "serve", "cm", "192.0.2.1"),
        ]:
            self.fails(error, pattern, *words, *IWARP, command=self.isolated)

    def test_the_customary_ports(self):
        for protocol, port in zip(PROTOCOLS, (7174, 20049, 18634)):
            server = harness.Server(self.start("serve", protocol, *IWARP, command=self.isolated))
            self.assertEqual(server.address, f"127.0.0.1:{port}")
            self.fails("refused", server.address, "ping", protocol, "127.0.0.1", *IWARP, command=self.isolated)


if __name__ == "__main__":
    harness.main()
