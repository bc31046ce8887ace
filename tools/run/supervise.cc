// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/run/supervise.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace rp::cli {
namespace {

// The terminal signals the whole process group, but for a hang-up, which goes to the session's leader alone.
bool child_lacks(const siginfo_t& signal, pid_t child)
{
    if (signal.si_code == SI_KERNEL)
        return (signal.si_signo == SIGHUP && getsid(0) == getpid()) || signal.si_signo == SIGALRM;
    return signal.si_pid != child;
}

void take_default_action(int signal)
{
    sigset_t only, before;
    sigemptyset(&only);
    sigaddset(&only, signal);
    std::signal(signal, SIG_DFL);
    raise(signal);
    sigprocmask(SIG_UNBLOCK, &only, &before);
    sigprocmask(SIG_SETMASK, &before, nullptr);
}

// A shell waits for us, so we stop when job control stops the child.
int pass_signals_on(pid_t child, const sigset_t& blocked)
{
    for (;;) {
        siginfo_t signal{};
        int status = 0;
        if (sigwaitinfo(&blocked, &signal) < 0)
            continue;
        if (signal.si_signo != SIGCHLD) {
            if (child_lacks(signal, child))
                kill(child, signal.si_signo);
        } else if (waitpid(child, &status, WNOHANG | WUNTRACED) == child) {
            if (!WIFSTOPPED(status))
                return status;
            if (WSTOPSIG(status) != SIGSTOP)
                take_default_action(WSTOPSIG(status));
        }
    }
}

} // namespace

int supervise(const std::function<int()>& exec, int& error)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    const auto on_child = std::signal(SIGCHLD, SIG_DFL);
    const pid_t parent = getpid();
    int failure[2] = {};
    const pid_t child = pipe2(failure, O_CLOEXEC) == 0 ? fork() : -1;
    error = child < 0 ? errno : 0;
    if (child < 0)
        return 0;
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != parent)
            _exit(1);
        std::signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &before, nullptr);
        error = exec();
        _exit(write(failure[1], &error, sizeof error) == sizeof error ? 1 : 2);
    }
    close(failure[1]);
    if (read(failure[0], &error, sizeof error) != sizeof error)
        error = 0;
    close(failure[0]);
    return pass_signals_on(child, all);
}

void end_like(int wait_status)
{
    if (WIFSIGNALED(wait_status)) {
        const rlimit no_core{}; // ours would replace the child's
        setrlimit(RLIMIT_CORE, &no_core);
        take_default_action(WTERMSIG(wait_status));
    }
    _exit(WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
}

} // namespace rp::cli
