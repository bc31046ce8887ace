// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/rdsv3/lab/agent.h"

#include "core/text/text.h"
#include "core/util/assert.h"
#include "core/util/callbacks.h"
#include "rdmaport/rds.h"
#include "tests/rdsv3/lab/orders.h"

using namespace rp;
using namespace rds_lab;

namespace {

constexpr uint32_t misalignment = 1234;
constexpr uint32_t flood_bytes = 1000;

rp_status parse_node(const char* text, rp_addr& addr)
{
    RP_TRY(rp_addr_parse(text, 0, &addr));
    addr.port = addr.family == RP_IPV6 ? RP_RDS_CM_PORT_IPV6 : RP_RDS_CM_PORT;
    return RP_OK;
}

rp_rds_message reply_to(const rp_rds_datagram& datagram, const void* data, size_t bytes)
{
    return {.size = sizeof(rp_rds_message), .port = datagram.port, .node = datagram.node, .data = data, .bytes = bytes};
}

// Obeys one order at a time.
class Agent : Pinned {
public:
    Agent(rp_loop* loop, const rp_addr& local, const rp_addr& first_call)
        : loop_{loop}, local_{local}, linux_{first_call}
    {
    }

    static void start(rp_waiter* waiter, void* context)
    {
        auto& self = *static_cast<Agent*>(context);
        self.waiter_ = waiter;
        self.check(self.open());
    }

private:
    rp_status open()
    {
        RP_TRY(echoed_.allocate(loop_, max_bytes));
        RP_TRY(exposed_.allocate(loop_, misalignment + max_bytes));
        const rp_rds_node_options node{.size = sizeof node, .local = local_};
        RP_TRY(rp_rds_node_create(loop_, &node, &node_));

        rp_rds_socket_options options{.size = sizeof options, .port = sink_port, .receive_bytes = 20000};
        RP_TRY(rp_rds_open(node_, &options, &sink_));
        options = {.size = sizeof options,
                   .port = slow_port,
                   .receive_bytes = 1,
                   .overflow_bytes = 1,
                   .handler = method<&Agent::on_slow_event>,
                   .context = this};
        RP_TRY(rp_rds_open(node_, &options, &slow_));
        options = {.size = sizeof options, .port = order_port, .handler = method<&Agent::on_orders>, .context = this};
        RP_TRY(rp_rds_open(node_, &options, &orders_));
        options.handler = method<&Agent::on_echo>;
        rp_rds_socket* echo = nullptr;
        for (options.port = first_echo_port; options.port < first_echo_port + echo_ports; ++options.port)
            RP_TRY(rp_rds_open(node_, &options, &echo));
        rp_log(RP_LOG_INFO, "rds agent: listening");
        return linux_.family != 0 ? send(RP_RDS_PING_PORT, nullptr, 0) : RP_OK;
    }

    void check(rp_status status)
    {
        if (status != RP_OK)
            finish(status);
    }

    void finish(rp_status status)
    {
        delay_.stop();
        rp_rds_node_destroy(std::exchange(node_, nullptr));
        if (waiter_ != nullptr)
            rp_waiter_finish(std::exchange(waiter_, nullptr), status);
    }

    // A datagram stays queued until its echo has been taken.
    void on_echo(const rp_rds_event* event)
    {
        rp_rds_datagram datagram{.size = sizeof datagram};
        while (rp_rds_receive(event->socket, echoed_.data(), max_bytes, RP_RDS_PEEK, &datagram) == RP_OK) {
            const rp_rds_message echo = reply_to(datagram, echoed_.data(), datagram.bytes);
            const rp_status status = rp_rds_send(event->socket, &echo);
            if (status == RP_E_AGAIN || status == RP_E_CONGESTED)
                return;
            if (status != RP_OK || rp_rds_receive(event->socket, nullptr, 0, 0, &datagram) != RP_OK)
                return finish(RP_E_STATE);
        }
    }

    void on_slow_event(const rp_rds_event*) { delay_.start(RP_SECOND); }

    void echo_late()
    {
        const rp_rds_event event{.socket = slow_};
        on_echo(&event);
    }

    uint64_t count_overflows() const
    {
        uint32_t index = 0;
        while (!same_text(rp_counter_name(index), "rds_overflows"))
            ++index;
        return rp_counter_value(loop_, index);
    }

    void on_orders(const rp_rds_event* event)
    {
        if (order_.kind == Kind::quit && (event->flags & RP_RDS_DRAINED) != 0)
            return finish(RP_OK);
        if (is_flooding_ && (event->flags & RP_RDS_DRAINED) != 0)
            check(flood());
        if (node_ != nullptr && (event->flags & RP_RDS_UNCONGESTED) != 0)
            check(answer(event->uncongested_ports));
        Order order{};
        rp_rds_datagram datagram{.size = sizeof datagram};
        while (node_ != nullptr && rp_rds_receive(orders_, &order, sizeof order, 0, &datagram) == RP_OK)
            check(datagram.port == RP_RDS_PING_PORT ? on_pong() : obey(order, datagram));
    }

    rp_status on_pong()
    {
        rp_log(RP_LOG_INFO, "rds agent: Linux answered a ping");
        return asker_port_ != 0 ? answer(0) : RP_OK;
    }

    rp_status obey(const Order& order, const rp_rds_datagram& datagram)
    {
        if (order.kind == Kind::used)
            return RP_OK;
        if (datagram.full_bytes != sizeof order || order.bytes > max_bytes)
            return RP_E_PROTOCOL;
        order_ = order;
        linux_ = datagram.node;
        asker_port_ = datagram.port;
        switch (order.kind) {
        case Kind::ping:
            return send(RP_RDS_PING_PORT, nullptr, 0);
        case Kind::offer_read:
        case Kind::offer_write:
            fill(memory(), order.bytes, order.value);
            return offer(order.kind == Kind::offer_read ? RP_RDS_READ : RP_RDS_WRITE, nullptr);
        case Kind::write:
        case Kind::read:
        case Kind::write_and_offer:
            return transfer(datagram.cookie);
        case Kind::drain:
            return answer(drain());
        case Kind::flood:
            flooded_ = 0;
            is_flooding_ = true;
            return flood();
        case Kind::count_connects:
            return count_connects();
        case Kind::count_overflows:
            return answer(count_overflows());
        case Kind::reset:
            rp_rds_reset(node_, nullptr);
            return answer(0);
        default:
            return answer(0);
        }
    }

    uint8_t* memory() { return exposed_.data() + misalignment; }

    rp_status offer(uint32_t access, const rp_rds_transfer* after)
    {
        const rp_rds_region_options options{sizeof options, access | RP_RDS_USE_ONCE, memory(),
                                            order_.bytes,   method<&Agent::on_done>,  this};
        rp_rds_region* region = nullptr;
        RP_TRY(rp_rds_region_create(orders_, &options, &region));
        return send(asker_port_, &order_, sizeof order_, region, after);
    }

    rp_status transfer(uint64_t cookie)
    {
        fill(memory(), order_.bytes, order_.value);
        const uint32_t flags = order_.kind == Kind::read ? RP_RDS_READ | RP_RDS_FENCE : uint32_t{RP_RDS_WRITE};
        const rp_rds_transfer request{sizeof request,          flags, cookie, order_.offset, memory(), order_.bytes,
                                      method<&Agent::on_done>, this};
        if (order_.kind == Kind::write_and_offer)
            return offer(RP_RDS_READ, &request);
        return send(asker_port_, &order_, sizeof order_, nullptr, &request);
    }

    void on_done(rp_status status)
    {
        if (node_ != nullptr)
            check(answer(hash(memory(), order_.bytes), status));
    }

    uint64_t drain()
    {
        uint64_t in_order = 0;
        uint64_t number = 0;
        rp_rds_datagram datagram{.size = sizeof datagram};
        while (rp_rds_receive(sink_, &number, sizeof number, 0, &datagram) == RP_OK)
            in_order += number == in_order ? 1 : 0;
        return in_order;
    }

    // One at a time, each when the last has been acknowledged.
    rp_status flood()
    {
        copy_bytes(echoed_.data(), &flooded_, sizeof flooded_);
        const rp_status status = send(static_cast<uint32_t>(order_.value), echoed_.data(), flood_bytes);
        if (status == RP_E_CONGESTED) {
            is_flooding_ = false;
            return answer(flooded_);
        }
        ++flooded_;
        return status;
    }

    rp_status count_connects()
    {
        rp_rds_peer_info peer{.size = sizeof peer};
        RP_TRY(rp_rds_peer_next(node_, nullptr, &peer));
        return answer(peer.connects, peer.uses_credits == 0 && peer.version == 0x0301 ? RP_OK : RP_E_VERSION);
    }

    rp_status answer(uint64_t value, rp_status status = RP_OK)
    {
        const Order reply{.kind = order_.kind, .status = status, .value = value};
        return send(asker_port_, &reply, sizeof reply);
    }

    rp_status send(uint32_t port, const void* data, size_t bytes, rp_rds_region* region = nullptr,
                   const rp_rds_transfer* after = nullptr)
    {
        const rp_rds_message message{sizeof message, port, linux_, {}, data, bytes, region, after};
        return rp_rds_send(orders_, &message);
    }

    rp_loop* loop_;
    rp_waiter* waiter_ = nullptr;
    rp_addr local_;
    rp_addr linux_;
    Array<uint8_t> echoed_;
    Array<uint8_t> exposed_;
    rp_rds_node* node_ = nullptr;
    rp_rds_socket* orders_ = nullptr;
    rp_rds_socket* sink_ = nullptr;
    rp_rds_socket* slow_ = nullptr;
    Timer delay_{loop_, method<&Agent::echo_late>, this};
    Order order_{};
    uint32_t asker_port_ = 0;
    bool is_flooding_ = false;
    uint64_t flooded_ = 0;
};

} // namespace

rp_status rds_agent_run(const char* provider, const char* local, const char* first_call)
{
    rp_addr ours{};
    rp_addr theirs{};
    RP_TRY(parse_node(local, ours));
    if (*first_call != '\0')
        RP_TRY(parse_node(first_call, theirs));
    const rp_loop_options options{.size = sizeof options, .provider = provider, .trace = [](void*, const char* line) {
                                      rp_log(RP_LOG_INFO, line);
                                  }};
    rp_loop* loop = nullptr;
    RP_TRY(rp_loop_create(&options, &loop));

    auto* agent = create<Agent>(loop, loop, ours, theirs);
    const rp_status status = agent != nullptr ? rp_loop_await(loop, Agent::start, agent) : RP_E_NO_MEMORY;
    // This first attempt only waits for the node's last callbacks, since the agent's own memory keeps the loop busy.
    if (agent != nullptr && rp_loop_destroy(loop) == RP_E_BUSY)
        destroy(loop, agent);
    const rp_status leaks = rp_loop_destroy(loop);
    return status != RP_OK ? status : leaks;
}
