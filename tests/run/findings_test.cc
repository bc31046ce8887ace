// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Each mistake gets a card's status, and one line that names the queue pair, the request and the cause.
#include "tests/run/pairs.h"

#include <algorithm>
#include <sstream>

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
        expect({&pair.requester}, {"unmapped while it was registered"});
    }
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
    expect({&third}, {"sq_psn is not the peer's rq_psn"});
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
    expect({&pair.requester}, {"RDMA_READ", "no such operation"});
}
