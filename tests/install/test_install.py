# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Installs $RDMAPORT_BUILD outside the checkout, moves the result, and uses it as docs/using/install.md says."""
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RDMAPORT_BUILD", ROOT / "build"))
CC, CXX = os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")
STRICT = ("-pedantic-errors", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror")
SCRATCH = Path(tempfile.mkdtemp(prefix="rdmaport-"))
PREFIX = SCRATCH / "moved here"
EXAMPLE = SCRATCH / "loopback"
NAME_THE_DEVICE = ("cat", "/sys/class/infiniband_verbs/uverbs0/ibdev")
NAMESAKE = """
#include <rdmaport/rdmaport.hpp>
#include <cstdio>
extern "C" void os_env_create() { std::puts(std::make_shared<std::string>("mine")->c_str()); }
int main()
{
    rdmaport::Owned<rp_loop> loop;
    rdmaport::Owned<rp_sim> sim;
    rdmaport::check(rp_loop_create(nullptr, rdmaport::out(loop)));
    rdmaport::check(rp_sim_create(nullptr, rdmaport::out(sim)));
    os_env_create();
}
"""


def run(*words, stdin="", cwd=SCRATCH, **variables):
    done = subprocess.run(list(map(str, words)), input=stdin, capture_output=True, text=True, cwd=cwd,
                          env={**os.environ, "LC_ALL": "C", **{name: str(value) for name, value in variables.items()}})
    if done.returncode != 0:
        raise AssertionError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def setUpModule():
    unittest.addModuleCleanup(shutil.rmtree, SCRATCH)
    run("cmake", "--install", BUILD, "--prefix", SCRATCH / "installed")
    (SCRATCH / "installed").rename(PREFIX)
    shutil.copytree(ROOT / "examples/loopback", EXAMPLE)


def installed(name):
    (path,) = PREFIX.rglob(name)
    return path


def needed_by(program):
    return re.findall(r"NEEDED.*\[(.*)]", run("readelf", "-d", program))


def build_project(source, name, *options):
    run("cmake", "-S", source, "-B", name, *options)
    run("cmake", "--build", name)
    return SCRATCH / name


class Libraries(unittest.TestCase):
    def declared(self):
        text = "".join(header.read_text() for header in (PREFIX / "include/rdmaport").glob("*.h"))
        return set(re.findall(r"^RP_API\b[^(]*?(\w+)\(", text, re.M))

    def defined(self, *words):
        return set(run("nm", "--defined-only", "--extern-only", "--format=just-symbols", *words).split())

    def test_the_shared_one_exports_the_api_with_versions_and_nothing_else(self):
        library = installed("librdmaport.so")
        self.assertIn("rp_loop_create", self.declared())
        versions = {"RDMAPORT_0.1", "RDMAPORT_0.2"}
        later = re.findall(r"rp_\w+(?=;)", (ROOT / "packaging/rdmaport.map").read_text())
        self.assertEqual(self.defined("--dynamic", library) - versions,
                         {name + "@@RDMAPORT_" + ("0.2" if name in later else "0.1") for name in self.declared()})
        self.assertIn("soname: [librdmaport.so.0]", run("readelf", "-d", library))

    def test_the_static_one_defines_the_api_and_nothing_else(self):
        self.assertEqual(self.defined(installed("librdmaport.a")) - {"_.stapsdt.base"}, self.declared())

    def test_each_header_stands_alone(self):
        headers = sorted((PREFIX / "include/rdmaport").iterdir())
        self.assertEqual([header.name for header in headers], sorted(os.listdir(ROOT / "include/rdmaport")))
        for header in headers:
            modes = [(CXX, "-xc++", "-std=c++11", "-fno-exceptions"), (CXX, "-xc++", "-std=c++20")]
            for mode in modes + [(CC, "-xc", "-std=c11")] * (header.suffix == ".h"):
                with self.subTest(header=header.name, mode=mode):
                    run(*mode, *STRICT, "-fsyntax-only", "-I", PREFIX / "include", "-",
                        stdin=f"#include <rdmaport/{header.name}>\n" * 2)

    def test_the_cxx_header_has_the_whole_api(self):
        uses = "".join(f"using ::{name};" for name in self.declared())
        run(CXX, "-xc++", "-fsyntax-only", "-I", PREFIX / "include", "-",
            stdin="#include <rdmaport/rdmaport.hpp>\nnamespace all {" + uses + "}")


class Consumers(unittest.TestCase):
    def check(self, program, is_shared, **variables):
        self.assertEqual(run(program, **variables), "hello came back as HELLO via iwarp\n")
        self.assertEqual("librdmaport.so.0" in needed_by(program), is_shared)

    def test_find_package(self):
        self.check(build_project(EXAMPLE, "found", f"-DCMAKE_PREFIX_PATH={PREFIX}") / "loopback", True)

    def test_find_package_static(self):
        lists = shutil.copytree(EXAMPLE, SCRATCH / "static") / "CMakeLists.txt"
        lists.write_text(lists.read_text().replace("rdmaport::rdmaport", "rdmaport::static"))
        self.check(build_project(lists.parent, "found-static", f"-DCMAKE_PREFIX_PATH={PREFIX}") / "loopback", False)

    def test_the_static_library_shares_a_program_with_the_same_names_and_templates(self):
        run(CXX, "-xc++", "-", "-o", "namesake", *self.static_flags(), stdin=NAMESAKE)
        self.assertEqual(run(SCRATCH / "namesake"), "mine\n")

    def static_flags(self):
        return [flag.replace("-lrdmaport", "-l:librdmaport.a")
                for flag in self.pkg_config("--static", "--cflags", "--libs")]

    def pkg_config(self, *words):
        return shlex.split(run("pkg-config", *words, "rdmaport", PKG_CONFIG_PATH=installed("rdmaport.pc").parent))

    def test_pkg_config(self):
        run(CC, "-std=c11", *STRICT, EXAMPLE / "loopback.c", *self.pkg_config("--cflags", "--libs"), "-o", "by-pc")
        self.check(SCRATCH / "by-pc", True, LD_LIBRARY_PATH=self.pkg_config("--variable=libdir")[0])

    def test_pkg_config_static(self):
        run(CC, EXAMPLE / "loopback.c", *self.static_flags(), "-o", "by-pc-static")
        self.check(SCRATCH / "by-pc-static", False)

    def test_fetch_content_brings_the_library_and_nothing_else(self):
        repository = shutil.copytree(ROOT, SCRATCH / "repository", ignore=lambda folder, names: [
            name for name in names if name in (".git", "build") or Path(folder, name, "CMakeCache.txt").exists()])
        for words in (("init", "--initial-branch=main"), ("add", "."), ("commit", "--message=As it is now")):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words, cwd=repository,
                GIT_CONFIG_GLOBAL=os.devnull)
        folder = build_project(ROOT / "tests/install/fetch", "fetched", f"-DREPOSITORY={repository.as_uri()}",
                               "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        self.check(folder / "loopback", False)

        commands = {Path(unit["file"]).name: unit["command"]
                    for unit in json.loads((folder / "compile_commands.json").read_text())}
        self.assertEqual([name for name, command in commands.items() if "-Werror" in command], [])
        self.assertEqual([flag for flag in commands["loopback.c"].split() if re.match("-[WfDO]|-std", flag)], [])
        self.assertIn("Total Tests: 0", run("ctest", "--test-dir", folder, "--show-only"))
        self.assertEqual([path for path in folder.rglob("rdmaport") if path.is_file()], [])
        run("cmake", "--install", folder, "--prefix", "fetcher")
        self.assertEqual([path.name for path in (SCRATCH / "fetcher").rglob("*") if path.is_file()], ["loopback"])


class Command(unittest.TestCase):
    def help(self, *words):
        return run(PREFIX / "bin/rdmaport", *words, "--help")

    def synopses(self):
        found = dict(re.findall(r"^  rdmaport (\w+) ?(.*)", self.help(), re.M))
        self.assertIn("ping", found)
        return found

    def options(self, *command):
        """Such as "-c, --count COUNT"."""
        rows = re.findall(r"^  (?:(-\w) \[ )?(--[\w-]+)(?: ])?(?: (\S+))?", self.help(*command), re.M)
        return {f"{short + ', ' if short else ''}{name} {value}".strip() for short, name, value in rows}

    def test_demo(self):
        self.assertEqual(run(PREFIX / "bin/rdmaport", "demo", EXAMPLE / "loopback.c").count("verified"), 4)

    def test_run(self):
        self.assertEqual(run(PREFIX / "bin/rdmaport", "run", "--", *NAME_THE_DEVICE), "rdmaport0\n")

    def test_the_man_page_has_each_command_with_just_its_options(self):
        source = installed("rdmaport.1").read_text()
        self.assertIn(run(PREFIX / "bin/rdmaport", "--version").strip(), source)
        text = re.sub(r"\\f[BIR]", "", source).replace("\\-", "-")
        parts = dict(re.findall(r'^\.S[HS] "?(.*?)"?\n(.*?)(?=^\.S[HS]|\Z)', text, re.M | re.S))
        expected = {f"rdmaport {name} {synopsis}".strip(): self.options(name) - self.options()
                    for name, synopsis in self.synopses().items()}
        self.assertEqual({title: set(re.findall(r"^\.TP\n(-.*)", body, re.M)) for title, body in parts.items()
                          if title.startswith("rdmaport ") or title == "OPTIONS"},
                         {**expected, "OPTIONS": self.options()})

    @unittest.skipUnless(shutil.which("groff"), "groff is not installed")
    def test_the_man_page_is_well_formed(self):
        self.assertEqual(run("sh", "-c", 'groff -man -ww -z -Tutf8 "$0" 2>&1', installed("rdmaport.1")), "")

    def complete(self, line):
        script = '''source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            [[ $(complete -p rdmaport) =~ -F\\ ([^ ]+) ]] && "${BASH_REMATCH[1]}" "$1" "${@: -1}" "${@: -2:1}"
            echo "${COMPREPLY[@]}"'''
        return set(run("bash", "-c", script, PREFIX / "share/bash-completion/completions/rdmaport", "rdmaport",
                       *line.split(" "), cwd=EXAMPLE, PATH=f"{PREFIX / 'bin'}:{os.environ['PATH']}").split())

    def test_completion(self):
        self.assertEqual(self.complete(""), set(self.synopses()))
        for name, synopsis in self.synopses().items():
            self.assertEqual(self.complete(name + " --"), set(re.findall(r"--[\w-]+", " ".join(self.options(name)))))
            if re.match(r"\w+\|", synopsis):
                self.assertEqual(self.complete(name + " "), set(synopsis.split()[0].split("|")))
        for line, expected in {"--crc on ping -c 3 r": "rpc rds", "ping rpc --crc o": "on off", "ping -s ": "",
                               "info --provider v": "verbs", "demo loop": "loopback.c", "serve rpc r": "",
                               "bridge nfs --to r": "rdma://",
                               "ping --pcap loop": "loopback.c", "ping --crc = of": "off", "pong ": "",
                               "sim --workload r": "rpc rds", "sim --profile s": "siw soft",
                               "run --profile h": "hermon", "run --faults fail": "fail-queue fail-registration",
                               "run --seed 1 -- rdmapor": "rdmaport", "run rdmapor": "rdmaport",
                               "run -- cat loop": "loopback.c"}.items():
            self.assertEqual(self.complete(line), set(expected.split()), line)


class Package(unittest.TestCase):
    def test_the_licences_are_installed(self):
        self.assertIn("Permission is hereby granted", installed("MIT.txt").read_text())
        self.assertIn("GNU GENERAL PUBLIC LICENSE", installed("GPL-2.0-only.txt").read_text())

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps") and shutil.which("file"), "it needs dpkg-dev and file")
    def test_the_deb(self):
        run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "deb")
        (deb,) = (SCRATCH / "deb").glob("rdmaport_*.deb")
        run("dpkg-deb", "--raw-extract", deb, "unpacked")
        root = SCRATCH / "unpacked/usr"
        self.assertIn("verified", run(root / "bin/rdmaport", "demo", EXAMPLE / "loopback.c"))
        self.assertEqual(run(root / "bin/rdmaport", "run", "--", *NAME_THE_DEVICE), "rdmaport0\n")
        self.assertEqual({str(path.relative_to(root)).removesuffix(".gz") for path in root.rglob("*")},
                         {str(path.relative_to(PREFIX)) for path in PREFIX.rglob("*")})
        self.assertIn("ldconfig", (root / "../DEBIAN/triggers").read_text())

        owners = {run("dpkg-query", "--search", "*/" + library).split(":")[0]
                  for program in (root / "bin/rdmaport", next(root.rglob("librdmaport.so")))
                  for library in needed_by(program) if re.match(r"lib(rdmacm|ibverbs|boost)", library)}
        depends = set(re.findall(r"(?:^|, )([\w+.-]+)", run("dpkg-deb", "--field", deb, "Depends")))
        self.assertEqual(depends - {"libgcc-s1"}, {"libc6", "libstdc++6", *owners})


if __name__ == "__main__":
    unittest.main()
