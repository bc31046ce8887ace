// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Queue pairs that are connected with plain libibverbs, and what the device has said of them on stderr.
#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include <CppUTest/TestHarness.h>

// For other processes too, where CppUTest's checks cannot be used.
#define REQUIRE(condition)                                                                                             \
    ((condition) ? void() : throw std::runtime_error{__FILE__ ":" + std::to_string(__LINE__) + ": " #condition})

namespace pairs {

constexpr int patience_ms = 30000;
constexpr size_t memory_bytes = 1 << 20;
constexpr uint32_t qkey = 0x1234;
constexpr int all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;

template <class Condition>
bool eventually(Condition condition)
{
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds{patience_ms};
    while (!condition()) {
        if (std::chrono::steady_clock::now() > end)
            return false;
        usleep(50);
    }
    return true;
}

inline bool is_readable(int fd, int wait_ms = 0)
{
    pollfd wanted{.fd = fd, .events = POLLIN};
    return poll(&wanted, 1, wait_ms) == 1;
}

inline ibv_wc next_completion(ibv_cq* cq)
{
    ibv_wc completion{};
    REQUIRE(eventually([&] { return ibv_poll_cq(cq, 1, &completion) == 1; }));
    return completion;
}

// All that it has made ends with its context.
struct Card {
    Card()
    {
        ibv_device** devices = ibv_get_device_list(nullptr);
        REQUIRE(devices != nullptr && devices[0] != nullptr);
        context = ibv_open_device(devices[0]);
        ibv_free_device_list(devices);
        REQUIRE(context != nullptr && (pd = ibv_alloc_pd(context)) != nullptr);
        REQUIRE(ibv_query_gid(context, 1, 0, &route.grh.dgid) == 0);
    }
    Card(const Card&) = delete;
    ~Card() { ibv_close_device(context); }

    ibv_event_type next_event() const
    {
        ibv_async_event event{};
        REQUIRE(is_readable(context->async_fd, patience_ms) && ibv_get_async_event(context, &event) == 0);
        ibv_ack_async_event(&event);
        return event.event_type;
    }

    ibv_context* context;
    ibv_pd* pd;
    ibv_ah_attr route{.is_global = 1, .port_num = 1};
};

struct Shape {
    ibv_qp_type type = IBV_QPT_RC;
    int cq_entries = 255;
    ibv_srq* srq = nullptr;
    ibv_comp_channel* channel = nullptr;
};

// What its peer must know of an end.
struct Name {
    uint32_t qp_number, rkey;
    uint64_t address;
};

// A queue pair in INIT, with a region and two completion queues.
struct End {
    explicit End(Card& own_card, const Shape& shape = {}) : card{own_card}
    {
        send_cq = ibv_create_cq(card.context, 255, nullptr, nullptr, 0);
        receive_cq = ibv_create_cq(card.context, shape.cq_entries, nullptr, shape.channel, 0);
        ibv_qp_init_attr wanted{.send_cq = send_cq,
                                .recv_cq = receive_cq,
                                .srq = shape.srq,
                                .cap = {127, 127, 4, 4, 0},
                                .qp_type = shape.type};
        REQUIRE(send_cq != nullptr && receive_cq != nullptr && (qp = ibv_create_qp(card.pd, &wanted)) != nullptr);
        REQUIRE((region = ibv_reg_mr(card.pd, memory.data(), memory.size(), all_access)) != nullptr);
        lkey = region->lkey;
        initialize();
    }
    ~End() { change({.qp_state = IBV_QPS_RESET}); } // before its memory goes

    int change(ibv_qp_attr values, int mask = 0) const { return ibv_modify_qp(qp, &values, mask | IBV_QP_STATE); }

    void initialize() const
    {
        const int own = qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
        REQUIRE(change({.qp_state = IBV_QPS_INIT,
                        .qkey = qkey,
                        .qp_access_flags = all_access & ~IBV_ACCESS_MW_BIND,
                        .port_num = 1},
                       IBV_QP_PKEY_INDEX | IBV_QP_PORT | own) == 0);
    }

    Name name() const { return {qp->qp_num, region->rkey, address()}; }
    uint64_t address() const { return reinterpret_cast<uintptr_t>(memory.data()); }

    void connect(const Name& other, uint8_t rnr_retries = 7, uint32_t send_psn = 0)
    {
        peer = other;
        const bool is_reliable = qp->qp_type == IBV_QPT_RC;
        const int path = qp->qp_type != IBV_QPT_UD ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0;
        REQUIRE(change({.qp_state = IBV_QPS_RTR,
                        .path_mtu = IBV_MTU_1024,
                        .dest_qp_num = peer.qp_number,
                        .ah_attr = card.route,
                        .max_dest_rd_atomic = 4,
                        .min_rnr_timer = 1},
                       path | (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0)) == 0);
        const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        REQUIRE(change({.qp_state = IBV_QPS_RTS,
                        .sq_psn = send_psn,
                        .max_rd_atomic = 4,
                        .timeout = 8,
                        .rnr_retry = rnr_retries},
                       IBV_QP_SQ_PSN | (is_reliable ? retries : 0)) == 0);
        if (qp->qp_type == IBV_QPT_UD)
            REQUIRE((ah = ibv_create_ah(card.pd, &card.route)) != nullptr);
    }

    void post_receive(uint32_t bytes = memory_bytes, uint64_t offset = 0, uint64_t wr_id = 0x22) const
    {
        ibv_sge segment{address() + offset, bytes, lkey};
        ibv_recv_wr request{.wr_id = wr_id, .sg_list = &segment, .num_sge = 1}, *refused = nullptr;
        REQUIRE((qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &request, &refused)
                                    : ibv_post_recv(qp, &request, &refused)) == 0);
    }

    // The offset is in both ends' memory.
    int post(ibv_wr_opcode opcode, uint32_t bytes = 8, uint64_t offset = 0, unsigned flags = 0) const
    {
        ibv_sge segment{address() + offset, bytes, lkey};
        ibv_send_wr request{.wr_id = 0x11,
                            .sg_list = &segment,
                            .num_sge = 1,
                            .opcode = opcode,
                            .send_flags = IBV_SEND_SIGNALED | flags};
        request.imm_data = immediate;
        if (ah != nullptr)
            request.wr.ud = {ah, peer.qp_number, peer_qkey};
        else
            request.wr.rdma = {peer.address + offset, peer.rkey};
        ibv_send_wr* refused = nullptr;
        return ibv_post_send(qp, &request, &refused);
    }

    ibv_wc_status perform(ibv_wr_opcode opcode, uint32_t bytes = 8, uint64_t offset = 0, unsigned flags = 0) const
    {
        REQUIRE(post(opcode, bytes, offset, flags) == 0);
        return next_completion(send_cq).status;
    }

    Card& card;
    std::vector<uint8_t> memory = std::vector<uint8_t>(memory_bytes);
    ibv_cq *send_cq, *receive_cq;
    ibv_qp* qp;
    ibv_mr* region;
    ibv_ah* ah = nullptr;
    uint32_t lkey, immediate = 0, peer_qkey = qkey;
    Name peer{};
};

// Two ends in this process. RC has carried a request, so its next ones may be visits.
struct Pair {
    explicit Pair(Card& card, const Shape& of_responder = {}, uint8_t rnr_retries = 7)
        : requester{card, {.type = of_responder.type}}, responder{card, of_responder}
    {
        requester.connect(responder.name(), rnr_retries);
        responder.connect(requester.name());
        if (of_responder.type == IBV_QPT_RC)
            REQUIRE(requester.perform(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
    }

    End requester, responder;
};

// Takes the place of stderr.
class Findings {
public:
    Findings() { dup2(file_, STDERR_FILENO); }
    Findings(const Findings&) = delete;
    ~Findings()
    {
        dup2(saved_, STDERR_FILENO);
        close(saved_);
        close(file_);
    }

    // Since the last call.
    std::string take()
    {
        std::string text(8192, '\0');
        text.resize(pread(file_, text.data(), text.size(), taken_));
        taken_ += static_cast<off_t>(text.size());
        return text;
    }

private:
    int saved_ = dup(STDERR_FILENO);
    int file_ = memfd_create("stderr", 0);
    off_t taken_ = 0;
};

} // namespace pairs
