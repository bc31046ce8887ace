# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`rdmaport run` itself: what it passes on, what it refuses, and what it leaves behind."""
import ctypes
import fcntl
import glob
import json
import os
import platform
import pty
import re
import shutil
import signal
import struct
import subprocess
import tempfile
import termios
import unittest
from pathlib import Path

import harness
from harness import COMMAND, SCRATCH

CC = os.environ.get("CC", "cc")
REPORT = SCRATCH / "report.json"
MODES = ((), ("--report", REPORT))  # it becomes the program, or stays as its parent
IDLE = "echo ready; while :; do sleep 0.02; done"
NAME_THE_DEVICE = "cat /sys/class/infiniband_verbs/uverbs0/ibdev"


def state_of(pid):
    """Z also for one that has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


class PassingOn(harness.RunTest):
    def test_the_exit_status_or_the_signal(self):
        for mode in MODES:
            self.assertEqual(self.start("sh -c 'exit 42'", *mode).finish(), 42)
            self.assertEqual(self.start("sh -c 'kill -USR2 $$'", *mode).finish(), -signal.SIGUSR2)
        report = json.loads(REPORT.read_text())
        self.assertEqual((report["exit_status"], report["signal"], report["findings"]), (None, signal.SIGUSR2, []))
        self.assertEqual(set(report["counters"].values()), {0})

    def test_the_words_even_without_two_dashes(self):
        words = ["printf", "%s|", "-v", "--help", "--", "--json", "", "a b", "--seed=x"]
        for dashes in ([], ["--"]):
            process = self.spawn([COMMAND, "run", "--profile", "rxe", *dashes, *words])
            self.assertEqual(self.succeeded(process), "-v|--help|--|--json||a b|--seed=x|")

    def test_signals(self):
        script = "trap 'echo hup' HUP; trap 'exit 7' TERM; " + IDLE
        for mode in MODES:
            process = self.start(["sh", "-c", script], *mode)
            self.eventually(lambda: "ready" in process.output(), process)
            process.send_signal(signal.SIGHUP)
            self.eventually(lambda: "hup" in process.output(), process)
            process.terminate()
            self.assertEqual((process.finish(), process.output()), (7, "ready\nhup\n"))

    def test_job_control(self):
        for mode in MODES:
            process = self.start("sh -c 'echo $$; exec sleep 60'", *mode, start_new_session=False,
                                 preexec_fn=os.setpgrp)
            self.eventually(process.output, process)
            both = process.pid, int(process.output())
            for sent, state in (signal.SIGTSTP, "T"), (signal.SIGCONT, "S"):
                process.send_signal(sent)
                self.eventually(lambda: all(state_of(pid) == state for pid in both), process)

    def test_the_terminal_and_its_interrupt(self):
        script = "trap 'echo once; exit 3' INT; read line; echo got $line >/dev/tty; " + IDLE
        for mode in MODES:
            master, slave = pty.openpty()
            self.addCleanup(os.close, master)
            self.addCleanup(os.close, slave)
            process = self.start(["sh", "-c", script], *mode, stdin=slave,
                                 preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
            os.write(master, b"typed\n")
            self.eventually(lambda: "ready" in process.output(), process)
            shown = b""
            while b"got typed" not in shown:
                shown += os.read(master, 100)
            os.write(master, b"\x03")
            self.assertEqual((process.finish(), process.output()), (3, "ready\nonce\n"))

    def test_no_descriptor_and_no_signal_setting_of_its_own(self):
        for line in "ls /proc/self/fd", "grep -E ^Sig(Blk|Ign) /proc/self/status":
            ignoring = {"preexec_fn": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)}
            alone = self.succeeded(self.spawn(line, **ignoring))
            for mode in MODES:
                output = self.succeeds(line, *mode, **ignoring)
                # The report's is the one exception.
                self.assertEqual(re.sub(r"(?m)^\d{3,}\n", "", output, count=1) if mode else output, alone)

    def test_another_preloaded_library_and_an_outer_run(self):
        line = [COMMAND, "run", "--", "sh", "-c", f"echo $LD_PRELOAD $RDMAPORT_RUN_PROFILE; {NAME_THE_DEVICE}"]
        self.assertEqual(self.succeeds(line, "--profile", "Hermon", variables={"LD_PRELOAD": "libm.so.6"}),
                         f"libm.so.6:{SCRATCH / harness.LIBRARY} hermon\nrdmaport0\n")

    def test_an_outer_report_has_an_inner_ones_counts(self):
        self.need("ibv_devinfo", "ibverbs-utils")
        inner = SCRATCH / "inner.json"
        self.succeeds(["sh", "-c", f"ibv_devinfo && {COMMAND} run --report {inner} ibv_devinfo"], "--report", REPORT)
        self.assertEqual([json.loads(path.read_text())["counters"]["processes"] for path in (inner, REPORT)], [1, 2])

    def test_nothing_outlives_a_kill(self):
        self.need("rping", "rdmacm-utils")
        folder = Path(tempfile.mkdtemp(dir=SCRATCH))
        folder.chmod(0o777)
        variables = {name: str(folder) for name in ("TMPDIR", "XDG_RUNTIME_DIR", "RDMAPORT_FABRIC")}
        for mode in MODES:
            process = self.start("sh -c 'echo $$; exec stdbuf -oL rping -s -d -a 127.0.0.1'", *mode,
                                 variables=variables)
            self.eventually(lambda: "rdma_listen" in process.output(), process)
            process.kill()
            self.eventually(lambda: state_of(int(process.output().split()[0])) == "Z")
            self.assertEqual(list(folder.iterdir()), [])

    def test_a_program_with_a_sanitizer(self):
        program = SCRATCH / "sanitized"
        source = '#include <unistd.h>\nint main(void) { return access("/dev/infiniband/rdma_cm", W_OK); }'
        if subprocess.run([CC, "-fsanitize=address", "-xc", "-", "-o", program], input=source.encode()).returncode != 0:
            self.skipTest("the compiler has no AddressSanitizer")
        self.succeeds([program], variables={"ASAN_OPTIONS": "detect_leaks=0"})


class Reports(harness.RunTest):
    OPEN = "exec 3<>/dev/infiniband/rdma_cm"

    def processes(self):
        return json.loads(REPORT.read_text())["counters"]["processes"]

    def test_an_earlier_one_never_stays(self):
        for line, options in ("./typo", ()), ("true", ("--profile", "mlx9")), ("sh -c 'kill -9 $PPID; sleep 9'", ()):
            self.succeeds("true", "--report", REPORT)
            self.assertNotEqual(self.start(line, "--report", REPORT, *options).finish(), 0)
            self.assertEqual(json.loads(REPORT.read_text()), {"error": "unfinished"})

    def test_a_dash_is_stdout(self):
        self.assertEqual(json.loads(self.succeeds("true", "--report", "-"))["exit_status"], 0)
        self.assertFalse((SCRATCH / "-").exists())

    def test_another_pid_namespace_after_all_descriptors_were_closed(self):
        unshare = ["unshare", "-rpf", "--mount-proc"]
        self.need("unshare", "util-linux")
        self.need("/usr/bin/python3")
        if self.spawn([*unshare, "true"]).finish() != 0:
            self.skipTest("no PID namespace can be made")
        script = f"import subprocess; subprocess.run({[*unshare, 'bash', '-c', self.OPEN]}, check=True)"
        self.succeeds(["/usr/bin/python3", "-c", script], "--report", REPORT)
        self.assertEqual(self.processes(), 1)

    def test_a_process_that_cannot_reach_it_gets_no_device(self):
        process = self.start(["env", "RDMAPORT_RUN_REPORT=/proc/0/fd/99", "bash", "-c", self.OPEN], "--report", REPORT)
        self.assertNotEqual(process.finish(), 0)
        self.assertIn("cannot reach the report", process.output())
        self.assertEqual(self.processes(), 0)


class Loading(harness.RunTest):
    def test_deep_binding_finds_the_device_and_keeps_the_callers_runpath(self):
        folder = SCRATCH / "plugins"
        folder.mkdir()
        plugin = b"#include <infiniband/verbs.h>\nint count(void) { int n = 0; ibv_get_device_list(&n); return n; }"
        if subprocess.run([CC, "-shared", "-fPIC", "-xc", "-", "-o", folder / "plugin.so", "-libverbs"],
                          input=plugin).returncode != 0:
            self.skipTest("there is no libibverbs to link with")
        host = b"""#define _GNU_SOURCE
            #include <dlfcn.h>
            int main(int argc, char** argv) {
                void* library = dlopen(argv[1], RTLD_NOW | RTLD_DEEPBIND);
                int (*count)(void) = dlsym(library, "count");
                void** (*list)(int*) = dlsym(library, "ibv_get_device_list");
                return count ? count() != 1 : !*list(0);
            }"""
        subprocess.run([CC, "-xc", "-", "-o", SCRATCH / "host", "-ldl", f"-Wl,--enable-new-dtags,-rpath,{folder}"],
                       input=host, check=True)
        for name in "plugin.so", "libibverbs.so.1":
            self.succeeds(["./host", name])


class Seccomp(harness.RunTest):
    def copy_mode_under(self, action):
        """With a filter that does that for process_vm_readv."""
        number = {"x86_64": 310, "aarch64": 270}.get(platform.machine())
        if number is None:
            self.skipTest("the test does not know this processor's system calls")
        rules = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (0x06, 0, 0, action), (0x06, 0, 0, 0x7fff0000)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))

        def confine():
            prctl = ctypes.CDLL(None).prctl
            assert prctl(38, 1, 0, 0, 0) == 0  # no new privileges
            assert prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(program))) == 0

        return self.succeeds("sh -c 'echo $RDMAPORT_FABRIC_COPY'", preexec_fn=confine).strip()

    def test_it_copies_directly_only_if_the_filter_allows(self):
        allow, refuse, kill = 0x7fff0000, 0x50001, 0x80000000
        self.assertEqual([self.copy_mode_under(action) for action in (allow, refuse, kill)], ["direct", "", ""])


class Refusals(harness.RunTest):
    def fails(self, status, pattern, line, *run_options, **options):
        process = self.start(line, *run_options, **options)
        self.assertEqual(process.finish(), status, process.output())
        self.assertRegex(process.output(), r"\Ardmaport: .*" + pattern)

    def script(self, name, text, mode=0o755):
        (SCRATCH / name).write_text(text)
        (SCRATCH / name).chmod(mode)
        return f"./{name}"

    def test_bad_options(self):
        self.fails(2, "an argument is missing", "")
        self.fails(2, "unknown profile 'mlx9': choose from .*hermon", "true", "--profile", "mlx9")
        self.fails(2, "some of break-link, .* not 'delay,fire'", "true", "--faults", "delay,fire")
        self.fails(2, "--seed has no effect without --faults", "true", "--seed", 3)
        self.fails(2, "--seed takes", "true", "--faults", "all", "--seed", "x")
        self.fails(2, "run has no option --provider", "true", "--provider", "iwarp")
        self.fails(1, "cannot write the report 'no/report': No such file", "echo ran", "--report", "no/report")

    def test_a_command_that_cannot_start(self):
        for mode in MODES:
            self.fails(127, "cannot run 'no-such-program': No such file.*PATH", "no-such-program", *mode)
            self.fails(127, "first line", self.script("orphan", "#!/no/such/shell\n"), *mode)
            self.fails(126, r"chmod \+x", self.script("plain", "true\n", 0o644), *mode)
            self.fails(126, "must be a file", "/", *mode)

    def test_a_static_command_or_interpreter(self):
        if subprocess.run([CC, "-static", "-xc", "-", "-o", SCRATCH / "static"], input=b"int main() {}").returncode:
            self.skipTest("the compiler cannot link statically")
        self.fails(126, r"(?<= )\./static is linked statically.*without -static", "./static")
        self.fails(126, "static is linked statically", self.script("wrapped", f"#! {SCRATCH}/static -x\n"))
        self.succeeds("env ./static")

    @unittest.skipUnless(harness.AS_USER, "only root can make a file that is another user's")
    def test_a_setuid_command(self):
        if os.statvfs(SCRATCH).f_flag & os.ST_NOSUID or "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
            self.skipTest("setuid has no effect here")
        program = Path(shutil.copy(shutil.which("true"), SCRATCH / "privileged"))
        os.chown(program, 1, 1)
        for mode, pattern in (0o4755, "is setuid.*plain copy"), (0o2755, "is setgid"):
            program.chmod(mode)
            self.fails(126, pattern, [program])

    def test_a_low_limit_on_files(self):
        self.fails(1, r"RLIMIT_FSIZE \(ulimit -f\) is too low", ["bash", "-c", f"ulimit -f 100; {Reports.OPEN}"])

    def test_a_bad_fabric(self):
        for folder, reason in ("nowhere", "No such file"), (str(COMMAND), "Not a directory"), ("/proc", "denied"):
            self.fails(1, f"RDMAPORT_FABRIC names .*{reason}.*unset it", "true", variables={"RDMAPORT_FABRIC": folder})
        self.fails(1, "auto, direct or staged", "true", variables={"RDMAPORT_FABRIC_COPY": "fast"})
        self.assertTrue(self.succeeds("printenv RDMAPORT_FABRIC", variables={"RDMAPORT_FABRIC": "."}).startswith("/"))

    def test_a_missing_library(self):
        alone = Path(tempfile.mkdtemp(dir=SCRATCH))
        alone.chmod(0o755)
        process = self.spawn([shutil.copy(COMMAND, alone), "run", "true"])
        self.assertEqual(process.finish(), 1)
        self.assertRegex(process.output(), "cannot read .*librdmaport-run.so.*install rdmaport whole")

    def test_a_missing_rxe_provider(self):
        """A mount namespace of its own hides the providers."""
        folders = glob.glob("/usr/lib*/**/libibverbs") + glob.glob("/usr/lib*/libibverbs")
        hide = "".join(f"mount -t tmpfs none {folder} && " for folder in folders)
        self.need("unshare", "util-linux")
        if self.spawn(["unshare", "-rm", "sh", "-c", hide + "true"]).finish() != 0:
            self.skipTest("no mount namespace can be made")
        process = self.spawn(["unshare", "-rm", "sh", "-c", f"{hide}{COMMAND} run true"],
                             variables={"CONDA_PREFIX": "", "LD_LIBRARY_PATH": ""})
        self.assertRegex(self.succeeded(process), "rxe provider .* is missing; install the package ibverbs-providers")


if __name__ == "__main__":
    harness.main()
