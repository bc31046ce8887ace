// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Plain librdmacm and libibverbs, for tests that must pass alike under `rdmaport run` and on Linux's rxe.
// A test whose name starts with only_ours depends on timing there.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include <CppUTest/TestHarness.h>

// For other threads and processes too, where CppUTest's checks cannot be used.
#define REQUIRE(condition)                                                                                             \
    ((condition) ? void()                                                                                              \
                 : throw std::runtime_error{__FILE__ ":" + std::to_string(__LINE__) + ": " #condition ": " +           \
                                            std::strerror(errno)})
#define CHECK_ERRNO(expected, call) LONGS_EQUAL(expected, (call) == 0 ? 0 : errno)

namespace rig {

constexpr int patience_ms = 30000;

struct Address : sockaddr_in {
    // The device's, by default.
    explicit Address(uint16_t port = 0, const char* host = std::getenv("LAB_ADDR"))
        : sockaddr_in{AF_INET, htons(port), {inet_addr(host != nullptr ? host : "127.0.0.1")}}
    {
    }
    operator sockaddr*() { return reinterpret_cast<sockaddr*>(static_cast<sockaddr_in*>(this)); }
};

inline bool is_readable(int fd, int wait_ms = 0)
{
    pollfd wanted{.fd = fd, .events = POLLIN};
    return poll(&wanted, 1, wait_ms) == 1;
}

// One that has been acknowledged.
struct Event : rdma_cm_event {
    std::string data;
};

struct Channel {
    Channel() { REQUIRE(native != nullptr); }
    Channel(const Channel&) = delete;
    ~Channel() { rdma_destroy_event_channel(native); }

    Event expect(rdma_cm_event_type type, int status = 0) const
    {
        rdma_cm_event* taken = nullptr;
        REQUIRE(is_readable(native->fd, patience_ms) && rdma_get_cm_event(native, &taken) == 0);
        const auto* data = static_cast<const char*>(taken->param.conn.private_data);
        Event event{*taken, {data, data + taken->param.conn.private_data_len}};
        rdma_ack_cm_event(taken);
        if (event.event != type || event.status != status)
            throw std::runtime_error{std::string{rdma_event_str(event.event)} + " with " +
                                     std::to_string(event.status) + " came for " + rdma_event_str(type)};
        return event;
    }

    rdma_event_channel* native = rdma_create_event_channel();
};

// An id with a channel of its own and, once it needs one, a queue pair.
struct End {
    explicit End(rdma_port_space space = RDMA_PS_TCP)
    {
        REQUIRE(rdma_create_id(channel.native, &id, this, space) == 0);
    }
    explicit End(const Event& request) : id{request.id} { REQUIRE(rdma_migrate_id(id, channel.native) == 0); }
    ~End() { destroy(); }

    void destroy()
    {
        if (memory != nullptr)
            ibv_dereg_mr(memory);
        if (id != nullptr && id->qp != nullptr)
            rdma_destroy_qp(id);
        if (id != nullptr)
            rdma_destroy_id(id);
        memory = nullptr;
        id = nullptr;
    }

    uint16_t listen(int backlog = 0)
    {
        REQUIRE(rdma_bind_addr(id, Address{}) == 0 && rdma_listen(id, backlog) == 0);
        return ntohs(rdma_get_src_port(id));
    }

    void route(uint16_t port)
    {
        REQUIRE(rdma_resolve_addr(id, nullptr, Address{port}, patience_ms) == 0);
        channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        REQUIRE(rdma_resolve_route(id, patience_ms) == 0);
        channel.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    }

    void make_queue_pair(ibv_cq* queue = nullptr)
    {
        ibv_qp_init_attr wanted{
            .send_cq = queue, .recv_cq = queue, .cap = {8, 8, 1, 1, 64}, .qp_type = id->qp_type, .sq_sig_all = 1};
        REQUIRE(rdma_create_qp(id, nullptr, &wanted) == 0);
        memory = ibv_reg_mr(id->pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE);
        REQUIRE(memory != nullptr);
        post_receive();
    }

    void call(uint16_t port, rdma_conn_param offer = {.retry_count = 6, .rnr_retry_count = 7})
    {
        route(port);
        make_queue_pair();
        REQUIRE(rdma_connect(id, &offer) == 0);
    }

    void accept(rdma_conn_param offer = {.rnr_retry_count = 7})
    {
        make_queue_pair();
        offer.qp_num = id->qp->qp_num;
        REQUIRE(rdma_accept(id, &offer) == 0);
    }

    void post_receive()
    {
        ibv_sge segment{reinterpret_cast<uintptr_t>(buffer), sizeof buffer, memory->lkey};
        ibv_recv_wr request{.sg_list = &segment, .num_sge = 1}, *refused = nullptr;
        REQUIRE(ibv_post_recv(id->qp, &request, &refused) == 0);
    }

    void post_send(const std::string& text, ibv_send_wr request = {})
    {
        ibv_sge segment{reinterpret_cast<uintptr_t>(text.data()), static_cast<uint32_t>(text.size()), 0};
        request.sg_list = &segment;
        request.num_sge = 1;
        request.opcode = IBV_WR_SEND;
        request.send_flags = IBV_SEND_INLINE;
        ibv_send_wr* refused = nullptr;
        REQUIRE(ibv_post_send(id->qp, &request, &refused) == 0);
    }

    ibv_wc_status send(const std::string& text)
    {
        post_send(text);
        return completion(id->send_cq).status;
    }

    ibv_wc_status send(const std::string& text, rdma_ud_param way)
    {
        ibv_send_wr request{};
        request.wr.ud = {ibv_create_ah(id->pd, &way.ah_attr), way.qp_num, way.qkey};
        REQUIRE(request.wr.ud.ah != nullptr);
        post_send(text, request);
        const ibv_wc_status status = completion(id->send_cq).status;
        ibv_destroy_ah(request.wr.ud.ah);
        return status;
    }

    std::string receive()
    {
        const ibv_wc done = completion(id->recv_cq);
        REQUIRE(done.status == IBV_WC_SUCCESS);
        std::string text{buffer + (id->qp_type == IBV_QPT_UD ? sizeof(ibv_grh) : 0), buffer + done.byte_len};
        post_receive();
        return text;
    }

    static ibv_wc completion(ibv_cq* queue)
    {
        for (ibv_wc done{};;) {
            ibv_req_notify_cq(queue, 0); // which fails once the device has gone
            if (ibv_poll_cq(queue, 1, &done) == 1)
                return done;
            void* context = nullptr;
            REQUIRE(is_readable(queue->channel->fd, patience_ms) &&
                    ibv_get_cq_event(queue->channel, &queue, &context) == 0);
            ibv_ack_cq_events(queue, 1);
        }
    }

    Channel channel;
    rdma_cm_id* id = nullptr;
    ibv_mr* memory = nullptr;
    char buffer[256];
};

struct Pair {
    Pair() : passive{request()}
    {
        passive.accept();
        active.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        passive.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    }

    void check_traffic(const std::string& text = "hello")
    {
        REQUIRE(active.send(text) == IBV_WC_SUCCESS && passive.receive() == text);
        REQUIRE(passive.send(text + " back") == IBV_WC_SUCCESS && active.receive() == text + " back");
    }

    Event request()
    {
        active.call(listener.listen());
        return listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    }

    End listener, active, passive;
};

} // namespace rig
