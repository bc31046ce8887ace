// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdma_cm's events, errnos and attributes.
#include <bit>
#include <list>

#include "tests/run/rig.h"

#include <fcntl.h>
#include <unistd.h>

using namespace rig;

namespace {

constexpr int no_such_service = 8, by_consumer = 28, unsupported_option = 35;

std::string padded(std::string text, size_t bytes)
{
    text.resize(bytes);
    return text;
}

ibv_qp_attr attributes_of(const End& end)
{
    ibv_qp_attr attributes{};
    ibv_qp_init_attr first{};
    REQUIRE(ibv_query_qp(end.id->qp, &attributes, 2 * IBV_QP_DEST_QPN - 1, &first) == 0);
    return attributes;
}

int set_option(const End& end, int name, auto value)
{
    return rdma_set_option(end.id, RDMA_OPTION_ID, name, &value, sizeof value);
}

} // namespace

TEST_GROUP(cm){};

TEST(cm, each_side_hears_the_others_offer)
{
    End listener, active;
    const uint16_t port = listener.listen();
    CHECK_ERRNO(0, set_option(active, RDMA_OPTION_ID_TOS, uint8_t{32}));
    CHECK_ERRNO(0, set_option(active, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{14}));
    active.call(port, {"request", 7, 4, 3, 1, 5, 6});
    const Event request = listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    POINTERS_EQUAL(listener.id, request.listen_id);
    CHECK(padded("request", 56) == request.data);
    LONGS_EQUAL(3, request.param.conn.responder_resources);
    LONGS_EQUAL(4, request.param.conn.initiator_depth);
    LONGS_EQUAL(active.id->qp->qp_num, request.param.conn.qp_num);

    End passive{request};
    MEMCMP_EQUAL(rdma_get_local_addr(active.id), rdma_get_peer_addr(passive.id), sizeof(sockaddr_in));
    MEMCMP_EQUAL(static_cast<sockaddr*>(Address{port}), rdma_get_local_addr(passive.id), sizeof(sockaddr_in));
    passive.accept({"reply", 5, 2, 1, 1, 0, 3});
    CHECK(padded("reply", 196) == active.channel.expect(RDMA_CM_EVENT_ESTABLISHED).data);
    passive.channel.expect(RDMA_CM_EVENT_ESTABLISHED);

    const ibv_qp_attr caller = attributes_of(active), callee = attributes_of(passive);
    LONGS_EQUAL(2, caller.max_rd_atomic);
    LONGS_EQUAL(1, caller.max_dest_rd_atomic);
    LONGS_EQUAL(3, caller.rnr_retry);
    LONGS_EQUAL(6, callee.rnr_retry);
    LONGS_EQUAL(5, callee.retry_cnt);
    LONGS_EQUAL(14, caller.timeout);
    LONGS_EQUAL(32, callee.ah_attr.grh.traffic_class);
    LONGS_EQUAL(caller.sq_psn, callee.rq_psn);
    LONGS_EQUAL(caller.path_mtu, active.id->route.path_rec->mtu);
}

TEST(cm, a_disconnect_reaches_both_and_ends_with_time_wait)
{
    Pair pair;
    pair.check_traffic();
    CHECK_ERRNO(EISCONN, rdma_notify(pair.passive.id, IBV_EVENT_COMM_EST));
    CHECK_ERRNO(0, rdma_disconnect(pair.active.id));
    pair.passive.channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    LONGS_EQUAL(IBV_QPS_RTS, attributes_of(pair.passive).qp_state);
    CHECK_ERRNO(0, rdma_disconnect(pair.passive.id));
    pair.active.channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    for (End* end : {&pair.active, &pair.passive}) {
        LONGS_EQUAL(IBV_WC_WR_FLUSH_ERR, End::completion(end->id->recv_cq).status);
        end->channel.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
        CHECK_ERRNO(0, rdma_disconnect(end->id));
        CHECK_FALSE(is_readable(end->channel.native->fd));
    }
}

TEST(cm, destroying_an_id_disconnects_it)
{
    Pair pair;
    pair.passive.destroy();
    pair.active.channel.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(cm, each_refusal_has_its_reason)
{
    End listener, bound, early, rejected, unsupported, dropped, unheard;
    CHECK_ERRNO(0, rdma_bind_addr(bound.id, Address{}));
    early.call(ntohs(rdma_get_src_port(bound.id)));
    early.channel.expect(RDMA_CM_EVENT_REJECTED, no_such_service);

    const uint16_t port = listener.listen();
    const auto request_of = [&](End& active) {
        active.call(port);
        return listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    };
    End passive{request_of(rejected)};
    CHECK_ERRNO(EINVAL, rdma_reject(passive.id, padded("", 149).data(), 149));
    CHECK_ERRNO(0, rdma_reject(passive.id, "no", 2));
    CHECK(padded("no", 148) == rejected.channel.expect(RDMA_CM_EVENT_REJECTED, by_consumer).data);
    CHECK_ERRNO(0, rdma_reject_ece(End{request_of(unsupported)}.id, nullptr, 0));
    unsupported.channel.expect(RDMA_CM_EVENT_REJECTED, unsupported_option);
    End{request_of(dropped)}.destroy();
    dropped.channel.expect(RDMA_CM_EVENT_REJECTED, by_consumer);

    unheard.call(port);
    CHECK(is_readable(listener.channel.native->fd, patience_ms));
    listener.destroy();
    CHECK_FALSE(is_readable(listener.channel.native->fd));
    unheard.channel.expect(RDMA_CM_EVENT_REJECTED, by_consumer);
}

// Without a queue pair of librdmacm's, the program sees each step.
TEST(cm, a_program_can_take_the_steps_itself)
{
    End listener, active;
    active.route(listener.listen());
    ibv_ece sent{0x123456, 0x42}, heard{};
    rdma_conn_param offer{.qp_num = 0x4242};
    CHECK_ERRNO(0, rdma_set_local_ece(active.id, &sent));
    CHECK_ERRNO(0, rdma_connect(active.id, &offer));
    End passive{listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
    CHECK_ERRNO(0, rdma_get_remote_ece(passive.id, &heard));
    CHECK(heard.vendor_id == sent.vendor_id && heard.options == sent.options);

    int mask = 0;
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
    CHECK_ERRNO(EINVAL, rdma_init_qp_attr(active.id, &attributes, &mask));
    offer.qp_num = 0x4343;
    CHECK_ERRNO(0, rdma_accept(passive.id, &offer));
    active.channel.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
    CHECK_ERRNO(0, rdma_init_qp_attr(active.id, &attributes, &mask));
    LONGS_EQUAL(0x4343, attributes.dest_qp_num);
    CHECK_ERRNO(0, rdma_notify(passive.id, IBV_EVENT_COMM_EST));
    passive.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    CHECK_ERRNO(0, rdma_establish(active.id));
    active.destroy();
    passive.channel.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(cm, a_caller_that_goes_before_it_confirms_has_rejected)
{
    End listener, active;
    active.route(listener.listen());
    rdma_conn_param offer{.qp_num = 0x4444};
    CHECK_ERRNO(0, rdma_connect(active.id, &offer));
    End passive{listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
    passive.accept();
    active.channel.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
    active.destroy();
    passive.channel.expect(RDMA_CM_EVENT_REJECTED, by_consumer);
}

TEST(cm, only_ours_a_listener_may_be_a_moment_late)
{
    End listener, active;
    CHECK_ERRNO(0, rdma_bind_addr(listener.id, Address{}));
    active.call(ntohs(rdma_get_src_port(listener.id)));
    CHECK_ERRNO(0, rdma_listen(listener.id, 0));
    End{listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)}.destroy();
}

TEST(cm, only_ours_a_server_that_has_answered_may_bind_its_port_anew)
{
    End first, second, listener, again;
    const uint16_t port = listener.listen();
    first.call(port);
    End passive{listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)};
    passive.accept();
    first.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    passive.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    passive.destroy();
    listener.destroy();

    second.call(port);
    CHECK_ERRNO(0, rdma_bind_addr(again.id, Address{port}));
    CHECK_ERRNO(0, rdma_listen(again.id, 0));
    End{again.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)}.destroy();
}

TEST(cm, callers_past_the_backlog_wait)
{
    End listener, callers[3];
    const uint16_t port = listener.listen(1);
    for (End& caller : callers)
        caller.call(port);
    std::list<End> accepted;
    while (accepted.size() < std::size(callers))
        accepted.emplace_back(listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)).accept();
    for (const End& caller : callers)
        caller.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST(cm, ports_follow_the_kernels_rules)
{
    End holder, same, wildcard, datagrams{RDMA_PS_UDP}, foreign;
    const uint16_t port = holder.listen();
    CHECK(holder.id->verbs != nullptr);
    CHECK_ERRNO(EINVAL, rdma_bind_addr(holder.id, Address{}));
    CHECK_ERRNO(EINVAL, rdma_listen(holder.id, 0));
    CHECK_ERRNO(EADDRINUSE, rdma_bind_addr(same.id, Address{port}));
    CHECK_ERRNO(EADDRNOTAVAIL, rdma_bind_addr(wildcard.id, (Address{port, "0.0.0.0"})));
    CHECK_ERRNO(0, rdma_bind_addr(datagrams.id, Address{port}));
    CHECK_ERRNO(EADDRNOTAVAIL, rdma_bind_addr(foreign.id, (Address{0, "203.0.113.7"})));
    holder.destroy();
    CHECK_ERRNO(0, rdma_bind_addr(wildcard.id, (Address{port, "0.0.0.0"})));
    CHECK(wildcard.id->verbs == nullptr);
    CHECK_ERRNO(EADDRNOTAVAIL, rdma_bind_addr(same.id, Address{port}));
}

TEST(cm, an_address_can_be_shared_until_one_listens)
{
    End finder, first, second, late;
    const uint16_t port = finder.listen();
    finder.destroy();
    for (const End* end : {&first, &second, &late})
        CHECK_ERRNO(0, set_option(*end, RDMA_OPTION_ID_REUSEADDR, 1));
    CHECK_ERRNO(0, rdma_bind_addr(first.id, Address{port}));
    CHECK_ERRNO(0, rdma_bind_addr(second.id, Address{port}));
    second.destroy();
    CHECK_ERRNO(0, rdma_listen(first.id, 0));
    CHECK_ERRNO(EADDRINUSE, rdma_bind_addr(late.id, Address{port}));
}

TEST(cm, steps_out_of_order_are_refused)
{
    End end, datagrams{RDMA_PS_UDP};
    CHECK_ERRNO(EINVAL, set_option(end, RDMA_OPTION_ID_TOS, 1));
    CHECK_ERRNO(ENOSYS, set_option(end, 99, 1));
    CHECK_ERRNO(EINVAL, set_option(datagrams, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{1}));
    end.route(1);
    CHECK_ERRNO(EINVAL, set_option(end, RDMA_OPTION_ID_AFONLY, 1));
    CHECK_ERRNO(EINVAL, rdma_resolve_route(end.id, patience_ms));
    CHECK_ERRNO(EINVAL, rdma_listen(end.id, 0));
    CHECK_ERRNO(EINVAL, rdma_disconnect(end.id));
    CHECK_ERRNO(EINVAL, rdma_reject(end.id, nullptr, 0));
    CHECK_ERRNO(EINVAL, rdma_join_multicast(end.id, (Address{0, "239.1.2.3"}), nullptr));
    const std::string data(57, 'x');
    rdma_conn_param offer{data.data(), 57};
    CHECK_ERRNO(EINVAL, rdma_connect(end.id, &offer));
}

TEST(cm, events_move_with_their_id)
{
    const Channel other;
    End mover;
    CHECK_ERRNO(0, rdma_resolve_addr(mover.id, nullptr, Address{1}, patience_ms));
    CHECK(is_readable(mover.channel.native->fd, patience_ms));
    CHECK_ERRNO(0, rdma_migrate_id(mover.id, other.native));
    CHECK_FALSE(is_readable(mover.channel.native->fd));
    POINTERS_EQUAL(mover.id, other.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id);
}

TEST(cm, a_datagram_service_is_resolved_or_refused)
{
    End listener{RDMA_PS_UDP}, active{RDMA_PS_UDP}, rejected{RDMA_PS_UDP}, late{RDMA_PS_UDP};
    const uint16_t port = listener.listen();
    active.call(port, {"who", 3});
    const Event request = listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(padded("who", 180) == request.data);
    End passive{request};
    passive.accept({"me", 2});
    const Event reply = active.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    CHECK(padded("me", 136) == reply.data);
    LONGS_EQUAL(RDMA_UDP_QKEY, reply.param.ud.qkey);
    LONGS_EQUAL(IBV_WC_SUCCESS, active.send("datagram", reply.param.ud));
    STRCMP_EQUAL("datagram", passive.receive().c_str());

    rejected.call(port);
    CHECK_ERRNO(0, rdma_reject(End{listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST)}.id, nullptr, 0));
    rejected.channel.expect(RDMA_CM_EVENT_UNREACHABLE, 2);
    listener.destroy();
    late.call(port);
    late.channel.expect(RDMA_CM_EVENT_UNREACHABLE, 1);
}

TEST(cm, each_member_of_a_group_gets_its_datagrams)
{
    End members[2]{End{RDMA_PS_UDP}, End{RDMA_PS_UDP}};
    Address group{0, "239.1.2.3"};
    Event joined;
    for (End& member : members) {
        CHECK_ERRNO(0, rdma_bind_addr(member.id, Address{}));
        member.make_queue_pair();
        CHECK_ERRNO(0, rdma_join_multicast(member.id, group, nullptr));
        joined = member.channel.expect(RDMA_CM_EVENT_MULTICAST_JOIN);
    }
    LONGS_EQUAL(IBV_WC_SUCCESS, members[1].send("to all", joined.param.ud));
    STRCMP_EQUAL("to all", members[0].receive().c_str());
    for (End& member : members)
        CHECK_ERRNO(0, rdma_leave_multicast(member.id, group));
}

TEST(cm, malformed_commands_get_the_kernels_errnos)
{
    struct Command {
        uint32_t number;
        uint16_t in, out;
        uint64_t words[3];
    };
    const Channel channel;
    const auto run = [&](const Command& command, size_t bytes = sizeof(Command)) {
        return write(channel.native->fd, &command, bytes) < 0 ? -1 : 0;
    };
    constexpr uint32_t create = 0, destroy = 1, get_event = 12, get_option = 13;
    uint64_t response[64];
    const auto to = reinterpret_cast<uintptr_t>(response);
    const uint64_t tcp = uint64_t{RDMA_PS_TCP} << (std::endian::native == std::endian::big ? 48 : 0);
    CHECK_ERRNO(EINVAL, run({create}, 7));
    CHECK_ERRNO(EINVAL, run({99, 24}));
    CHECK_ERRNO(EINVAL, run({create, 25, 4}));
    CHECK_ERRNO(ENOSYS, run({get_option, 24}));
    CHECK_ERRNO(EINVAL, run({create, 24, 4, {1, to, 0}}));
    CHECK_ERRNO(ENOSPC, run({create, 24, 3, {1, to, tcp}}));
    CHECK_ERRNO(EFAULT, run({create, 24, 4, {1, 8, tcp}}));
    CHECK_ERRNO(ENOENT, run({destroy, 16, 4, {to, UINT64_MAX}}));
    CHECK_ERRNO(ENOSPC, run({get_event, 8, 16, {to}}));
    fcntl(channel.native->fd, F_SETFL, O_NONBLOCK);
    CHECK_ERRNO(EAGAIN, run({get_event, 8, sizeof response, {to}}));
}

// It needs --faults remove-device.
TEST_GROUP(removal){};

TEST(removal, each_id_of_the_device_is_told_and_can_only_be_destroyed)
{
    End wildcard, late;
    CHECK_ERRNO(0, rdma_listen(wildcard.id, 0));
    Pair pair;
    for (int left = 100000; left != 0 && pair.active.send("again") == IBV_WC_SUCCESS; --left)
        pair.passive.receive();
    for (End* end : {&pair.listener, &pair.active, &pair.passive}) {
        end->channel.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
        CHECK_ERRNO(ENXIO, rdma_listen(end->id, 0));
    }
    CHECK_FALSE(is_readable(wildcard.channel.native->fd));
    CHECK_ERRNO(ENODEV, rdma_bind_addr(late.id, Address{}));
    CHECK_ERRNO(0, rdma_resolve_addr(late.id, nullptr, Address{1}, patience_ms));
    late.channel.expect(RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
}
