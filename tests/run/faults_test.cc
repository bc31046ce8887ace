// SPDX-License-Identifier: MIT OR GPL-2.0-only
// test_faults.py runs each of these by itself, under the fault or the profile that it is for.
#include "tests/run/pairs.h"

using namespace pairs;

namespace {

constexpr int chances = 50000;

// Connects two ends and writes until a request fails.
ibv_wc_status write_until_failure(Card& card, End& requester)
{
    End responder{card};
    requester.connect(responder.name());
    responder.connect(requester.name());
    requester.post_receive();
    ibv_wc_status status = IBV_WC_SUCCESS;
    for (int left = chances; left != 0 && status == IBV_WC_SUCCESS; --left)
        status = requester.perform(IBV_WR_RDMA_WRITE);
    return status;
}

} // namespace

TEST_GROUP(faults)
{
    Card card;
};

TEST(faults, break_link)
{
    End end{card};
    LONGS_EQUAL(IBV_WC_RETRY_EXC_ERR, write_until_failure(card, end));
    LONGS_EQUAL(IBV_WC_WR_FLUSH_ERR, next_completion(end.receive_cq).status);
}

TEST(faults, remove_device)
{
    End end{card};
    LONGS_EQUAL(IBV_WC_WR_FLUSH_ERR, write_until_failure(card, end));
    LONGS_EQUAL(IBV_EVENT_DEVICE_FATAL, card.next_event());
    LONGS_EQUAL(IBV_WC_WR_FLUSH_ERR, next_completion(end.receive_cq).status);
    CHECK(ibv_alloc_pd(card.context) == nullptr && errno == EIO);
    int devices = -1;
    ibv_free_device_list(ibv_get_device_list(&devices));
    LONGS_EQUAL(0, devices);
}

TEST(faults, fail_registration)
{
    char byte = 0;
    int left = chances;
    while (--left != 0 && ibv_reg_mr(card.pd, &byte, 1, IBV_ACCESS_LOCAL_WRITE) != nullptr)
        continue;
    CHECK(left != 0 && errno == ENOMEM);
}

TEST(faults, fail_queue)
{
    ibv_cq* cq = nullptr;
    for (int left = chances; left != 0 && (cq = ibv_create_cq(card.context, 1, nullptr, nullptr, 0)) != nullptr; --left)
        ibv_destroy_cq(cq);
    CHECK(cq == nullptr && errno == ENOMEM);
}

TEST(faults, lose_datagram)
{
    Pair pair{card, {.type = IBV_QPT_UD}};
    for (int posted = 0; posted < 100; ++posted)
        pair.responder.post_receive();
    // Datagrams keep their order, so a loss shows as a gap.
    uint32_t expected = 0;
    for (ibv_wc completion{}; pair.requester.immediate < chances; ++pair.requester.immediate) {
        LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND_WITH_IMM));
        usleep(100);
        while (ibv_poll_cq(pair.responder.receive_cq, 1, &completion) == 1) {
            if (completion.imm_data != expected++)
                return;
            pair.responder.post_receive();
        }
    }
    FAIL("none was lost");
}

TEST(faults, delay)
{
    Pair pair{card};
    for (uint32_t batch = 0; batch < 3; ++batch) {
        for (uint32_t sent = 0; sent < 100; ++sent) {
            pair.responder.post_receive();
            LONGS_EQUAL(0, pair.requester.post(IBV_WR_SEND, sent));
        }
        for (uint32_t sent = 0; sent < 100; ++sent) {
            LONGS_EQUAL(sent, next_completion(pair.responder.receive_cq).byte_len);
            LONGS_EQUAL(IBV_WC_SUCCESS, next_completion(pair.requester.send_cq).status);
        }
    }
}

TEST(faults, hermon)
{
    End end{card};
    const auto can_create = [&](ibv_qp_cap cap) {
        ibv_qp_init_attr wanted{.send_cq = end.send_cq, .recv_cq = end.send_cq, .cap = cap, .qp_type = IBV_QPT_RC};
        return ibv_create_qp(card.pd, &wanted) != nullptr;
    };
    CHECK(can_create({16352, 16352, 1, 1, 0}));
    CHECK_FALSE(can_create({16353, 1, 1, 1, 0}) || can_create({1, 16353, 1, 1, 0}) || can_create({1, 1, 1, 1, 1025}));
    CHECK(ibv_create_cq(card.context, 262144, nullptr, nullptr, 0) == nullptr && errno == EINVAL);
    Pair pair{card, {.type = IBV_QPT_UD}};
    LONGS_EQUAL(IBV_WC_SUCCESS, pair.requester.perform(IBV_WR_SEND, 2048));
    LONGS_EQUAL(IBV_WC_LOC_LEN_ERR, pair.requester.perform(IBV_WR_SEND, 2049));
}

TEST(faults, siw)
{
    Findings findings;
    const End end{card};
    ibv_qp_init_attr wanted{
        .send_cq = end.send_cq, .recv_cq = end.send_cq, .cap = {1, 1, 1, 1, 80}, .qp_type = IBV_QPT_RC};
    CHECK(ibv_create_qp(card.pd, &wanted) != nullptr);
    wanted.cap.max_inline_data = 81;
    CHECK(ibv_create_qp(card.pd, &wanted) == nullptr);
    STRCMP_CONTAINS("max_inline_data is 81, and the limit of siw is 80", findings.take().c_str());
    LONGS_EQUAL(IBV_WC_LOC_QP_OP_ERR, Pair{card}.requester.perform(IBV_WR_RDMA_WRITE_WITH_IMM));
    LONGS_EQUAL(IBV_WC_RNR_RETRY_EXC_ERR, Pair{card}.requester.perform(IBV_WR_SEND));
    CHECK_THROWS(std::runtime_error, End(card, {.type = IBV_QPT_UD}));
    STRCMP_CONTAINS("siw has no UD queue pairs", findings.take().c_str());
}
