# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""--faults, --seed and --profile, with the cases of faults_test.cc."""
import harness
from verbs_program import VerbsTest


class Faults(VerbsTest):
    def suffer(self, kind, seed):
        return self.cases(["-sg", "faults", "-sn", kind.replace("-", "_")], "--faults", kind, "--seed", seed)

    def test_a_seed_fixes_where_each_fault_strikes(self):
        def place(kind, seed):
            return [found["message"] for found in self.suffer(kind, seed)["findings"] if found["cause"] == "injected"]

        for kind in "break-link", "remove-device", "fail-registration", "fail-queue":
            with self.subTest(kind):
                first = place(kind, 1)
                self.assertRegex("\n".join(first), rf"^injected {kind} at .* \d+$")
                self.assertEqual(place(kind, 1), first)
                self.assertNotEqual(place(kind, 2), first)

    def test_quiet_faults_are_counted(self):
        for kind in "lose-datagram", "delay":
            with self.subTest(kind):
                report = self.suffer(kind, 1)
                self.assertGreater(report["counters"]["injected_faults"], 0)
                self.assertEqual(report["findings"], [])

    def test_a_profile_imposes_its_limits(self):
        for name in "hermon", "siw":
            with self.subTest(name):
                self.cases(["-sg", "faults", "-sn", name], "--profile", name)


if __name__ == "__main__":
    harness.main()
