// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What rdma-core's own tests leave out: events, resizing, draining, refusals, and peers that are stopped or killed.
#include "tests/run/pairs.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <thread>
#include <utility>

using namespace pairs;

namespace {

// Each end of the socket gets the other's name.
Name swap_names(int socket, const End& own)
{
    Name name = own.name();
    REQUIRE(write(socket, &name, sizeof name) == sizeof name && read(socket, &name, sizeof name) == sizeof name);
    return name;
}

// Sends numbered messages for as long as it lives. Those above 4 KiB are visits where the system allows them.
[[noreturn]] void stream_to_parent(int socket)
{
    alarm(2 * patience_ms / 1000);
    Card card;
    End end{card};
    end.connect(swap_names(socket, end));
    swap_names(socket, end);
    for (;; ++end.immediate) {
        std::fill_n(end.memory.begin(), 8192, end.immediate);
        if (end.post(IBV_WR_SEND_WITH_IMM, 8192) != 0)
            _exit(1);
        ibv_wc completion{};
        if (ibv_poll_cq(end.send_cq, 1, &completion) == 0)
            completion = next_completion(end.send_cq);
        if (completion.status != IBV_WC_SUCCESS)
            _exit(0);
    }
}

} // namespace

TEST_GROUP(queues)
{
    Card card;
};

TEST(queues, messages_of_any_size_and_shape_arrive_whole)
{
    Pair pair{card};
    End &from = pair.requester, &to = pair.responder;
    for (const uint32_t bytes : {0, 1, 7, 8, 9, 4096, 4097, 65537, 300001}) {
        for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_READ}) {
            End &source = opcode == IBV_WR_RDMA_READ ? to : from, &sink = opcode == IBV_WR_RDMA_READ ? from : to;
            std::iota(source.memory.begin(), source.memory.end(), 1);
            std::vector<uint8_t> expected(memory_bytes);
            std::ranges::copy(expected, sink.memory.begin());
            std::copy_n(&source.memory[3], bytes, &expected[3]);
            ibv_sge pieces[] = {
                {to.address() + 3, bytes / 3, to.lkey}, {}, {to.address() + 3 + bytes / 3, bytes, to.lkey}};
            ibv_recv_wr receive{.sg_list = pieces, .num_sge = 3}, *refused = nullptr;
            if (opcode != IBV_WR_RDMA_READ)
                LONGS_EQUAL(0, ibv_post_recv(to.qp, &receive, &refused));
            from.immediate = bytes + 1;
            LONGS_EQUAL(IBV_WC_SUCCESS, from.perform(opcode, bytes, 3));
            if (opcode != IBV_WR_RDMA_READ) {
                const ibv_wc completion = next_completion(to.receive_cq);
                LONGS_EQUAL(opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                            completion.opcode);
                LONGS_EQUAL(bytes, completion.byte_len);
                LONGS_EQUAL(bytes + 1, completion.imm_data);
            }
            CHECK(sink.memory == expected);
        }
    }
}

TEST(queues, uc_carries_sends_and_writes)
{
    Pair pair{card, {.type = IBV_QPT_UC}};
    std::ranges::fill(pair.requester.memory, 7);
    pair.responder.post_receive(8, 200000);
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_RDMA_WRITE, 100000));
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND));
    LONGS_EQUAL(IBV_WC_SUCCESS, next_completion(pair.responder.receive_cq).status);
    LONGS_EQUAL(100008, std::ranges::count(pair.responder.memory, 7));
}

TEST(queues, a_channel_has_one_event_for_each_arming)
{
    ibv_comp_channel* channel = ibv_create_comp_channel(card.context);
    Pair pair{card, {.channel = channel}};
    ibv_cq* cq = pair.responder.receive_cq;
    const auto send = [&](unsigned flags) {
        pair.responder.post_receive();
        LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND, 8192, 0, flags));
        next_completion(cq);
    };
    LONGS_EQUAL(0, ibv_req_notify_cq(cq, 1));
    send(0);
    CHECK_FALSE(is_readable(channel->fd));
    send(IBV_SEND_SOLICITED);
    void* unused = nullptr;
    LONGS_EQUAL(0, ibv_get_cq_event(channel, &cq, &unused));
    ibv_ack_cq_events(cq, 1);
    send(IBV_SEND_SOLICITED);
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    CHECK(ibv_get_cq_event(channel, &cq, &unused) != 0 && errno == EAGAIN);

    // One that was never read ends with its queue.
    LONGS_EQUAL(0, ibv_req_notify_cq(cq, 0));
    send(0);
    CHECK(is_readable(channel->fd, patience_ms));
    LONGS_EQUAL(EBUSY, ibv_destroy_cq(cq));
    LONGS_EQUAL(0, ibv_destroy_qp(std::exchange(pair.responder.qp, pair.requester.qp)));
    LONGS_EQUAL(0, ibv_destroy_cq(cq));
    CHECK_FALSE(is_readable(channel->fd));
    LONGS_EQUAL(0, ibv_destroy_comp_channel(channel));
}

TEST(queues, a_shared_queue_tells_of_its_limit_and_keeps_its_receives_when_it_grows)
{
    ibv_srq_init_attr wanted{.attr = {.max_wr = 7, .max_sge = 1}};
    ibv_srq* srq = ibv_create_srq(card.pd, &wanted);
    Pair pair{card, {.srq = srq}};
    for (uint64_t wr_id = 0; wr_id < 6; ++wr_id)
        pair.responder.post_receive(8192, 0, wr_id);
    ibv_srq_attr values{.max_wr = 100, .srq_limit = 3};
    for (uint64_t wr_id = 0; wr_id < 4; ++wr_id) {
        if (wr_id == 1) {
            LONGS_EQUAL(0, ibv_modify_srq(srq, &values, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
            LONGS_EQUAL(0, ibv_resize_cq(pair.responder.receive_cq, 1000));
        }
        CHECK_FALSE(is_readable(card.context->async_fd));
        LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND, 8192));
    }
    for (uint64_t wr_id = 0; wr_id < 4; ++wr_id)
        LONGS_EQUAL(wr_id, next_completion(pair.responder.receive_cq).wr_id);
    LONGS_EQUAL(IBV_EVENT_SRQ_LIMIT_REACHED, card.next_event());
    CHECK(ibv_query_srq(srq, &values) == 0 && values.srq_limit == 0 && values.max_wr >= 100);
    LONGS_EQUAL(0, pair.responder.change({.qp_state = IBV_QPS_ERR}));
    LONGS_EQUAL(IBV_EVENT_QP_LAST_WQE_REACHED, card.next_event());
}

TEST(queues, sqd_finishes_what_has_begun_and_holds_the_rest)
{
    Pair pair{card};
    LONGS_EQUAL(0, pair.requester.post(IBV_WR_SEND));
    LONGS_EQUAL(0,
                pair.requester.change({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1}, IBV_QP_EN_SQD_ASYNC_NOTIFY));
    pair.requester.memory[100] = 1;
    LONGS_EQUAL(0, pair.requester.post(IBV_WR_RDMA_WRITE, 1, 100));
    CHECK_FALSE(is_readable(card.context->async_fd));
    pair.responder.post_receive(8);
    LONGS_EQUAL(IBV_EVENT_SQ_DRAINED, card.next_event());
    LONGS_EQUAL(IBV_WC_SEND, next_completion(pair.requester.send_cq).opcode);
    LONGS_EQUAL(0, pair.responder.memory[100]);
    LONGS_EQUAL(0, pair.requester.change({.qp_state = IBV_QPS_RTS}));
    LONGS_EQUAL(IBV_WC_RDMA_WRITE, next_completion(pair.requester.send_cq).opcode);
    LONGS_EQUAL(1, pair.responder.memory[100]);
}

TEST(queues, a_receive_that_is_posted_after_an_error_is_flushed_and_a_reset_starts_anew)
{
    Pair pair{card};
    LONGS_EQUAL(0, pair.responder.change({.qp_state = IBV_QPS_ERR}));
    pair.responder.post_receive();
    LONGS_EQUAL(IBV_WC_WR_FLUSH_ERR, next_completion(pair.responder.receive_cq).status);
    for (End* end : {&pair.requester, &pair.responder}) {
        LONGS_EQUAL(0, end->change({.qp_state = IBV_QPS_RESET}));
        end->initialize();
        end->connect(end->peer);
    }
    pair.responder.post_receive(8, 0, 5);
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND));
    LONGS_EQUAL(5, next_completion(pair.responder.receive_cq).wr_id);
}

TEST(queues, registration_is_refused_as_by_the_kernel)
{
    const size_t page = getpagesize();
    auto* pages = static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    munmap(pages + page, page);
    CHECK(ibv_reg_mr(card.pd, pages, page, IBV_ACCESS_REMOTE_READ) != nullptr);
    CHECK(ibv_reg_mr(card.pd, pages, page, IBV_ACCESS_LOCAL_WRITE) == nullptr && errno == EFAULT);
    CHECK(ibv_reg_mr(card.pd, pages, page + 1, IBV_ACCESS_REMOTE_READ) == nullptr && errno == EFAULT);
    CHECK(ibv_reg_mr(card.pd, pages, page, IBV_ACCESS_REMOTE_WRITE) == nullptr && errno == EINVAL);
    LONGS_EQUAL(EBUSY, ibv_dealloc_pd(card.pd));
}

TEST(queues, malformed_commands_get_the_kernels_errnos)
{
    uint32_t handle = 0;
    const auto errno_of = [&](uint32_t command, uint16_t in_words, uint16_t out_words, const void* answer) {
        const struct {
            ib_uverbs_cmd_hdr header;
            const void* answer;
        } whole{{command, in_words, out_words}, answer};
        return write(card.context->cmd_fd, &whole, sizeof whole) < 0 ? errno : 0;
    };
    LONGS_EQUAL(0, errno_of(IB_USER_VERBS_CMD_ALLOC_PD, 4, 1, &handle));
    LONGS_EQUAL(EINVAL, errno_of(IB_USER_VERBS_CMD_ALLOC_PD, 5, 1, &handle));
    LONGS_EQUAL(ENOSPC, errno_of(IB_USER_VERBS_CMD_ALLOC_PD, 4, 0, &handle));
    LONGS_EQUAL(EFAULT, errno_of(IB_USER_VERBS_CMD_ALLOC_PD, 4, 1, "read-only"));
    LONGS_EQUAL(ENOSPC, errno_of(IB_USER_VERBS_CMD_REG_MR, 4, 3, &handle));
    LONGS_EQUAL(EOPNOTSUPP, errno_of(IB_USER_VERBS_CMD_QUERY_AH, 4, 1, &handle));
    LONGS_EQUAL(EINVAL, errno_of(IB_USER_VERBS_CMD_GET_CONTEXT, 4, 2, &handle));
    const void* nothing = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(write(card.context->cmd_fd, nothing, 32) < 0 && errno == EFAULT);
}

TEST(queues, a_program_that_closes_all_it_does_not_know_keeps_the_device)
{
    Pair pair{card};
    const int first_unknown = 100;
    CHECK(card.context->cmd_fd < first_unknown && card.context->async_fd < first_unknown);
    closefrom(first_unknown); // any that were inherited
    int kept = 0;
    for (int fd = first_unknown; fd < 2048; ++fd) {
        if (fcntl(fd, F_GETFD) < 0)
            continue;
        ++kept;
        CHECK(close(fd) != 0 && errno == EBADF);
        CHECK(dup2(STDIN_FILENO, fd) < 0 && errno == EBUSY);
    }
    CHECK(kept != 0);
    LONGS_EQUAL(first_unknown, dup2(STDIN_FILENO, first_unknown));
    LONGS_EQUAL(0, close_range(first_unknown, ~0U, 0));
    CHECK(fcntl(first_unknown, F_GETFD) < 0);
    const Pair second{card};
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_RDMA_WRITE));
}

TEST(queues, a_process_ends_with_the_last_of_its_own_threads)
{
    std::fflush(nullptr);
    // The child's main thread is a copy of this one, which has none of the test's frames to unwind.
    pid_t child = -1;
    std::thread{[&] {
        if ((child = fork()) == 0) {
            [[maybe_unused]] static const Card* own = new Card;
            pthread_exit(nullptr);
        }
    }}.join();
    int status = -1;
    if (!eventually([&] { return waitpid(child, &status, WNOHANG) == child; }))
        kill(child, SIGKILL);
    LONGS_EQUAL(0, status);
}

TEST(queues, a_seccomp_filter_that_comes_in_mid_stream_ends_the_visits)
{
    const pid_t child = fork();
    if (child == 0) {
        sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
        const sock_fprog filter{std::size(steps), steps};
        Card own;
        const Pair pair{own};
        bool is_well = true;
        for (int round = 0; round < 20; ++round) {
            if (round == 10)
                is_well &= prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
            is_well &= pair.requester.perform(IBV_WR_RDMA_WRITE, 8192) == IBV_WC_SUCCESS;
        }
        _exit(is_well ? 0 : 1);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child);
    LONGS_EQUAL(0, status);
}

TEST(queues, a_sender_that_is_stopped_or_killed_at_any_time_loses_and_repeats_nothing)
{
    constexpr uint64_t slots = 127;
    for (int life = 0; life < 5; ++life) {
        int sockets[2];
        LONGS_EQUAL(0, socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
        const pid_t child = fork();
        if (child == 0)
            stream_to_parent(sockets[1]);
        End end{card};
        end.connect(swap_names(sockets[0], end));
        uint32_t received = 0;
        for (uint64_t slot = 0; slot < slots; ++slot)
            end.post_receive(8192, slot * 8192, slot);
        swap_names(sockets[0], end);
        const auto check = [&](const ibv_wc& completion) {
            const auto bytes = end.memory.begin() + static_cast<ptrdiff_t>(completion.wr_id * 8192);
            LONGS_EQUAL(received % slots, completion.wr_id);
            LONGS_EQUAL(received, completion.imm_data);
            LONGS_EQUAL(8192, std::count(bytes, bytes + 8192, static_cast<uint8_t>(received++)));
        };
        for (int stop = 0; stop < 10; ++stop) {
            // It is in full flow when the signal comes.
            const uint32_t first = received;
            for (int left = 100; left != 0; --left)
                check(next_completion(end.receive_cq));
            for (uint32_t taken = first; taken != received; ++taken)
                end.post_receive(8192, taken % slots * 8192, taken % slots);
            usleep(50 * stop);
            kill(child, stop == 9 ? SIGKILL : SIGSTOP);
            waitpid(child, nullptr, WUNTRACED);
            LONGS_EQUAL(0, ibv_resize_cq(end.receive_cq, 255)); // closes the gate, and moves the ring
            if (stop != 9)
                kill(child, SIGCONT);
        }
        LONGS_EQUAL(0, end.change({.qp_state = IBV_QPS_ERR}));
        for (uint64_t left = slots; left != 0; --left) {
            if (const ibv_wc completion = next_completion(end.receive_cq); completion.status == IBV_WC_SUCCESS)
                check(completion);
        }
        close(sockets[0]);
        close(sockets[1]);
    }
}

TEST(queues, a_child_of_fork_makes_new_objects_on_an_inherited_context)
{
    Pair of_parent{card};
    const pid_t child = fork();
    if (child == 0) {
        try {
            Findings findings;
            Pair own{card};
            own.requester.peer.rkey = 0;
            REQUIRE(own.requester.perform(IBV_WR_RDMA_WRITE) == IBV_WC_REM_ACCESS_ERR);
            REQUIRE(card.next_event() == IBV_EVENT_QP_ACCESS_ERR);
            REQUIRE(of_parent.responder.change({.qp_state = IBV_QPS_ERR}) == EACCES);
            REQUIRE(findings.take().find("before fork") != std::string::npos);
            _exit(0);
        } catch (const std::exception& failure) {
            std::fprintf(stderr, "in a child: %s\n", failure.what());
            _exit(1);
        }
    }
    int status = -1;
    waitpid(child, &status, 0);
    LONGS_EQUAL(0, status);
    LONGS_EQUAL(IBV_WC_SUCCESS, of_parent.requester.perform(IBV_WR_RDMA_WRITE));
    CHECK_FALSE(is_readable(card.context->async_fd));
}
