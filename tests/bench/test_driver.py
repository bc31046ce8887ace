# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""That `./run bench` reads its peers' units rightly, and judges in the right direction."""
import unittest
from xml.etree import ElementTree

from driver import contenders, instructions, report
from driver.model import Contender, Row, Target

UCX_HEAD = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
LIBFABRIC = ("bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n"
             "64      20k     =20k     2.4m        0.28s      9.02       7.10       0.14\n")


def contender(name, figure, **ways):
    return Contender(name, dict.fromkeys(ways), {way: [{figure: value} for value in ways[way]] for way in ways})


class Driver(unittest.TestCase):
    def test_shared_code_pays_for_its_copies_but_not_for_the_provider(self):
        profile = ("fn=ours\n0 100\ncfn=provider\ncalls=1 0\n0 50\ncfn=__memcpy_avx\ncalls=1 0\n0 7\n0 1\n"
                   "fn=ours'2\n0 20\nfn=provider\n0 45\ncfn=__memcpy_avx\ncalls=1 0\n0 5\nfn=__memcpy_avx\n0 12\n")
        self.assertEqual(({"ours": 128}, 178), instructions.read_profile(profile, {"ours"}))

    def test_peers_one_way_times_become_round_trips(self):
        output = UCX_HEAD + "20000,5.841,6.232,6.232,9.79,9.79,160451,160451\n"
        self.assertAlmostEqual(contenders.ucx_figures(output, 64, True)["mean_us"], 2 * 6.232, 2)
        figures = contenders.libfabric_figures(LIBFABRIC, 64)
        self.assertAlmostEqual(figures["mean_us"], 2 * 7.10)
        self.assertAlmostEqual(figures["mb_per_s"], 9.02, 1)

    def test_ucx_counts_binary_megabytes(self):
        output = UCX_HEAD + " 100,4.899,123.680,123.680,8085.41,8085.41,8085,8085\n"
        figures = contenders.ucx_figures(output, 1 << 20, False)
        self.assertEqual((figures["ops_per_s"], round(figures["mb_per_s"])), (8085, 8478))

    def test_no_result_is_an_error(self):
        self.assertRaises(contenders.BenchError, contenders.ucx_figures, UCX_HEAD, 64, True)
        self.assertRaises(contenders.BenchError, contenders.libfabric_figures, "", 64)

    def test_ratios_are_taken_round_by_round_against_the_peers_best_way(self):
        for figure, ratio, bound in (("mean_us", "2.00", "at most 1"), ("mb_per_s", "0.50", "at least 1")):
            ours, peer = contender("ours", figure, a=[2, 4, 60]), contender("<peer>", figure, x=[1, 2, 3], y=[4, 8, 9])
            rows = [Row("work", figure, [ours], [peer], [Target(ours, peer, figure, 1)])]
            self.assertRegex(report.tables(rows), rf"ours / <peer> +. {ratio} .* {bound} +. MISSED")
            self.assertTrue(Target(ours, peer, figure, float(ratio)).is_met())
            self.assertIn("<peer>", [shape.text for shape in ElementTree.fromstring(report.chart(rows))])

    def test_a_target_without_a_peer_bounds_the_figure_itself(self):
        ours = contender("ours", "server_kib", a=[60, 65, 70])
        rows = [Row("work", "server_kib", [ours], [], [Target(ours, None, "server_kib", 64)])]
        self.assertRegex(report.tables(rows), r"KiB +. 65.0 .* at most 64 +. MISSED")
        self.assertTrue(Target(ours, None, "server_kib", 65).is_met())


if __name__ == "__main__":
    unittest.main()
