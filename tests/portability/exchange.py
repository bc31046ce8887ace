# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Each protocol between $RDMAPORT and $FOREIGN_RDMAPORT, which is built for another machine."""
import itertools
import os

import harness

NATIVE, FOREIGN = (harness.COMMAND,), (os.environ["FOREIGN_RDMAPORT"],)
PATIENT = (*harness.IWARP, "--crc", "on", "--timeout", harness.PATIENCE)


class Exchange(harness.CommandTest):
    def echoes(self, protocol):
        for server, client in itertools.permutations((NATIVE, FOREIGN)):
            address = self.serve(protocol, command=server).address
            for size in 61, 200003:  # inline, and by Read and Write or in fragments
                with self.subTest(server=server, size=size):
                    result = self.result("ping", protocol, address, "-s", size, *PATIENT, command=client)
                    self.assertEqual((result["count"], result["size"], result["verified"]), (5, size, True))

    def test_cm(self):
        self.echoes("cm")

    def test_rpc(self):
        self.echoes("rpc")

    def test_rds(self):
        self.echoes("rds")

    def test_9p(self):
        agreed = set()
        for server, client in itertools.product((NATIVE, FOREIGN), repeat=2):
            result = self.result("ping", "9p", self.serve("9p", command=server).address, *PATIENT, command=client)
            agreed.add((result["dialect"], result["msize"]))
        self.assertEqual(len(agreed), 1, agreed)


if __name__ == "__main__":
    harness.main()
