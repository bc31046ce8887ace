// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Each mistake gets a card's status, and one line that names the queue pair, the request and the cause.
#include "tests/run/pairs.h"

#include <algorithm>
#include <sstream>
#include <utility>

using namespace pairs;

TEST_GROUP(findings)
{
    // One line for each end, and no more.
    void expect(std::initializer_list<const End*> ends, std::initializer_list<const char*> phrases)
    {
        std::string text;
        CHECK(eventually([&] { return std::ranges::count(text += findings.take(), '\n') >= std::ssize(ends); }));
        LONGS_EQUAL_TEXT(ends.size(), std::ranges::count(text, '\n'), text.c_str());
        for (const End* end : ends)
            STRCMP_CONTAINS(
                (std::ostringstream{} << "]: queue pair 0x" << std::hex << end->qp->qp_num << ':').str().c_str(),
                text.c_str());
        for (const char* phrase : phrases)
            STRCMP_CONTAINS(phrase, text.c_str());
    }

    Findings findings;
    Card card;
};

TEST(findings, a_remote_key_that_was_deregistered)
{
    Pair pair{card};
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_RDMA_WRITE, 8192));
    LONGS_EQUAL(0, ibv_dereg_mr(pair.responder.region));
    // The same memory under a new key.
    CHECK(ibv_reg_mr(card.pd, pair.responder.memory.data(), memory_bytes, all_access) != nullptr);
    pair.requester.memory[0] = 1;
    LONGS_EQUAL(IBV_WC_REM_ACCESS_ERR, pair.requester.perform(IBV_WR_RDMA_WRITE, 8192));
    expect({&pair.requester}, {"RDMA_WRITE (wr_id 0x11, 8192 bytes", "IBV_WC_REM_ACCESS_ERR", "rkey", "deregistered"});
    LONGS_EQUAL(0, pair.responder.memory[0]);
    LONGS_EQUAL(IBV_EVENT_QP_ACCESS_ERR, card.next_event());
    LONGS_EQUAL(IBV_WC_WR_FLUSH_ERR, pair.requester.perform(IBV_WR_SEND));
    STRCMP_EQUAL("", findings.take().c_str());
}

TEST(findings, a_local_key_that_was_deregistered)
{
    Pair pair{card};
    LONGS_EQUAL(0, ibv_dereg_mr(pair.requester.region));
    LONGS_EQUAL(IBV_WC_LOC_PROT_ERR, pair.requester.perform(IBV_WR_RDMA_READ));
    expect({&pair.requester}, {"RDMA_READ", "IBV_WC_LOC_PROT_ERR", "lkey", "deregistered"});
}

TEST(findings, a_key_of_another_protection_domain)
{
    Pair pair{card};
    pair.requester.peer.rkey =
        ibv_reg_mr(ibv_alloc_pd(card.context), pair.responder.memory.data(), 64, all_access)->rkey;
    LONGS_EQUAL(IBV_WC_REM_ACCESS_ERR, pair.requester.perform(IBV_WR_RDMA_READ));
    expect({&pair.requester}, {"another protection domain"});
}

TEST(findings, a_key_without_the_right)
{
    Pair pair{card};
    pair.requester.peer.rkey = ibv_reg_mr(card.pd, pair.responder.memory.data(), 8192, IBV_ACCESS_REMOTE_READ)->rkey;
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_RDMA_READ));
    LONGS_EQUAL(IBV_WC_REM_ACCESS_ERR, pair.requester.perform(IBV_WR_RDMA_WRITE, 8192));
    expect({&pair.requester}, {"does not allow this access"});
}

TEST(findings, a_range_that_ends_one_byte_out_of_bounds)
{
    Pair pair{card};
    pair.requester.peer.rkey = ibv_reg_mr(card.pd, pair.responder.memory.data(), 8192, all_access)->rkey;
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_RDMA_WRITE, 8191, 1));
    std::ranges::fill(pair.requester.memory, 1);
    LONGS_EQUAL(IBV_WC_REM_ACCESS_ERR, pair.requester.perform(IBV_WR_RDMA_WRITE, 8192, 1));
    expect({&pair.requester}, {"out of bounds: it has 8192 bytes at"});
    LONGS_EQUAL(0, std::ranges::count(pair.responder.memory, 1));
}

TEST(findings, memory_that_was_unmapped_while_registered)
{
    for (const bool is_remote : {false, true}) {
        Pair pair{card};
        void* page = mmap(nullptr, 3 * 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const ibv_mr* region = ibv_reg_mr(card.pd, page, 3 * 65536, all_access);
        const uint64_t hole = reinterpret_cast<uintptr_t>(page) + 65536;
        munmap(static_cast<char*>(page) + 65536, 65536);
        if (is_remote)
            pair.requester.peer = {0, region->rkey, hole};
        ibv_sge segment = is_remote ? ibv_sge{pair.requester.address(), 8192, pair.requester.lkey}
                                    : ibv_sge{hole, 8192, region->lkey};
        ibv_send_wr request{.sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE}, *refused = nullptr;
        request.wr.rdma = {pair.requester.peer.address, pair.requester.peer.rkey};
        LONGS_EQUAL(0, ibv_post_send(pair.requester.qp, &request, &refused));
        LONGS_EQUAL(is_remote ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR,
                    next_completion(pair.requester.send_cq).status);
        expect({&pair.requester}, {"unmapped, protected or truncated while it was registered"});
    }
}

TEST(findings, memory_that_was_truncated_or_protected_while_registered)
{
    if (madvise(nullptr, 0, 22) != 0) {
        UT_PRINT("skipped: this kernel has no MADV_POPULATE_READ");
        return;
    }
    for (const bool is_truncated : {false, true}) {
        Pair pair{card};
        const int file = memfd_create("region", 0);
        LONGS_EQUAL(0, ftruncate(file, 65536));
        void* pages = mmap(nullptr, 65536, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        pair.requester.peer = {0, ibv_reg_mr(card.pd, pages, 65536, all_access)->rkey,
                               reinterpret_cast<uintptr_t>(pages)};
        LONGS_EQUAL(0, is_truncated ? ftruncate(file, 0) : mprotect(pages, 65536, PROT_READ));
        LONGS_EQUAL(IBV_WC_REM_ACCESS_ERR, pair.requester.perform(IBV_WR_RDMA_WRITE));
        expect({&pair.requester}, {"protected or truncated"});
        munmap(pages, 65536);
        close(file);
    }
}

TEST(findings, a_region_cannot_be_invalidated)
{
    Pair pair{card};
    pair.responder.post_receive();
    pair.requester.immediate = pair.requester.peer.rkey;
    LONGS_EQUAL(IBV_WC_REM_ACCESS_ERR, pair.requester.perform(IBV_WR_SEND_WITH_INV));
    expect({&pair.requester}, {"cannot be invalidated"});
}

// Older headers lack it, so the names are numbers, and the call is in a template.
TEST(findings, a_flush_is_checked_like_a_read)
{
    const auto test = [&]<class Extended>(Extended* qp) {
        if constexpr (requires { qp->wr_flush; }) {
            constexpr int global = 1, persistent = 2, access_global = 1 << 8, with_flush = 1 << 11, wc_flush = 8;
            End requester{card}, responder{card};
            ibv_qp_init_attr_ex wanted{.send_cq = requester.send_cq,
                                       .recv_cq = requester.receive_cq,
                                       .cap = {4, 4, 1, 1, 0},
                                       .qp_type = IBV_QPT_RC,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = card.pd,
                                       .send_ops_flags = with_flush};
            CHECK((requester.qp = ibv_create_qp_ex(card.context, &wanted)) != nullptr);
            requester.initialize();
            LONGS_EQUAL(0, responder.change({.qp_state = IBV_QPS_INIT, .qp_access_flags = 3 * access_global},
                                            IBV_QP_ACCESS_FLAGS));
            requester.connect(responder.name());
            responder.connect(requester.name());
            const ibv_mr* region =
                (ibv_reg_mr)(card.pd, responder.memory.data(), 100, IBV_ACCESS_LOCAL_WRITE | access_global);
            qp = ibv_qp_to_qp_ex(requester.qp);
            const auto flush = [&](size_t bytes, uint8_t placement, uint8_t is_of_whole_region) {
                ibv_wr_start(qp);
                qp->wr_flags = IBV_SEND_SIGNALED;
                qp->wr_flush(qp, region->rkey, responder.address(), bytes, placement, is_of_whole_region);
                LONGS_EQUAL(0, ibv_wr_complete(qp));
                return next_completion(requester.send_cq);
            };
            LONGS_EQUAL(wc_flush, flush(100, global, 0).opcode);
            LONGS_EQUAL(IBV_WC_SUCCESS, flush(101, global, 1).status);
            LONGS_EQUAL(IBV_WC_REM_ACCESS_ERR, flush(100, persistent, 0).status);
            expect({&requester}, {"FLUSH", "does not allow this access"});
        } else {
            UT_PRINT("skipped: this rdma-core has no ibv_wr_flush");
        }
    };
    test(static_cast<ibv_qp_ex*>(nullptr));
}

TEST(findings, a_limit_is_named_once)
{
    for (int tries = 0; tries < 2; ++tries)
        CHECK(ibv_create_cq(card.context, 1 << 22, nullptr, nullptr, 0) == nullptr);
    const std::string text = findings.take();
    STRCMP_CONTAINS("cqe is 4194304, and the limit of rdmaport0 is 4194303", text.c_str());
    LONGS_EQUAL(1, std::ranges::count(text, '\n'));
}

// ibv_srq_pingpong, for one, leaves Sends that its peer does not stay for.
TEST(findings, a_peer_that_has_gone_shows_only_after_the_timeout)
{
    End requester{card, {}};
    Name nobody = requester.name();
    nobody.qp_number = 5;
    requester.connect(nobody);
    const auto start = std::chrono::steady_clock::now();
    LONGS_EQUAL(IBV_WC_RETRY_EXC_ERR, requester.perform(IBV_WR_SEND));
    CHECK(std::chrono::steady_clock::now() - start >= std::chrono::nanoseconds{4096 << 8});
    expect({&requester}, {"has ended, or never was"});
}

TEST(findings, an_unreliable_message_to_a_wrong_number)
{
    Pair pair{card, {.type = IBV_QPT_UD}};
    const auto hears = [&](uint32_t number, const char* phrase) {
        pair.requester.peer.qp_number = number;
        LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND));
        std::string text;
        CHECK(eventually([&] { return (text += findings.take()).ends_with('\n'); }));
        STRCMP_CONTAINS(phrase, text.c_str());
    };
    // One that has ended gets no line.
    End ended{card, {.type = IBV_QPT_UD}};
    pair.requester.peer.qp_number = ended.qp->qp_num;
    ibv_destroy_qp(std::exchange(ended.qp, pair.responder.qp));
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND, 3));
    hears(pair.requester.peer.qp_number + 1, "a datagram of 8 bytes");
    hears(5, "no process has that number");

    End requester{card, {.type = IBV_QPT_UC}};
    const Pair others{card, {.type = IBV_QPT_UC}};
    requester.connect(others.responder.name());
    LONGS_EQUAL(IBV_WC_SUCCESS, requester.perform(IBV_WR_SEND));
    expect({&others.responder}, {"dropped", "connected to another"});
}

TEST(findings, a_missing_receive)
{
    Pair pair{card, {}, 2};
    LONGS_EQUAL(IBV_WC_RNR_RETRY_EXC_ERR, pair.requester.perform(IBV_WR_SEND));
    expect({&pair.requester}, {"SEND", "IBV_WC_RNR_RETRY_EXC_ERR", "no receive was posted"});
}

TEST(findings, a_late_receive_is_none)
{
    Pair pair{card};
    LONGS_EQUAL(0, pair.requester.post(IBV_WR_SEND));
    usleep(5000);
    pair.responder.post_receive();
    LONGS_EQUAL(IBV_WC_SUCCESS, next_completion(pair.requester.send_cq).status);
    STRCMP_EQUAL("", findings.take().c_str());
}

TEST(findings, a_receive_that_is_too_short)
{
    Pair pair{card};
    pair.responder.post_receive(8191);
    pair.responder.post_receive();
    LONGS_EQUAL(IBV_WC_REM_INV_REQ_ERR, pair.requester.perform(IBV_WR_SEND, 8192));
    LONGS_EQUAL(IBV_WC_LOC_LEN_ERR, next_completion(pair.responder.receive_cq).status);
    LONGS_EQUAL(IBV_WC_WR_FLUSH_ERR, next_completion(pair.responder.receive_cq).status);
    expect({&pair.requester, &pair.responder}, {"the receive (wr_id 0x22, 8191 bytes) for 8192 bytes"});
}

TEST(findings, a_receive_with_a_stale_key)
{
    Pair pair{card};
    pair.responder.post_receive();
    LONGS_EQUAL(0, ibv_dereg_mr(pair.responder.region));
    LONGS_EQUAL(IBV_WC_REM_OP_ERR, pair.requester.perform(IBV_WR_SEND, 8192));
    LONGS_EQUAL(IBV_WC_LOC_PROT_ERR, next_completion(pair.responder.receive_cq).status);
    expect({&pair.requester, &pair.responder}, {"lkey", "deregistered"});
}

TEST(findings, an_overrun_completion_queue)
{
    Pair pair{card, {.cq_entries = 3}};
    for (int sent = 0; sent <= pair.responder.receive_cq->cqe; ++sent) {
        pair.responder.post_receive();
        LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND, 8192));
    }
    expect({&pair.responder}, {"wr_id 0x22", "overrun"});
    LONGS_EQUAL(IBV_EVENT_CQ_ERR, card.next_event());
    LONGS_EQUAL(IBV_EVENT_QP_FATAL, card.next_event());
}

TEST(findings, a_post_in_the_wrong_state_is_never_sent)
{
    End requester{card}, responder{card};
    LONGS_EQUAL(EINVAL, requester.post(IBV_WR_SEND, 1));
    expect({&requester}, {"SEND (wr_id 0x11)", "in INIT"});
    requester.connect(responder.name());
    responder.connect(requester.name());
    responder.post_receive();
    LONGS_EQUAL(IBV_WC_SUCCESS, requester.perform(IBV_WR_SEND, 2));
    LONGS_EQUAL(2, next_completion(responder.receive_cq).byte_len);
}

TEST(findings, a_transition_that_lacks_an_attribute)
{
    const End end{card};
    LONGS_EQUAL(EINVAL, end.change({.qp_state = IBV_QPS_RTS}));
    expect({&end}, {"from INIT to RTS"});
    LONGS_EQUAL(EINVAL,
                end.change({.qp_state = IBV_QPS_RTR}, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN));
    expect({&end}, {"it lacks IBV_QP_MIN_RNR_TIMER, IBV_QP_MAX_DEST_RD_ATOMIC"});
}

TEST(findings, a_peer_that_is_not_ready_or_expects_another_psn)
{
    End first{card}, second{card};
    first.connect(second.name());
    LONGS_EQUAL(IBV_WC_RETRY_EXC_ERR, first.perform(IBV_WR_RDMA_WRITE));
    expect({&first}, {"not in RTR or RTS"});

    End third{card};
    third.connect(second.name(), 7, 5);
    second.connect(third.name());
    LONGS_EQUAL(IBV_WC_RETRY_EXC_ERR, third.perform(IBV_WR_RDMA_WRITE));
    expect({&third}, {"sq_psn is not the peer's rq_psn: its PSN is 0x5, and the peer expects 0"});
}

TEST(findings, datagrams_that_are_dropped_or_too_long)
{
    Pair pair{card, {.type = IBV_QPT_UD}};
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND));
    expect({&pair.responder}, {"dropped", "no receive"});
    pair.requester.peer_qkey = qkey + 1;
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND));
    expect({&pair.responder}, {"dropped", "Q_Key"});
    LONGS_EQUAL(IBV_WC_LOC_LEN_ERR, pair.requester.perform(IBV_WR_SEND, 4097));
    expect({&pair.requester}, {"longer than the MTU"});
}

TEST(findings, an_operation_that_the_type_lacks)
{
    Pair pair{card, {.type = IBV_QPT_UC}};
    LONGS_EQUAL(IBV_WC_LOC_QP_OP_ERR, pair.requester.perform(IBV_WR_RDMA_READ));
    expect({&pair.requester}, {"RDMA_READ (wr_id 0x11, 8 bytes", "no such operation"});
}

// It takes 5 s, so test_verbs.py runs it beside the others.
TEST_GROUP(patience){};

TEST(patience, a_send_that_waits_without_end_for_a_receive)
{
    Findings findings;
    Card card;
    Pair pair{card};
    LONGS_EQUAL(0, pair.responder.change({.qp_state = IBV_QPS_RTS, .min_rnr_timer = 26}, IBV_QP_MIN_RNR_TIMER));
    LONGS_EQUAL(0, pair.requester.post(IBV_WR_SEND));
    sleep(4);
    std::string text;
    CHECK(eventually([&] { return !(text = findings.take()).empty(); }));
    STRCMP_CONTAINS("has waited for 5 s: no receive was posted", text.c_str());
    pair.responder.post_receive();
    LONGS_EQUAL(IBV_WC_SUCCESS, next_completion(pair.requester.send_cq).status);
}
