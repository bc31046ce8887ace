// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Dead hosts and slow processes, on TCP's own clock. A socket filter that drops everything makes the scripted peer's
// host fall silent, and needs no privilege. The cases run side by side, since each takes seconds.
#include <linux/filter.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "tests/iwarp/peer.h"

using namespace script;

namespace {

constexpr uint64_t dead_peer_ns = 2 * RP_SECOND;

struct Watched {
    Watched(TestLoop& loop, End& listener, const rp_addr& addr, uint64_t limit_ns = dead_peer_ns)
        : socket{Socket::connect(loop, addr, 4096)}
    {
        socket.write(mpa_request(crc, 1, {}));
        end = listener.take_request();
        end->accept({.dead_peer_ns = limit_ns});
        socket.read_mpa();
        socket.write(write_of(1, 0, {}).fpdu());
    }

    void die() const
    {
        sock_filter drop{.code = BPF_RET | BPF_K};
        const sock_fprog program{.len = 1, .filter = &drop};
        CHECK_EQUAL(0, setsockopt(socket.descriptor(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program));
    }

    Socket socket;
    std::unique_ptr<End> end;
};

void set_loopback(short flags)
{
    ifreq request{};
    request.ifr_name[0] = 'l';
    request.ifr_name[1] = 'o';
    request.ifr_flags = flags;
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK_EQUAL(0, ioctl(fd, SIOCSIFFLAGS, &request));
    close(fd);
}

// In a network namespace of its own. Our segments then fail before they leave, which TCP counts differently.
void lose_the_link()
{
    set_loopback(IFF_UP);
    TestLoop loop;
    End listener{loop};
    const rp_addr addr = listener.listen("127.0.0.1");
    Watched idle{loop, listener, addr}, sending{loop, listener, addr};
    loop.run_for(50 * RP_MILLISECOND);
    set_loopback(0);
    sending.end->post(RP_OP_SEND, text("anyone there?"));
    CHECK_STATUS(RP_E_TIMEOUT, idle.end->await_end());
    CHECK_STATUS(RP_E_TIMEOUT, sending.end->await_end());
    STRCMP_CONTAINS("stopped answering", explain(loop, RP_E_TIMEOUT).c_str());
}

} // namespace

TEST_GROUP_BASE(Liveness, Served){};

TEST(Liveness, DeadHostsAreNoticedAndSlowProcessesAreKept)
{
    if (is_emulated())
        return;
    const Data data = rp::test::random_bytes(12000, 3); // beyond the peer's window
    const uint64_t start_ns = rp_now_ns(loop);
    Watched dead_idle{loop, *listener, addr}, dead_owing{loop, *listener, addr}, dead_full{loop, *listener, addr};
    Watched live_idle{loop, *listener, addr}, live_full{loop, *listener, addr};
    Watched unwatched{loop, *listener, addr, RP_FOREVER};
    for (Watched* full : {&dead_full, &live_full})
        CHECK_OK(full->end->finish(full->end->post(RP_OP_SEND, data)));
    loop.run_for(300 * RP_MILLISECOND);
    for (Watched* dead : {&dead_idle, &dead_owing, &dead_full, &unwatched})
        dead->die();
    dead_owing.end->post(RP_OP_SEND, text("anyone there?"));

    // TCP would give up too, much later and with another explanation.
    for (Watched* dead : {&dead_idle, &dead_owing, &dead_full}) {
        CHECK_STATUS(RP_E_TIMEOUT, dead->end->await_end());
        CHECK(rp_now_ns(loop) - start_ns >= dead_peer_ns);
    }
    STRCMP_CONTAINS("stopped answering", explain(loop, RP_E_TIMEOUT).c_str());
    loop.run_until([&] { return rp_now_ns(loop) - start_ns > 5 * dead_peer_ns / 2; });
    CHECK(!live_idle.end->last.is_final && !live_full.end->last.is_final && !unwatched.end->last.is_final);
    std::vector<Segment> segments{live_full.socket.read_segment()};
    while (!segments.back().last)
        segments.push_back(live_full.socket.read_segment());
    CHECK(payload_of(segments) == data);
}

TEST(Liveness, LostLinkIsNoticed)
{
    if (is_emulated())
        return;
    enum { passed, failed, skipped };
    std::fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
            std::perror("skipped: cannot make a network namespace");
            _exit(skipped);
        }
        try {
            lose_the_link();
        } catch (...) {
            _exit(failed);
        }
        _exit(passed);
    }
    int outcome = 0;
    CHECK_EQUAL(child, waitpid(child, &outcome, 0));
    CHECK(WIFEXITED(outcome) && WEXITSTATUS(outcome) != failed);
}
