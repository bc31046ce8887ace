# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The USDT probes of an installed $RDMAPORT_BUILD: that they are there, and what they tell a tracer."""
import functools
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import firings
from firings import PROBES, select

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RDMAPORT_BUILD", ROOT / "build"))
CC, CXX = os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")
SCRATCH = Path(tempfile.mkdtemp(prefix="rdmaport-"))
EXAMPLE = ROOT / "examples/loopback/loopback.c"
ECHO_BYTES = 20000


def run(*words, stdin=""):
    done = subprocess.run(list(map(str, words)), input=stdin, capture_output=True, text=True, cwd=SCRATCH,
                          env={**os.environ, "LC_ALL": "C", "DEBUGINFOD_URLS": ""})
    if done.returncode != 0:
        raise AssertionError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def setUpModule():
    unittest.addModuleCleanup(shutil.rmtree, SCRATCH)
    run("cmake", "--install", BUILD, "--prefix", SCRATCH / "usr")


def installed(name):
    (path,) = (path for path in (SCRATCH / "usr").rglob(name) if path.is_file() and "share" not in path.parts[-4:])
    return path


def notes(path):
    """Name, base and arguments of each probe."""
    text = run("readelf", "-n", path)
    return re.findall(r"Provider: rdmaport\n *Name: (\w+)\n.*Base: (\w+).*\n *Arguments: (.*)", text)


def traced(*command):
    formats = {"pointer": "%lx", "number": "%u", "word": "%s"}
    script = "set breakpoint pending on\n"
    for name, fields in PROBES.items():
        text = " ".join(f"{field}={formats[kind]}" for field, kind in fields.items())
        values = ", ".join(f"$_probe_arg{index}" for index in range(len(fields)))
        script += (f"break -probe-stap rdmaport:{name}\ncommands\nsilent\n"
                   f'printf "rdmaport_{name}: {text}\\n", {values}\ncontinue\nend\n')
    (SCRATCH / "script").write_text(script + "set logging redirect on\nset logging overwrite on\nset logging on\nrun\n")
    run("gdb", "-nx", "-batch", "-return-child-result", "-x", "script", "--args", *command)
    return firings.parse((SCRATCH / "gdb.txt").read_text())


@functools.cache
def demo():
    (SCRATCH / "data").write_bytes(bytes(ECHO_BYTES))
    return traced(installed("rdmaport"), "demo", "data", "--provider", "iwarp")


class Notes(unittest.TestCase):
    def test_the_libraries_and_the_command_have_each_probe_with_its_arguments(self):
        expected = {(name, tuple("4" if kind == "number" else "8" for kind in fields.values()))
                    for name, fields in PROBES.items()}
        self.assertEqual(set(PROBES), set("state post completion expose revoke credits call reply".split()))
        for name in ("librdmaport.so", "librdmaport.a", "rdmaport"):
            found = {(probe, tuple(re.findall(r"(\d+)@", arguments))) for probe, _, arguments in notes(installed(name))}
            self.assertEqual(found, expected, name)

    def test_the_manual_has_each_probe_with_its_arguments(self):
        rows = re.findall(r"^\| `(\w+)` \| (`id`.*?) \|", (ROOT / "docs/using/tracing.md").read_text(), re.M)
        self.assertEqual({name: re.findall(r"\w+", fields) for name, fields in rows},
                         {name: list(fields) for name, fields in PROBES.items()})

    def test_the_static_library_shares_a_program_that_has_probes_of_its_own(self):
        """A tracer shifts each probe by the difference between its base and the section's address."""
        run(CXX, "-std=c++20", "-xc++", "-", "-I", ROOT, "-I", ROOT / "include", "-iquote", ROOT / "os/posix", "-xnone",
            installed("librdmaport.a"), "-Wl,--unresolved-symbols=ignore-all", "-o", "both",
            stdin='#include "core/util/probe.h"\n#include "rdmaport/loop.h"\n'
                  "int main() { rp::probe::revoke(nullptr, 1, 2, 3); return rp_loop_destroy(nullptr); }")
        section = re.search(r"\.stapsdt\.base +\w+ +(\w+)", run("readelf", "-SW", "both"))[1]
        self.assertEqual({int(base, 16) for _, base, _ in notes("both")}, {int(section, 16)})


class Firings(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        if not shutil.which("gdb"):
            raise unittest.SkipTest("gdb is not installed")
        trial = subprocess.run(["gdb", "-nx", "-batch", "-ex", "run", "true"], capture_output=True, text=True)
        if "exited normally" not in trial.stdout:
            raise unittest.SkipTest(f"gdb cannot run a program here: {trial.stderr}")

    def test_the_example_on_the_shared_library(self):
        library = installed("librdmaport.so")
        run(CC, EXAMPLE, "-I", SCRATCH / "usr/include", library, f"-Wl,-rpath,{library.parent}", "-o", "loopback")
        trace = traced("./loopback")
        word = int(re.search(r"WORD_BYTES = (\d+)", EXAMPLE.read_text())[1])
        (exposure,), (revocation,) = select(trace, "expose"), select(trace, "revoke")
        client = exposure["id"]
        self.assertEqual((exposure["bytes"], exposure["flags"]), (word, firings.REMOTE_READ | firings.REMOTE_WRITE))
        self.assertEqual(revocation,
                         {"probe": "revoke", "id": client, "key": exposure["key"], "bytes": word, "by_peer": 0})
        self.assertEqual([firing["to"] for firing in select(trace, "state", id=client)],
                         "addr_query addr_resolved route_query route_resolved connecting established closing "
                         "closed".split())
        for probe in ("post", "completion"):
            self.assertEqual(sorted((firing["op"], firing["bytes"]) for firing in select(trace, probe, id=client)),
                             [(firings.RECEIVE, 0), (firings.SEND, 16), (firings.EXPOSE, word), (firings.REVOKE, 0)])
        self.assertEqual([(post["op"], post["bytes"]) for post in select(trace, "post") if post["id"] != client],
                         [(firings.RECEIVE, 16), (firings.READ, word), (firings.WRITE, word), (firings.SEND, 0)])
        self.assertEqual({firing["status"] for firing in select(trace, "completion")}, {0})

    def test_every_protocol(self):
        firings.check(demo(), ECHO_BYTES)
        for probe in ("call", "reply"):
            client, server = ([(firing["xid"], firing["bytes"]) for firing in select(demo(), probe, who=who)]
                              for who in ("9p-client", "9p-server"))
            self.assertNotEqual(client, [])
            self.assertCountEqual(client, server)

    def test_a_lost_firing_is_noticed(self):
        for probe in set(PROBES) - {"credits"}:
            lost = next(firing for firing in select(demo(), probe) if firing.get("who", "rpc").startswith("rpc"))
            with self.subTest(probe), self.assertRaises(AssertionError):
                firings.check([firing for firing in demo() if firing is not lost], ECHO_BYTES)


if __name__ == "__main__":
    unittest.main()
