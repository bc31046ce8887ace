# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""findings_test.cc and queues_test.cc, with cross-process copies and without."""
from pathlib import Path

import harness
from verbs_program import VerbsTest

STAGED = {"RDMAPORT_FABRIC_COPY": "staged"}


class Verbs(VerbsTest):
    def test_each_finding_is_in_the_report_by_its_cause(self):
        slow = self.start([self.program(), "-sg", "patience"])
        for variables in {}, STAGED:
            report = self.cases(["-sg", "findings"], variables=variables)
            self.assertEqual({finding["cause"] for finding in report["findings"]}, {
                "deregistered_key", "foreign_key", "key_access", "out_of_bounds", "unmapped", "no_receive", "too_long",
                "bad_receive", "cq_overrun", "wrong_state", "bad_transition", "not_ready", "wrong_psn", "wrong_qkey",
                "peer_gone", "malformed", "no_queue_pair", "wrong_peer"})
            self.assertEqual(report["counters"]["findings"], len(report["findings"]))
        self.assertRegex(self.succeeded(slow), r"OK \(\d+ tests, 1 ran")

    def test_queues_with_visits(self):
        if self.cases(["-sg", "queues"])["counters"]["direct_requests"] == 0:
            # The cases have passed all the same, by the link.
            self.assertTrue(forbids_visits(), "no request was a visit")
            self.skipTest("this system forbids cross-process copies")

    def test_queues_without_visits(self):
        self.assertEqual(self.cases(["-sg", "queues"], variables=STAGED)["counters"]["direct_requests"], 0)


def forbids_visits():
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    is_filtered = "Seccomp:\t0" not in Path("/proc/self/status").read_text()
    return is_filtered or (yama.exists() and yama.read_text() != "0\n")


if __name__ == "__main__":
    harness.main()
