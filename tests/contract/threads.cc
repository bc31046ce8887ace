// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Requests that reach a connection from other threads, and from interrupts.
#include "rdmaport/cm.h"
#include "tests/contract/bench.h"

#include <algorithm>

namespace rp::contract {
namespace {

// A connection within one loop. Message n of a sender is two bytes: the sender, and n.
class Channel : Pinned {
public:
    static constexpr uint32_t senders = 3, per_sender = 16, messages = senders * per_sender;

    Channel(Bench& bench, rp_loop* own_loop) : t{bench}, loop{own_loop} {}

    void open()
    {
        on_loop([&] {
            rp_addr local = t.config->local;
            local.port = 0;
            rp_cm_info info{.size = sizeof info};
            if (EXPECT_OK(rp_cm_create(loop, on_event, this, &listener_)) && EXPECT_OK(rp_cm_bind(listener_, &local)) &&
                EXPECT_OK(rp_cm_listen(listener_, 0)) && EXPECT_OK(rp_cm_query(listener_, &info)) &&
                EXPECT_OK(rp_cm_create(loop, on_event, this, &client)))
                EXPECT_OK(rp_cm_resolve_addr(client, &info.local, 0));
        });
        if (t.open())
            t.wait_for(settled_, 2);
    }

    void close()
    {
        on_loop([&] {
            for (rp_cm_id** id : {&client, &server_, &listener_})
                rp_cm_destroy(std::exchange(*id, nullptr));
            for (const rp_buffer* buffer : buffers_)
                rp_buffer_put(buffer);
        });
    }

    template <class Body>
    void on_loop(Body body)
    {
        t.on_loop(body, loop);
    }

    rp_wr& message(uint32_t sender, uint32_t number) { return sends_[sender * per_sender + number]; }

    // Any context.
    void submit(uint32_t sender, uint32_t number)
    {
        statuses_[sender * per_sender + number] = rp_submit(client, &message(sender, number));
    }

    void submit_all(uint32_t sender)
    {
        for (uint32_t number = 0; number < per_sender; ++number)
            submit(sender, number);
    }

    uint32_t submitted_with(rp_status status) const { return std::count(statuses_, statuses_ + messages, status); }

    Bench& t;
    rp_loop* const loop;
    rp_cm_id* client = nullptr;
    uint32_t sent = 0, received = 0, client_ends = 0;

private:
    static void on_event(void* context, const rp_cm_event* event)
    {
        auto& self = *static_cast<Channel*>(context);
        Bench& t = self.t;
        if (event->type == RP_CM_ADDR_RESOLVED) {
            self.prepare(event->id, RP_OP_SEND);
            EXPECT_OK(rp_cm_resolve_route(event->id, 0));
        } else if (event->type == RP_CM_ROUTE_RESOLVED) {
            EXPECT_OK(rp_cm_connect(event->id, nullptr));
        } else if (event->type == RP_CM_CONNECT_REQUEST) {
            self.prepare(self.server_ = event->id, RP_OP_RECEIVE);
            EXPECT_OK(rp_cm_accept(event->id, nullptr));
        } else if (event->type == RP_CM_ESTABLISHED) {
            t.raise(self.settled_);
        } else if (event->is_final && event->id == self.client) {
            t.raise(self.client_ends);
        }
    }

    void prepare(rp_cm_id* id, rp_op op)
    {
        const rp_buffer*& buffer = buffers_[op == RP_OP_SEND ? 0 : 1];
        if (!EXPECT_OK(rp_buffer_get(rp_cm_device(id), 64 * messages, &buffer)))
            return;
        for (uint32_t index = 0; index < messages; ++index) {
            uint8_t* bytes = static_cast<uint8_t*>(buffer->addr) + size_t{64} * index;
            rp_wr& wr = op == RP_OP_SEND ? sends_[index] : receives_[index];
            wr.done = op == RP_OP_SEND ? on_sent : on_received;
            wr.context = this;
            wr.op = op;
            wr.segments[wr.segment_count++] = {buffer->mem, bytes, 2};
            if (op == RP_OP_RECEIVE) {
                EXPECT_OK(rp_post(id, &wr));
                continue;
            }
            bytes[0] = index / per_sender;
            bytes[1] = index % per_sender;
            statuses_[index] = RP_E_AGAIN;
        }
    }

    static void on_sent(rp_wr* wr)
    {
        auto& self = *static_cast<Channel*>(wr->context);
        Bench& t = self.t;
        const size_t index = wr - self.sends_;
        EXPECT_EQUAL(index % per_sender, self.next_sent_[index / per_sender]++);
        EXPECT(wr->id == self.client);
        EXPECT_EQUAL(0, t.read(self.client_ends));
        t.raise(self.sent);
    }

    static void on_received(rp_wr* wr)
    {
        auto& self = *static_cast<Channel*>(wr->context);
        Bench& t = self.t;
        if (wr->status != RP_OK)
            return;
        const auto* bytes = static_cast<const uint8_t*>(wr->segments[0].addr);
        if (EXPECT(wr->bytes == 2 && bytes[0] < senders))
            EXPECT_EQUAL(self.next_received_[bytes[0]]++, bytes[1]);
        t.raise(self.received);
    }

    rp_cm_id *listener_ = nullptr, *server_ = nullptr;
    const rp_buffer* buffers_[2] = {};
    uint32_t settled_ = 0, next_sent_[senders] = {}, next_received_[senders] = {};
    rp_status statuses_[messages] = {};
    rp_wr sends_[messages] = {}, receives_[messages] = {};
};

// The channel has a loop of its own, whose end outwaits its requests. That loop asks for a vector beyond any device's.
template <void (*body)(Bench&, Channel&)>
void on_channel(Bench& t)
{
    const rp_loop_options options{.size = sizeof options,
                                  .flags = RP_LOOP_BACKGROUND,
                                  .provider = t.config->provider,
                                  .completion_vector = RP_TIED(100001)};
    rp_loop* loop = nullptr;
    auto* channel = EXPECT_OK(rp_loop_create(&options, &loop)) ? create<Channel>(t.loop, t, loop) : nullptr;
    if (EXPECT(channel != nullptr)) {
        channel->open();
        if (t.open())
            body(t, *channel);
        channel->close();
    }
    const rp_status status = rp_loop_destroy(loop);
    if (EXPECT(status == RP_OK || status == RP_E_UNDELIVERED))
        destroy(t.loop, channel);
}

// The completions take the mutex that the caller holds, so on its thread they would never return.
void entered_send_completes_elsewhere(Bench& t, Channel& channel)
{
    uint32_t posted = 0;
    auto post = [&] {
        rp_wr& wr = channel.message(posted / Channel::per_sender, posted % Channel::per_sender);
        EXPECT_OK(rp_post(channel.client, &wr));
    };
    rp_task task;
    Bench::prepare(task, post);
    const uint64_t entries = Bench::counter(channel.loop, "loop_entries");
    while (posted < Channel::messages && t.open()) {
        t.sleep(2 * RP_MILLISECOND);
        rp_mutex_lock(t.mutex);
        rp_loop_enter(channel.loop, &task);
        rp_mutex_unlock(t.mutex);
        t.wait_for(channel.sent, posted + 1);
        t.wait_for(channel.received, ++posted);
    }
    EXPECT(Bench::counter(channel.loop, "loop_entries") > entries);
}

void submit_from_threads(Bench& t, Channel& channel, bool uses_interrupt)
{
    auto first = [&] { channel.submit_all(0); };
    auto second = [&] { channel.submit_all(1); };
    rp_callback* const third = [](void* context) { static_cast<Channel*>(context)->submit_all(2); };
    t.spawn(0, first);
    t.spawn(1, second);
    uses_interrupt ? t.config->interrupt(third, &channel) : third(&channel);
    t.join();
    EXPECT_EQUAL(Channel::messages, channel.submitted_with(RP_OK));
    t.wait_for(channel.sent, Channel::messages);
    t.wait_for(channel.received, Channel::messages);
}

void submissions_keep_their_order(Bench& t, Channel& channel)
{
    submit_from_threads(t, channel, false);
}

void interrupt_sends(Bench& t, Channel& channel)
{
    if (t.config->interrupt == nullptr)
        return t.skip("this system's runner has no interrupt to offer");
    submit_from_threads(t, channel, true);
}

void submissions_race_with_the_end(Bench& t, Channel& channel)
{
    auto trickle = [&] {
        for (uint32_t number = 0; number < Channel::per_sender; ++number) {
            channel.submit(0, number);
            t.sleep(RP_MICROSECOND << number / 2);
        }
    };
    t.spawn(0, trickle);
    channel.on_loop([&] {
        rp_cm_disconnect(channel.client);
        channel.submit_all(1);
    });
    t.wait_for(channel.client_ends, 1);
    channel.submit_all(2);
    t.join();
    EXPECT(channel.submitted_with(RP_OK) >= Channel::per_sender);
    EXPECT(channel.submitted_with(RP_E_CLOSED) >= Channel::per_sender);
    EXPECT_EQUAL(Channel::messages, channel.submitted_with(RP_OK) + channel.submitted_with(RP_E_CLOSED));
    EXPECT_EQUAL(channel.submitted_with(RP_OK), t.read(channel.sent));
    EXPECT_STATUS(RP_E_FLUSHED, channel.message(1, 0).status);
}

void submissions_outlive_their_id(Bench& t, Channel& channel)
{
    channel.on_loop([&] {
        channel.submit_all(0);
        EXPECT_STATUS(RP_E_BUSY, rp_submit(channel.client, &channel.message(0, 0)));
        EXPECT_STATUS(RP_E_BUSY, rp_post(channel.client, &channel.message(0, 0)));
        rp_cm_destroy(std::exchange(channel.client, nullptr));
    });
    t.wait_for(channel.sent, Channel::per_sender);
    EXPECT_STATUS(RP_E_FLUSHED, channel.message(0, 0).status);
}

constexpr Case threads_table[] = {
    {"threads/entered_send_completes_elsewhere", on_bench<on_channel<entered_send_completes_elsewhere>>},
    {"threads/submissions_keep_their_order", on_bench<on_channel<submissions_keep_their_order>, 2>},
    {"threads/interrupt_sends", on_bench<on_channel<interrupt_sends>, 2>},
    {"threads/submissions_race_with_the_end", on_bench<on_channel<submissions_race_with_the_end>, 1>},
    {"threads/submissions_outlive_their_id", on_bench<on_channel<submissions_outlive_their_id>>},
};

} // namespace

constinit const Table thread_cases{threads_table};

} // namespace rp::contract
