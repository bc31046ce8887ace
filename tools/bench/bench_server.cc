// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bench/bench_server.h"
#include "tools/common/job.h"
#include "tools/common/parse.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace rp::cli {
namespace {

// What the child tells its parent, in one write to a pipe.
struct Greeting {
    rp_addr address;
    char error[32]; // empty on success
    char message[400];
};

void serve_parent(Arguments arguments, const echo_service* service, int pipe)
{
    arguments.options.erase("pcap"); // the client's file holds both directions
    Greeting greeting{};
    try {
        const Loop loop{arguments};
        const EchoServer server{loop, service, resolve("127.0.0.1", 0)};
        greeting.address = server.info().local;
        if (write(pipe, &greeting, sizeof greeting) > 0)
            loop.run_until(interrupted);
    } catch (const Failure& failure) {
        failure.error.copy(greeting.error, sizeof greeting.error - 1);
        failure.message.copy(greeting.message, sizeof greeting.message - 1);
        [[maybe_unused]] const ssize_t told = write(pipe, &greeting, sizeof greeting);
    }
}

Failure start_failure(const char* cause)
{
    return {rp_status_name(RP_E_NO_RESOURCES), std::string{"cannot start the server process: "} + cause};
}

} // namespace

ServerProcess::ServerProcess(const Arguments& arguments, const echo_service* service)
{
    int ends[2];
    const pid_t parent = getpid();
    if (pipe(ends) != 0 || (pid_ = fork()) < 0)
        throw start_failure(std::strerror(errno));
    if (pid_ == 0) {
        // In a group of its own, so that a terminal's SIGINT stops the client first.
        if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            serve_parent(arguments, service, ends[1]);
        _exit(0);
    }
    close(ends[1]);
    Greeting greeting{};
    const bool greeted = read(ends[0], &greeting, sizeof greeting) == sizeof greeting;
    close(ends[0]);
    address_ = greeting.address;
    if (greeted && greeting.error[0] == '\0')
        return;
    stop();
    throw greeted ? Failure{greeting.error, greeting.message} : start_failure("it ended at once");
}

void ServerProcess::stop() const
{
    kill(pid_, SIGTERM);
    waitpid(pid_, nullptr, 0);
}

} // namespace rp::cli
