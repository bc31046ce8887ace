// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our own client and server, as the tests drive them.
#pragma once

#include "os/os.h"
#include "rdmaport/rpc.h"
#include "tests/rpcib/data.h"

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "tests/support/test_loop.h"

namespace rp::test {

struct TestCall {
    rp_rpc_call call{};
    Data head;
    Data item;
    Data tail;
    Data result;
    Data reply; // flat
    bool was_placed = false;
    int completions = 0;
    std::function<void()> then;

    // A flat call.
    explicit TestCall(Data flat, uint32_t max_reply_bytes = 0);
    // An echo of `payload`, which may be placed both ways.
    TestCall(uint32_t xid, Data payload);
    TestCall(const TestCall&) = delete;

    rp_status wait(TestLoop& loop);
    Data echo() const { return xdr(reply_header(word_at(head, 0)), opaque(item)); }
};

// Replies with the call's arguments. If they start with a whole opaque, that is the item.
rp_status reply_with_echo(rp_rpc_request* request);
rp_status reply_with(rp_rpc_request* request, const Data& flat);

// What both ends have: a record of events, and of requests, which are echoed unless `handler` says otherwise.
struct End {
    TestLoop& loop;
    rp_rpc_conn* conn = nullptr; // a server's latest
    std::vector<rp_rpc_event> events;
    std::vector<Data> calls;
    std::deque<rp_rpc_request*> held;
    std::function<void(rp_rpc_request*)> handler = reply_with_echo;
    std::function<void(const rp_rpc_event&)> on_event;

    explicit End(TestLoop& test_loop) : loop{test_loop} {}
    End(const End&) = delete;

    void hold_requests();
    rp_rpc_request* next_held();
    size_t count(rp_rpc_event_type type) const;
    rp_status await(rp_rpc_event_type type, size_t occurrence = 1);
    rp_rpc_info info() const;
    rp_status call(TestCall& test_call);

protected:
    rp_rpc_options wired(rp_rpc_options options, bool takes_requests);
    void discard_held();
};

struct Server : End {
    rp_rpc_server* server = nullptr;
    rp_addr addr{};

    explicit Server(TestLoop& test_loop, rp_rpc_options options = {}, const rp_addr& local = address("127.0.0.1"));
    ~Server() { close(); }
    void close();
};

struct Client : End {
    Client(TestLoop& test_loop, const rp_addr& server, rp_rpc_options options = {}, bool has_backchannel = false);
    ~Client() { close(); }
    void close();
};

// Keeps what a loop logs, for as long as it lives.
class Log : public os_env_ops {
public:
    explicit Log(rp_loop* loop);
    Log(const Log&) = delete;
    ~Log() { env_->ops = real_; }

    size_t count(std::string_view words) const;

    mutable std::vector<std::string> lines;

private:
    os_env* env_;
    const os_env_ops* real_;
};

// A test's ends and peers are its locals, and have closed by the time the loop is checked for leaks.
struct RpcTest : Utest {
    std::unique_ptr<TestLoop> owned_loop = std::make_unique<TestLoop>();
    TestLoop& loop = *owned_loop;

    rp_status parting_status = RP_OK;

    void teardown() override { CHECK_STATUS(parting_status, rp_loop_destroy(loop)); }
};

} // namespace rp::test
