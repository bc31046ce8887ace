// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What programs do around the device: threads, signals, epoll, dup, fork, exec, and being killed.
#include <atomic>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <utility>

#include "tests/run/rig.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

using namespace rig;

namespace {

// It exits with 0 if `work` returns.
pid_t start_child(const std::function<void()>& work)
{
    const pid_t child = fork();
    if (child != 0)
        return child;
    try {
        work();
        _exit(0);
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "in a child: %s\n", failure.what());
        _exit(1);
    }
}

// The same test in a child, with PORT_TO_CALL set. It execs, since librdmacm would otherwise keep its parent's context,
// which Linux lets no child use through write().
pid_t start_caller(uint16_t port)
{
    const SimpleString test = UtestShell::getCurrent()->getName();
    return start_child([&] {
        setenv("PORT_TO_CALL", std::to_string(port).c_str(), 1);
        REQUIRE(execl("/proc/self/exe", "test", "-sn", test.asCharString(), nullptr) == 0);
    });
}

int status_of(pid_t child)
{
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

// Sends one message, and then waits to be killed.
void call_and_stay(uint16_t port)
{
    End active;
    active.call(port);
    active.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    REQUIRE(active.send("from the child") == IBV_WC_SUCCESS);
    poll(nullptr, 0, patience_ms);
}

size_t open_descriptors()
{
    return std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/fd"});
}

std::atomic<int> signals_caught;

// A thread that waits in rdma_get_cm_event.
struct Waiter {
    explicit Waiter(const End& end) : channel{end.channel.native}
    {
        const auto wait = [](void* context) -> void* {
            auto& self = *static_cast<Waiter*>(context);
            self.task = gettid();
            rdma_cm_event* event = nullptr;
            self.outcome = rdma_get_cm_event(self.channel, &event) == 0 ? rdma_ack_cm_event(event) : errno;
            return nullptr;
        };
        REQUIRE(pthread_create(&thread, nullptr, wait, this) == 0);
    }

    // Until it has returned, or has caught so many.
    void interrupt(int flags, int count) const
    {
        struct sigaction action {};
        action.sa_handler = [](int) { ++signals_caught; };
        action.sa_flags = flags;
        sigaction(SIGUSR1, &action, nullptr);
        for (signals_caught = 0; outcome == waiting && signals_caught < count; usleep(2000))
            pthread_kill(thread, SIGUSR1);
    }

    // In our wait, or in the kernel's.
    bool is_asleep() const
    {
        long call = -1;
        std::ifstream state{"/proc/self/task/" + std::to_string(task) + "/syscall"};
        return state >> call && (call == SYS_recvfrom || call == SYS_write);
    }

    void* join() const
    {
        void* result = nullptr;
        pthread_join(thread, &result);
        return result;
    }

    static constexpr int waiting = -1;
    rdma_event_channel* channel;
    std::atomic<int> outcome = waiting;
    std::atomic<pid_t> task = 0;
    pthread_t thread{};
};

} // namespace

TEST_GROUP(process){};

TEST(process, many_threads_connect_and_talk_at_once)
{
    std::future<void> threads[16];
    for (int index = 0; index < std::ssize(threads); ++index)
        threads[index] = std::async(std::launch::async, [index] {
            for (int round = 0; round < 5; ++round) {
                Pair pair;
                for (int message = 0; message < 20; ++message)
                    pair.check_traffic(std::to_string(index) + "/" + std::to_string(message));
            }
        });
    for (auto& thread : threads)
        thread.get();
}

TEST(process, a_signal_interrupts_a_wait_unless_it_restarts)
{
    End end;
    const Waiter interrupted{end};
    interrupted.interrupt(0, 10000);
    interrupted.join();
    LONGS_EQUAL(EINTR, interrupted.outcome);

    const Waiter restarted{end};
    restarted.interrupt(SA_RESTART, 10);
    CHECK_ERRNO(0, rdma_resolve_addr(end.id, nullptr, Address{1}, patience_ms));
    restarted.join();
    LONGS_EQUAL(0, restarted.outcome);
}

TEST(process, a_waiting_thread_can_be_cancelled)
{
    End end;
    const Waiter waiter{end};
    waiter.interrupt(SA_RESTART, 3);
    pthread_cancel(waiter.thread);
    POINTERS_EQUAL(PTHREAD_CANCELED, waiter.join());
    end.route(1);
}

TEST(process, a_wait_goes_on_when_its_channel_is_closed)
{
    End end;
    end.destroy();
    const Waiter waiter{end};
    while (!waiter.is_asleep())
        usleep(1000);
    close(std::exchange(end.channel.native->fd, -1));
    waiter.interrupt(0, 10000);
    waiter.join();
    LONGS_EQUAL(EINTR, waiter.outcome);
}

TEST(process, epoll_has_an_edge_for_each_event)
{
    End first;
    rdma_cm_id* second = nullptr;
    CHECK_ERRNO(0, rdma_create_id(first.channel.native, &second, nullptr, RDMA_PS_TCP));
    const int set = epoll_create1(0);
    epoll_event edge{.events = EPOLLIN | EPOLLET};
    CHECK_ERRNO(0, epoll_ctl(set, EPOLL_CTL_ADD, first.channel.native->fd, &edge));
    for (rdma_cm_id* id : {first.id, second}) {
        LONGS_EQUAL(0, epoll_wait(set, &edge, 1, 0));
        CHECK_ERRNO(0, rdma_resolve_addr(id, nullptr, Address{1}, patience_ms));
        LONGS_EQUAL(1, epoll_wait(set, &edge, 1, patience_ms));
    }
    first.channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    first.channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK_FALSE(is_readable(first.channel.native->fd));
    rdma_destroy_id(second);
    close(set);
}

TEST(process, a_file_lives_as_long_as_any_of_its_descriptors)
{
    Pair pair;
    const auto duplicates = std::to_array<std::function<int(int)>>({
        [](int fd) { return dup(fd); },
        [](int fd) { return dup2(fd, open("/dev/null", O_RDONLY)); },
        [](int fd) { return dup3(fd, open("/dev/null", O_RDONLY), O_CLOEXEC); },
        [](int fd) { return fcntl(fd, F_DUPFD_CLOEXEC, 100); },
    });
    for (const auto& duplicate : duplicates) {
        for (int* fd :
             {&pair.active.channel.native->fd, &pair.active.id->verbs->cmd_fd, &pair.active.id->recv_cq_channel->fd})
            CHECK_ERRNO(0, close(std::exchange(*fd, duplicate(*fd))));
        pair.check_traffic();
    }
    pair.passive.destroy();
    pair.active.channel.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(process, closing_a_channel_ends_its_ids)
{
    End rival;
    rdma_event_channel* channel = rdma_create_event_channel();
    rdma_cm_id* id = nullptr;
    CHECK_ERRNO(0, rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
    CHECK_ERRNO(0, rdma_bind_addr(id, Address{}));
    Address taken{ntohs(rdma_get_src_port(id))};
    CHECK_ERRNO(EADDRINUSE, rdma_bind_addr(rival.id, taken));
    rdma_destroy_event_channel(channel);
    CHECK_ERRNO(0, rdma_bind_addr(rival.id, taken));
}

TEST(process, connections_leave_no_descriptor)
{
    Pair{}.check_traffic();
    const size_t before = open_descriptors();
    for (int round = 0; round < 50; ++round)
        Pair{}.check_traffic();
    CHECK(open_descriptors() <= before + 8); // the last one's may still be closing
}

TEST(process, children_leave_the_parents_connections_alone)
{
    Pair pair;
    LONGS_EQUAL(0, status_of(start_child([] { exit(0); })));
    pair.check_traffic();
    LONGS_EQUAL(0, status_of(start_child([&] { REQUIRE(close(pair.active.channel.native->fd) == 0); })));
    pair.check_traffic();
    LONGS_EQUAL(0, system("true"));
    pair.check_traffic();
    CHECK_FALSE(is_readable(pair.passive.channel.native->fd));
}

TEST(process, a_child_that_execs_has_the_device)
{
    const Pair pair;
    LONGS_EQUAL(0, status_of(start_child([] {
                    REQUIRE(freopen("/dev/null", "w", stdout) != nullptr);
                    REQUIRE(execl("/proc/self/exe", "test", "-sn", "destroying_an_id_disconnects_it", nullptr) == 0);
                })));
}

// tgt's iSER counts on this, though InfiniBand does not promise it. The asker stops, in a race with its ack.
TEST(process, only_ours_a_send_completes_before_its_answer_arrives)
{
    constexpr int rounds = 300;
    if (const char* port = std::getenv("PORT_TO_CALL")) {
        End asker;
        asker.route(std::stoi(port));
        ibv_cq* both = ibv_create_cq(asker.id->verbs, 16, nullptr, nullptr, 0);
        asker.make_queue_pair(both);
        REQUIRE(rdma_connect(asker.id, nullptr) == 0);
        asker.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        for (int round = 0; round < rounds; ++round) {
            asker.post_receive();
            asker.post_send("question");
            raise(SIGSTOP);
            for (const ibv_wc_opcode expected : {IBV_WC_SEND, IBV_WC_RECV}) {
                ibv_wc done{};
                while (ibv_poll_cq(both, 1, &done) == 0)
                    usleep(100);
                REQUIRE(done.opcode == expected);
            }
        }
        return;
    }
    End listener;
    const pid_t child = start_caller(listener.listen());
    End answerer{listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
    answerer.accept();
    int status = 0;
    while (waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status)) {
        answerer.receive();
        answerer.post_send("answer");
        ibv_req_notify_cq(answerer.id->recv_cq, 0);
        kill(child, SIGCONT);
        End::completion(answerer.id->send_cq);
    }
    LONGS_EQUAL(0, status);
}

TEST(process, a_peer_that_is_killed_has_disconnected)
{
    if (const char* port = std::getenv("PORT_TO_CALL"))
        return call_and_stay(std::stoi(port));
    End listener;
    const pid_t child = start_caller(listener.listen());
    End passive{listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
    passive.accept();
    passive.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    STRCMP_EQUAL("from the child", passive.receive().c_str());
    kill(child, SIGKILL);
    LONGS_EQUAL(SIGKILL, status_of(child));
    passive.channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    LONGS_EQUAL(IBV_WC_RETRY_EXC_ERR, passive.send("anyone there?"));
}
