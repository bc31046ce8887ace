# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Our own programs on the device: the tests in this folder, and the contract suite through the verbs provider."""
import re

import harness


class Device(harness.RunTest):
    def built(self, path):
        if not (harness.BUILT.parent / path).exists() or not (harness.BUILT.parent / "tests/run/device_test").exists():
            self.skipTest("this build has no rdma-core")
        return harness.reachable(harness.BUILT.parent / path)

    def group(self, name, *run_options):
        output = self.succeeds([self.built("tests/run/device_test"), "-v", "-sg", name], *run_options)
        self.assertRegex(output, r"OK \(\d+ tests, [1-9]")

    def test_the_connection_manager(self):
        self.group("cm")

    def test_the_connection_manager_when_the_device_goes(self):
        self.group("removal", "--faults", "remove-device")

    def test_threads_and_processes(self):
        self.group("process")

    def test_the_contract_of_a_provider(self):
        output = self.succeeds([self.built("tests/contract/rdmaport-contract"), "verbs", "127.0.0.1"])
        self.assertGreater(len(re.findall("PASS", output)), 50, output)

    def test_each_protocol_chooses_the_device(self):
        self.built("rdmaport")
        output = self.succeeds([harness.COMMAND, "demo", harness.COMMAND])
        self.assertEqual(len(re.findall("verified.*verbs|verbs.*verified", output)), 4, output)


if __name__ == "__main__":
    harness.main()
