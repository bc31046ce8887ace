# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The sim command, and the example that tests a user's own protocol."""
import json
import os
import re
import signal
import subprocess
import unittest

RDMAPORT = os.environ["RDMAPORT"]
DEPOSITS = os.environ["DEPOSITS"]
PROFILES = ["qedr-roce", "qedr-iwarp", "hermon", "tavor", "rxe", "siw"]
WORKLOADS = ["cm", "datagram", "rpc", "rds", "9p"]


def run(*words, **environment):
    return subprocess.run(words, text=True, capture_output=True, env=os.environ | environment, timeout=250)


class Command(unittest.TestCase):
    def passed(self, *words):
        result = run(RDMAPORT, "sim", "--json", *words)
        self.assertEqual((0, ""), (result.returncode, result.stderr))
        return json.loads(result.stdout)

    def test_every_protocol_passes_under_each_profile(self):
        report = self.passed("--seeds", "600")
        self.assertEqual(("sim", 600), (report["provider"], report["seeds"]))
        self.assertGreater(report["faults"], 600)
        self.assertGreater(report["verified"], 6000)
        ran = {(profile, name) for profile, seeds in report["profiles"].items() for name in seeds if seeds[name]}
        self.assertEqual({(profile, name) for profile in PROFILES for name in WORKLOADS}, ran)

    def test_a_call_that_waited_on_a_connection_that_broke_unnoticed_runs_once(self):
        self.passed("--seed", "16143")

    def test_a_profile_and_a_workload_can_be_named(self):
        report = self.passed("--seed", "7", "--seeds", "3", "--profile", "Tavor", "--workload", "RDS")
        self.assertEqual({"tavor": {name: 3 if name == "rds" else 0 for name in WORKLOADS}}, report["profiles"])

    def test_one_seed_gives_one_trace(self):
        """Whatever the heap holds or hands out, whichever seeds ran before, and whether or not anyone reads it."""
        words = [RDMAPORT, "sim", "--seeds", "25"]
        first = run(*words, "-v")
        second = run(*words, "-v", MALLOC_PERTURB_="90", MALLOC_MMAP_THRESHOLD_="512")
        self.assertIn("FAULT", first.stderr)
        self.assertTrue(first.stderr == second.stderr)
        self.assertEqual(first.stdout, run(*words).stdout)
        last = run(RDMAPORT, "sim", "--seed", "25", "-v").stderr
        self.assertTrue(last.startswith("0.000000000 seed 25:") and first.stderr.endswith(last))

    def test_a_crash_names_its_replay(self):
        words = [RDMAPORT, "sim", "--seed", "3", "--seeds", "1000000", "--profile", "siw", "-v"]
        with subprocess.Popen(words, text=True, stderr=subprocess.PIPE) as process:
            process.stderr.readline()
            process.send_signal(signal.SIGABRT)
            self.assertRegex(process.stderr.read(), r"Replay: rdmaport sim --seed \d+ --profile siw -v\n")

    def test_bad_usage_is_named(self):
        for words, cause in [(["--profile", "mlx9"], "choose from qedr-roce"), (["--workload", "nfs"], "'nfs'"),
                             (["--seeds", "many"], "--seeds"), (["--provider", "verbs"], "--profile")]:
            result = run(RDMAPORT, "sim", *words)
            self.assertEqual(2, result.returncode)
            self.assertIn(cause, result.stderr)


class Example(unittest.TestCase):
    def test_the_bug_is_found_and_replayed(self):
        found = run(DEPOSITS)
        self.assertEqual(1, found.returncode, found.stderr)
        replay = run(DEPOSITS, re.search(r"Replay: deposits (\d+)", found.stdout)[1])
        self.assertEqual(1, replay.returncode)
        self.assertIn("FAULT", replay.stdout)
        self.assertTrue(replay.stdout.endswith(found.stdout))

    def test_the_mended_protocol_passes(self):
        result = run(DEPOSITS, "--fixed")
        self.assertEqual((0, "passed\n", ""), (result.returncode, result.stdout, result.stderr))


if __name__ == "__main__":
    unittest.main()
