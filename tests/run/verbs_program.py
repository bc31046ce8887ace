# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Runs the cases of run_verbs_test under `rdmaport run`."""
import json

import harness

PROGRAM = harness.BUILT.parent / "tests/run/run_verbs_test"


class VerbsTest(harness.RunTest):
    @classmethod
    def setUpClass(cls):
        cls.copy = harness.reachable(PROGRAM) if PROGRAM.exists() else None

    def program(self):
        if self.copy is None:
            self.skipTest("this build has no rdma-core")
        return self.copy

    def cases(self, selection, *run_options, **options):
        """Returns the run's report."""
        report = harness.SCRATCH / "verbs.json"
        output = self.succeeds([self.program(), "-v", *selection], "--report", report, *run_options, **options)
        self.assertRegex(output, r"OK \(\d+ tests, [1-9]")
        return json.loads(report.read_text())
