// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <cstdio>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/iwarp/peer.h"

using namespace script;

namespace {

bool has_ipv6()
{
    const sockaddr_in6 loopback{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    const int fd = socket(AF_INET6, SOCK_STREAM, 0);
    const bool bound = bind(fd, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0;
    close(fd);
    return bound;
}

void check_serves(Link& link)
{
    link.socket.write(send_of(1, text("alive")).fpdu());
    CHECK_OK(link.end->finish(*link.receive));
}

// While it lives, the process can open no descriptor.
class Famine {
public:
    Famine()
    {
        CHECK(getrlimit(RLIMIT_NOFILE, &usual_) == 0);
        const int lowest_free = dup(STDERR_FILENO);
        close(lowest_free);
        const rlimit tight{static_cast<rlim_t>(lowest_free), usual_.rlim_max};
        CHECK(setrlimit(RLIMIT_NOFILE, &tight) == 0);
    }
    ~Famine() { setrlimit(RLIMIT_NOFILE, &usual_); }

private:
    rlimit usual_{};
};

} // namespace

TEST_GROUP_BASE(Listener, Served){};

TEST(Listener, DropsGarbageAndCarriesOn)
{
    const Data garbage[] = {text("GET / HTTP/1.0\r\n\r\n"), text("X"), mpa_reply(0, 1, {}),
                            mpa_request(0, 1, Data(513)), mpa_request(enhanced, 2, Data(3))};
    for (const Data& bytes : garbage) {
        Socket socket = Socket::connect(loop, addr);
        socket.write(bytes);
        CHECK(socket.read_to_end(true).empty());
    }
    Socket::connect(loop, addr).reset();
    Link link{loop, *listener, addr};
    check_serves(link);
    CHECK(listener->requests.empty());
    CHECK_EQUAL(1, lines_logged("something other than MPA, perhaps a plain TCP client: 127.0.0.1:"));
    CHECK_EQUAL(1, lines_logged("MPA request is malformed"));
}

TEST(Listener, SaysNothingOfACallerThatOnlyKnocks)
{
    Socket::connect(loop, addr).close();
    loop.run_until([&] { return loop.counter("iwarp_handshakes_dropped") == 1; });
    CHECK_EQUAL(0, lines_logged("dropped"));
}

TEST(Listener, OutlastsMoreSilentCallersThanItHasPlaces)
{
    std::vector<Socket> silent;
    silent.reserve(300);
    while (silent.size() < 300) {
        silent.push_back(Socket::connect(loop, addr));
        rp_loop_run(loop, 0);
    }
    Link link{loop, *listener, addr};
    check_serves(link);
    CHECK(loop.counter("iwarp_handshakes_dropped") >= 300 - 256);
    CHECK(silent.front().read_to_end().empty());
    CHECK(lines_logged("oldest of 256 callers") >= 1 && lines_logged("oldest of 256 callers") < 10);
}

TEST(Listener, CountsASilentCallersTimeInTheBacklog)
{
    if (is_emulated())
        return;
    std::vector<Socket> silent;
    silent.reserve(400);
    while (silent.size() < 400)
        silent.push_back(Socket::connect(loop, addr));
    usleep(600000);
    Link link{loop, *listener, addr};
    CHECK_EQUAL(0, loop.counter("iwarp_accept_pauses"));
}

TEST(Listener, NamesAFullBacklog)
{
    if (is_emulated())
        return;
    for (int fd = 0; fd < 256; ++fd) {
        int listens = 0;
        socklen_t length = sizeof listens;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens != 0)
            CHECK_EQUAL(0, listen(fd, 1));
    }
    const Socket first = Socket::connect(loop, addr), second = Socket::connect(loop, addr);
    loop.run_until([] { return lines_logged("net.core.somaxconn") == 1; });
}

TEST(Listener, FreesThePlaceOfACallerThatHasGone)
{
    Socket gone = Socket::connect(loop, addr), patient = Socket::connect(loop, addr);
    gone.write(mpa_request(0, 1, {}));
    const auto abandoned = listener->take_request();
    patient.write(mpa_request(0, 1, {}));
    const auto awaited = listener->take_request();
    gone.close();
    CHECK_STATUS(RP_E_PEER_CLOSED, abandoned->await_end());
    pass_time(loop, 2 * RP_SECOND);
    CHECK_EQUAL(1, listener->info().pending_requests);
    awaited->accept();
}

TEST(Listener, APauseOfOurOwnLoopDoesNotCountAgainstThePeer)
{
    End client{loop};
    client.connect(addr);
    skip_time(loop, 11 * RP_SECOND);
    const auto server = listener->take_request();
    server->accept();
    client.await(RP_CM_ESTABLISHED);
}

TEST(Listener, KeepsEveryCallerOfAnHonestBurst)
{
    std::vector<Socket> callers;
    callers.reserve(300);
    while (callers.size() < 300) {
        callers.push_back(Socket::connect(loop, addr));
        callers.back().write(mpa_request(0, 1, {}));
    }
    loop.run_until([&] { return listener->requests.size() == 300; });
    CHECK_EQUAL(0, loop.counter("iwarp_handshakes_dropped"));
}

TEST(Listener, TimesOutAnUnfinishedRequest)
{
    const size_t before = open_descriptors();
    Socket socket = Socket::connect(loop, addr);
    socket.write(text("MPA ID Req"));
    loop.run_until([&] { return open_descriptors() == before + 2; });
    skip_time(loop, 100 * RP_SECOND); // a pause of ours costs the caller a tenth of its time
    pass_time(loop, 3 * RP_SECOND);
    CHECK_EQUAL(0, loop.counter("iwarp_handshakes_dropped"));
    pass_time(loop, 2 * RP_SECOND);
    CHECK(socket.read_to_end().empty());
    CHECK_EQUAL(1, loop.counter("iwarp_handshakes_dropped"));
    CHECK_EQUAL(1, lines_logged("no MPA request within"));
}

TEST(Listener, WaitsWithoutSpinningForADescriptor)
{
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(0, 1, {}));
    {
        const Famine famine;
        const uint64_t start_ns = rp_now_ns(loop);
        loop.run_until([&] { return loop.counter("iwarp_accept_pauses") >= 3; });
        CHECK(rp_now_ns(loop) - start_ns >= 100 * RP_MILLISECOND);
        CHECK(loop.counter("loop_turns") < 100 && listener->requests.empty());
        CHECK_EQUAL(1, lines_logged("ulimit -n"));
    }
    listener->take_request()->accept();
    CHECK(socket.read_mpa() == mpa_reply(0, 1, {}));
}

TEST(Listener, TakesTheDescriptorOfASilentCaller)
{
    const size_t before = open_descriptors();
    Socket silent = Socket::connect(loop, addr);
    loop.run_until([&] { return open_descriptors() == before + 2; });
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(0, 1, {}));
    const Famine famine;
    listener->take_request();
    CHECK(silent.read_to_end().empty());
}

TEST(Listener, RequestOutlivesItAndItsPortIsFreeAtOnce)
{
    Socket socket = Socket::connect(loop, addr);
    socket.write(mpa_request(0, 1, {}));
    const auto end = listener->take_request();
    end->accept();
    rp_cm_disconnect(listener->id);
    listener->await_end();

    char name[RP_ADDR_TEXT_BYTES];
    End successor{loop};
    successor.listen(rp_addr_format(&addr, name));
    Link link{loop, successor, addr};
    check_serves(link);
    CHECK(socket.read_mpa() == mpa_reply(0, 1, {}) && !end->last.is_final);
}

TEST(Listener, DescriptorsAreClosedOnExec)
{
    const auto inheritable = [] {
        int count = 0;
        for (int fd = 0; fd < 256; ++fd)
            count += fcntl(fd, F_GETFD) == 0;
        return count;
    };
    const int before = inheritable();
    End second{loop}, client{loop};
    client.connect(second.listen("127.0.0.1"));
    const auto end = second.take_request();
    CHECK_EQUAL(before, inheritable());
}

TEST(Listener, ForkedChildKeepsNoSocket)
{
    const size_t before = open_descriptors();
    Link link{loop, *listener, addr};
    int pipe_ends[2];
    CHECK_EQUAL(0, pipe(pipe_ends));
    const pid_t child = fork();
    if (child == 0) {
        close(pipe_ends[1]);
        char byte;
        // It has the script's socket and the pipe, in place of the listener.
        _exit(read(pipe_ends[0], &byte, 1) == 0 && open_descriptors() == before + 1 ? 0 : 1);
    }
    rp_cm_disconnect(listener->id);
    listener->await_end();
    End successor{loop};
    const rp_status status = rp_cm_bind(successor.id, &addr);
    check_serves(link);

    close(pipe_ends[0]);
    close(pipe_ends[1]);
    int outcome = -1;
    CHECK_EQUAL(child, waitpid(child, &outcome, 0));
    CHECK_EQUAL(0, outcome);
    CHECK_OK(status);
    CHECK_OK(rp_cm_listen(successor.id, 0));
}

TEST(Listener, HandsItsTypeOfServiceOn)
{
    End marked{loop};
    CHECK_OK(rp_cm_set_type_of_service(marked.id, 0x28));
    const Link link{loop, marked, marked.listen("127.0.0.1")};
    int service = 0;
    socklen_t length = sizeof service;
    CHECK_EQUAL(0, getsockopt(descriptor_facing(link.socket.address()), IPPROTO_IP, IP_TOS, &service, &length));
    CHECK_EQUAL(0x28, service);
}

TEST(Listener, Ipv6WildcardServesBothFamilies)
{
    if (!has_ipv6()) {
        std::puts("skipped: this host has no IPv6 loopback");
        return;
    }
    End wildcard{loop};
    const uint16_t port = wildcard.listen("::").port;
    for (const char* host : {"::1", "127.0.0.1"}) {
        rp_addr target = rp::test::address(host);
        target.port = port;
        Link link{loop, wildcard, target};
        check_serves(link);
        rp_cm_info info{.size = sizeof info};
        CHECK_OK(rp_cm_query(link.end->id, &info));
        const rp_addr caller = link.socket.address();
        MEMCMP_EQUAL(&target, &info.local, sizeof target);
        MEMCMP_EQUAL(&caller, &info.peer, sizeof caller);

        End client{loop};
        client.connect(target);
        const auto end = wildcard.take_request();
        end->accept();
        client.await(RP_CM_ESTABLISHED);
    }
}
