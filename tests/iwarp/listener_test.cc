// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <cstdio>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/os.h"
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

// Sets the loop's clock ahead for the rest of its life.
void skip_five_seconds(rp_loop* loop)
{
    static constexpr uint64_t skipped_ns = 5 * RP_SECOND;
    static const os_env_ops* real;
    static os_env_ops shifted;
    real = core_loop_env(loop)->ops;
    shifted = *real;
    shifted.now_ns = [](os_env* env) { return real->now_ns(env) + skipped_ns; };
    shifted.wait = [](os_env* env, uint64_t until_ns) { real->wait(env, until_ns - std::min(until_ns, skipped_ns)); };
    core_loop_env(loop)->ops = &shifted;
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
    skip_five_seconds(loop);
    CHECK(socket.read_to_end().empty());
    CHECK_EQUAL(1, loop.counter("iwarp_handshakes_dropped"));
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
