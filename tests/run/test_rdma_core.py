# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""rdma-core's own tests, as Debian's python3-pyverbs ships them.

Those in rdma_core_passes.txt must pass, and a skip is no pass. No other may fail, but for those of one vendor's cards.
"""
import gzip
import re
from pathlib import Path

import harness

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
LISTED = Path(__file__).with_name("rdma_core_passes.txt")


class RdmaCore(harness.RunTest):
    def test_its_own_tests(self):
        if not list(SHIPPED.glob("run_tests.py*")):
            self.skipTest(f"{SHIPPED} is not installed (package python3-pyverbs)")
        self.need("ip", "iproute2")
        folder = harness.SCRATCH / "tests"
        folder.mkdir()
        for path in SHIPPED.glob("*.py*"):
            text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            if not re.match("test_(mlx5|efa|cuda)", path.name):
                (folder / path.name.removesuffix(".gz")).write_bytes(text)

        output = self.succeeds(["/usr/bin/python3", "-B", folder / "run_tests.py", "--dev", "rdmaport0", "-v"])
        # A test's name, then whatever it prints, then its verdict.
        pieces = re.split(r"^test_\w+ \(tests\.(\w+\.\w+)(?:\.\w+)?\)", output, flags=re.M)
        names = re.findall(r"^(test_\w+) \(tests\.", output, flags=re.M)
        ran = {f"{group}.{name}": rest for name, group, rest in zip(names, pieces[1::2], pieces[2::2])}
        wanted = [line for line in LISTED.read_text().splitlines() if not line.startswith("#")]
        self.assertEqual([name for name in wanted if name in ran and "skipped '" in ran[name]], [], output)
        # Other releases have renamed or dropped a few.
        missing = [name for name in wanted if name not in ran]
        if missing:
            self.assertLess(len(missing), len(wanted) // 4, output)
            self.skipTest(f"the rest have passed, but this release of rdma-core lacks {', '.join(missing)}")


if __name__ == "__main__":
    harness.main()
