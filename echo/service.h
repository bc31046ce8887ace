// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a protocol supplies to be an echo service, and the parts that all of them share. Everything runs on the loop.
#pragma once

#include "core/util/assert.h"
#include "core/util/callbacks.h"
#include "core/util/report.h"
#include "echo/echo.h"
#include "rdmaport/dial.h"

// The base of each protocol's server.
struct echo_server : rp::Pinned {
    echo_server(rp_loop* its_loop, rp_callback* its_stop) : loop{its_loop}, stop{its_stop} {}

    rp_loop* const loop;
    rp_callback* const stop; // takes this object, and frees it now or once it has drained
    rp_status status = RP_OK;
    const echo_service* service = nullptr; // of one that others may join
};

namespace rp::echo {

constexpr uint32_t max_clients = 1024; // of one server

struct Order {
    rp_loop* loop;
    echo_job job;
    echo_result* result;
    rp_callback* done;
    void* context;
};

// One payload on its way there and back.
struct Echo {
    uint64_t number;
    uint64_t offset; // in the stream
    uint64_t sent_ns;
    const void* payload;
    uint32_t bytes;
};

// Takes null.
void copy_provider(char (&to)[ECHO_PROVIDER_BYTES], const char* name);
// rp_listen, which also fills in `info`.
rp_status listen_for_echoes(rp_loop* loop, const rp_addr& local, const rp_dial_options& options, rp_listener*& listener,
                            echo_server_info& info);

} // namespace rp::echo

// The base of each protocol's client: it makes the payloads, checks their echoes, and keeps time.
// The protocol calls `connected`, then `load` and `verify` for each echo. Once the job has ended, for whatever reason,
// its `close` runs from a task of its own; it then lets everything drain, and calls `retire`.
struct echo_client : rp::Pinned {
public:
    // Only the first call counts.
    RP_SIDE_PATH void end(rp_status status, const char* problem = nullptr);

    template <class Client>
    static rp_status start(const rp::echo::Order& order, echo_client** started)
    {
        auto* client = rp::create<Client>(order.loop, order);
        const rp_status status = client != nullptr ? client->open() : RP_E_NO_MEMORY;
        if (status == RP_OK)
            *started = client;
        else
            rp::destroy(order.loop, client);
        return status;
    }

protected:
    echo_client(const rp::echo::Order& order, rp_callback* close);

    rp_loop* loop() const { return order_.loop; }
    const echo_job& job() const { return order_.job; }
    bool ended() const { return ended_; }
    void name_provider(const char* name) { rp::echo::copy_provider(order_.result->provider, name); }
    // What a timeout would mean from now on.
    void on_silence(const char* problem, rp_status status = RP_E_TIMEOUT)
    {
        silence_ = problem;
        silence_status_ = status;
    }

    // Fits job().bytes to the connection. False if that ended the job.
    [[nodiscard]] bool connected(uint32_t max_bytes);
    bool wants_more() const { return !ended_ && !exhausted_ && in_flight_ < job().depth; }
    uint32_t payload_room() const { return job().timer == nullptr ? job().bytes : 0; }
    // Where a timed job's payloads lie, once it is connected.
    rp::Bytes text() const { return {text_.data(), text_.size()}; }
    // Sets `echo.payload`, which may lie in the payload_room() bytes at `payload`. False if no echo is due.
    [[nodiscard]] bool load(rp::echo::Echo& echo, void* payload);
    // Fills memory that awaits an echo, so that what an earlier one left there cannot pass for it.
    void spoil(const rp::echo::Echo& echo, void* sink) const;
    void verify(const rp::echo::Echo& echo, rp::ConstBytes returned);

    template <class Client>
    static void retire(Client* client)
    {
        const rp::echo::Order order = client->order_;
        order.result->status = client->outcome_;
        rp::destroy(order.loop, client);
        order.done(order.context);
    }

private:
    void expire() { end(silence_status_, silence_); }
    bool is_sampled(const rp::echo::Echo& echo) const { return job().timer != nullptr && echo.number >= job().depth; }
    void read_clock();
    void forget_time() { knows_time_ = false; }
    RP_SIDE_PATH rp_status produce(const rp::echo::Echo& echo, uint32_t at, void* data, uint32_t& bytes) const;
    RP_SIDE_PATH rp_status compare(const rp::echo::Echo& echo, rp::ConstBytes returned);

    rp::echo::Order order_;
    rp::PeerTimeout deadline_;
    rp::Task close_;
    rp::Task forget_time_;
    rp::Array<uint8_t> expected_;
    rp::Array<uint8_t> text_; // of a timed job
    const char* silence_ = nullptr;
    uint64_t now_ns_ = 0; // of the latest echo's return
    uint64_t restart_ns_ = 0;
    uint64_t next_number_ = 0;
    uint64_t next_offset_ = 0;
    uint32_t in_flight_ = 0;
    rp_status silence_status_ = RP_E_TIMEOUT;
    rp_status outcome_ = RP_OK;
    bool knows_time_ = false;
    bool exhausted_ = false;
    bool ended_ = false;
};

struct echo_service {
    const char* name;
    uint16_t port;
    bool can_be_timed;
    rp_status (*serve)(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info);
    rp_status (*join)(rp_loop* loop, const echo_server& first, echo_server** server); // may be null
    rp_status (*connect)(const rp::echo::Order& order, echo_client** client);
};

namespace rp::echo {

// `open` is Server::listen or Server::join.
template <class Server, class... Parameters, class... Args>
rp_status start_server(rp_loop* loop, echo_server** started, rp_status (Server::*open)(Parameters...), Args&... args)
{
    auto* server = create<Server>(loop, loop);
    if (server == nullptr)
        return RP_E_NO_MEMORY;
    const rp_status status = (server->*open)(args...);
    if (status == RP_OK)
        *started = server;
    else
        server->stop(static_cast<echo_server*>(server));
    return status;
}

// For `stop` and `close`, whose argument is the base and not the protocol's own class.
template <class Base, auto member>
void on_derived(void* base)
{
    (static_cast<typename OwnerOf<decltype(member)>::Type*>(static_cast<Base*>(base))->*member)();
}

rp_status serve_cm(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info);
rp_status join_cm(rp_loop* loop, const echo_server& first, echo_server** server);
rp_status connect_cm(const Order& order, echo_client** client);
rp_status serve_rpc(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info);
rp_status join_rpc(rp_loop* loop, const echo_server& first, echo_server** server);
rp_status connect_rpc(const Order& order, echo_client** client);
rp_status serve_rds(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info);
rp_status connect_rds(const Order& order, echo_client** client);
rp_status serve_send(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info);
rp_status join_send(rp_loop* loop, const echo_server& first, echo_server** server);
rp_status connect_send(const Order& order, echo_client** client);
rp_status serve_p9(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info);
rp_status join_p9(rp_loop* loop, const echo_server& first, echo_server** server);
rp_status connect_p9(const Order& order, echo_client** client);

} // namespace rp::echo
