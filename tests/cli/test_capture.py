# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Wireshark's dissectors read what `ping rpc` puts on the wire."""
import collections
import os
import shutil
import signal
import subprocess
import tempfile
import unittest
from xml.etree import ElementTree

import harness

PINGS = 3


@unittest.skipUnless(shutil.which("tshark") and shutil.which("dumpcap"), "tshark is not installed")
class Capture(harness.CommandTest):
    def decode(self, path):
        """Maps each field's name to its values, and "crc" to the verdicts. The file may still be growing."""
        # Heuristics come first, since a port that the system picked may be some other protocol's.
        pdml = subprocess.run(["tshark", "-n", "-r", path, "-T", "pdml", "-o", "tcp.try_heuristic_first:TRUE",
                               "-o", "rpc.dissect_unknown_programs:TRUE"], capture_output=True).stdout
        fields = collections.defaultdict(list)
        for field in ElementTree.fromstring(pdml or b"<pdml/>").iter():
            fields[field.get("name")].append(field.get("show"))
            if field.get("name") == "iwarp_mpa.crc_check":
                fields["crc"].append(field.get("showname"))
        return fields

    def capture(self, size):
        server, folder = self.serve("rpc"), tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, folder)
        path = os.path.join(folder, "ping.pcapng")
        with open(path, "wb") as file:
            dumpcap = self.start("-q", "-i", "lo", "-f", f"tcp port {server.port} and host 127.0.0.1", "-w", "-",
                                 command=["dumpcap"], stdout=file)
        said = ""
        while "File:" not in said and (line := harness.read_line(dumpcap.stderr)):
            said += line
        if "File:" not in said:
            self.assertRegex(said, "(?i)permi")
            self.skipTest("capture is not permitted: " + said)

        self.succeeds("ping", "rpc", server.address, "--crc", "on", "-c", PINGS, "-s", size, "--timeout", 60)
        fields = {}

        def has_seen_the_close():
            fields.update(self.decode(path))
            return {"1", "True"} & set(fields.get("tcp.flags.fin", []) + fields.get("tcp.flags.reset", []))

        self.eventually(has_seen_the_close)
        dumpcap.send_signal(signal.SIGINT)
        dumpcap.wait(harness.PATIENCE)
        return collections.defaultdict(list, fields)

    def check(self, fields, opcodes):
        self.assertEqual((len(fields["iwarp_mpa.req"]), len(fields["iwarp_mpa.rep"])), (1, 1))
        self.assertEqual({int(opcode, 0) for opcode in fields["iwarp_rdma.opcode"]} - {3, 4, 5, 6}, opcodes)
        self.assertEqual(len(fields["crc"]), len(fields["iwarp_ddp_rdmap"]))
        self.assertEqual([verdict for verdict in fields["crc"] if "Good CRC32" not in verdict], [])
        self.assertEqual(fields["rpcordma.version"], ["1"] * 2 * PINGS)
        self.assertEqual(list(collections.Counter(fields["rpcordma.xid"]).values()), [2] * PINGS)
        self.assertEqual(fields["_ws.malformed"], [])

    def test_inline(self):
        fields = self.capture(64)
        self.check(fields, set())
        self.assertEqual(set(fields["rpc.program"]), {str(0x20049000)})
        self.assertEqual(fields["rpc.msgtyp"], ["0", "1"] * PINGS)

    def test_chunks(self):
        fields = self.capture(10000)
        self.check(fields, {0, 1, 2})  # Write, Read Request, Read Response
        self.assertEqual(fields["rpcordma.reads_count"], ["1", "0"] * PINGS)
        self.assertEqual(fields["rpcordma.writes_count"], ["1", "1"] * PINGS)


if __name__ == "__main__":
    harness.main()
