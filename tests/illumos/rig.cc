// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "rdmaport/os.h"

#include "tests/illumos/rig.h"

#include "tests/illumos/model/host.h"

namespace rp::test {

namespace {

constexpr uint32_t buffer_bytes = 2048;

// Threads still run, so there is no unwinding from this.
[[noreturn]] void give_up(const char* why)
{
    std::fprintf(stderr, "%s\n%s%s", why, model_report(), model_log());
    std::abort();
}

} // namespace

void start_model()
{
    const char* first = std::getenv("RDMAPORT_SEED");
    static uint32_t seed = first != nullptr ? std::stoul(first) : 1;
    model_start(seed++);
    rdmaport_time_wait_ms = 0;
}

void stop_model()
{
    model_stop();
    STRCMP_EQUAL("", model_report());
}

void boot(model_driver driver)
{
    start_model();
    model_attach(0, driver);
    model_attach(1, driver);
    LONGS_EQUAL(0, rdmaport_init());
}

void shut_down()
{
    if (rdmaport_fini() != 0)
        give_up("the module would not unload");
    stop_model();
}

bool log_has(std::string_view text)
{
    return std::string_view{model_log()}.find(text) != std::string_view::npos;
}

Rig::Rig()
{
    if (rp_loop_create(nullptr, &loop_) != RP_OK)
        loop_ = nullptr;
}

Rig::~Rig()
{
    if (loop_ == nullptr)
        return;
    call([&] {
        for (End& each : ends_)
            rp_cm_destroy(each.id);
        std::ranges::for_each(srqs_, rp_srq_destroy);
        return RP_OK;
    });
    wait([&] { return std::ranges::none_of(requests_, &Request::pending); });
    call([&] {
        for (const Request& each : requests_)
            rp_buffer_put(each.buffer);
        return RP_OK;
    });
    if (const rp_status status = rp_loop_destroy(loop_); status != RP_OK && status != RP_E_UNDELIVERED)
        give_up("the loop is still busy");
}

rp_status Rig::call(const std::function<rp_status()>& run)
{
    // The caller may enter the loop, whose rules then hold for it.
    std::function<rp_status()> copy = [&] {
        const enum host_context before = std::exchange(*host_context(), HOST_LOOP);
        const rp_status status = run();
        *host_context() = before;
        return status;
    };
    return rp_loop_call(
        loop_, [](void* context) { return (*static_cast<decltype(copy)*>(context))(); }, &copy);
}

void Rig::wait(const std::function<bool()>& done)
{
    std::unique_lock held{lock_};
    if (!changed_.wait_for(held, std::chrono::nanoseconds{patience_ns}, done))
        give_up("the awaited condition never came");
}

void Rig::on_event(void* context, const rp_cm_event* event)
{
    End& end = *static_cast<End*>(context);
    const std::lock_guard held{end.rig.lock_};
    if (event->type == RP_CM_CONNECT_REQUEST) {
        End& server = end.rig.ends_.emplace_back(End{end.rig, event->id, end.is_datagram});
        rp_cm_set_handler(event->id, on_event, &server);
        end.arrivals.push_back(&server);
    } else {
        const auto* data = static_cast<const char*>(event->private_data);
        end.events.push_back({event->type, event->status, {data, data + event->private_data_bytes}});
        if (event->destination != nullptr)
            end.destination = *event->destination;
    }
    end.rig.changed_.notify_all();
}

void Rig::on_done(rp_wr* wr)
{
    Request& request = *static_cast<Request*>(wr->context);
    const std::lock_guard held{request.rig.lock_};
    request.pending = false;
    request.rig.changed_.notify_all();
}

rp_status Rig::create(End& end)
{
    return (end.is_datagram ? rp_cm_create_datagram : rp_cm_create)(loop_, on_event, &end, &end.id);
}

Rig::End& Rig::end(bool is_datagram)
{
    const std::lock_guard held{lock_};
    return ends_.emplace_back(End{*this, nullptr, is_datagram});
}

Event Rig::next(End& end)
{
    wait([&] { return !end.events.empty(); });
    const std::lock_guard held{lock_};
    Event event = end.events.front();
    end.events.pop_front();
    return event;
}

rp_cm_info Rig::query(End& end)
{
    rp_cm_info info{.size = sizeof info};
    call([&] { return rp_cm_query(end.id, &info); });
    return info;
}

rp_status Rig::listen(End& listener, const char* local, rp_addr* bound)
{
    const rp_addr addr = address(local);
    const rp_status result = call([&] {
        rp_status status = create(listener);
        if (status == RP_OK)
            status = rp_cm_bind(listener.id, &addr);
        return status == RP_OK ? rp_cm_listen(listener.id, 0) : status;
    });
    if (result == RP_OK)
        *bound = query(listener).local;
    return result;
}

rp_status Rig::resolve(End& client, const rp_addr& peer, const rp_addr* local)
{
    return call([&] {
        rp_status status = create(client);
        if (status == RP_OK && local != nullptr)
            status = rp_cm_bind(client.id, local);
        return status == RP_OK ? rp_cm_resolve_addr(client.id, &peer, patience_ns) : status;
    });
}

rp_status Rig::request(End& client, const rp_addr& peer, const rp_cm_params* params)
{
    rp_status status = resolve(client, peer);
    if (status == RP_OK)
        status = next(client).status;
    if (status == RP_OK)
        status = call([&] { return rp_cm_resolve_route(client.id, 0); });
    if (status == RP_OK)
        status = next(client).status;
    return status == RP_OK ? call([&] { return rp_cm_connect(client.id, params); }) : status;
}

Rig::End* Rig::arrival(End& listener, End& client)
{
    wait([&] { return !listener.arrivals.empty() || !client.events.empty(); });
    const std::lock_guard held{lock_};
    if (listener.arrivals.empty())
        return nullptr;
    End* server = listener.arrivals.front();
    listener.arrivals.pop_front();
    return server;
}

rp_status Rig::accept(End& server, End& client, rp_srq* srq)
{
    const rp_cm_params params{.size = sizeof params, .srq = srq};
    rp_status status = call([&] { return rp_cm_accept(server.id, &params); });
    if (status == RP_OK)
        status = next(server).status;
    return status == RP_OK ? next(client).status : status;
}

Rig::End* Rig::connect(End& listener, End& client, const rp_addr& peer)
{
    End* server = request(client, peer) == RP_OK ? arrival(listener, client) : nullptr;
    return server != nullptr && accept(*server, client) == RP_OK ? server : nullptr;
}

rp_status Rig::share_receives(End& end, uint32_t depth, rp_srq** srq, std::deque<Request*>* receives)
{
    const rp_status status = call([&] { return rp_srq_create(rp_cm_device(end.id), depth, srq); });
    if (status != RP_OK)
        return status;
    srqs_.push_back(*srq);
    for (uint32_t index = 0; index < depth; ++index) {
        Request& receive = submit(end, {.op = RP_OP_RECEIVE}, *srq);
        if (receives != nullptr)
            receives->push_back(&receive);
    }
    return RP_OK;
}

Rig::Request& Rig::post(End& end, rp_wr wr, const void* data)
{
    return submit(end, wr, nullptr, data);
}

Rig::Request& Rig::repeat(End& end, const rp_wr& earlier)
{
    Request& request = requests_.emplace_back(Request{*this, earlier});
    request.wr.context = &request;
    call([&] {
        const rp_status status = rp_post(end.id, &request.wr);
        request.pending = status == RP_OK;
        if (status != RP_OK)
            request.wr.status = status;
        return status;
    });
    return request;
}

Rig::Request& Rig::submit(End& end, const rp_wr& wr, rp_srq* srq, const void* data)
{
    Request& request = requests_.emplace_back(Request{*this, wr});
    if (wr.destination != nullptr)
        request.destination = *wr.destination;
    if (end.is_datagram)
        request.wr.destination = &request.destination;
    request.wr.done = on_done;
    request.wr.context = &request;
    call([&] {
        rp_status status = RP_OK;
        if (wr.op != RP_OP_REVOKE)
            status = rp_buffer_get(rp_cm_device(end.id), buffer_bytes, &request.buffer);
        if (status == RP_OK && wr.op != RP_OP_REVOKE) {
            request.wr.segment_count = 1;
            request.wr.segments[0] = {request.buffer->mem, request.buffer->addr,
                                      wr.bytes != 0 ? wr.bytes : buffer_bytes};
            if (data != nullptr)
                std::memcpy(request.buffer->addr, data, wr.bytes);
        }
        if (status == RP_OK)
            status = srq != nullptr ? rp_srq_post(srq, &request.wr) : rp_post(end.id, &request.wr);
        request.pending = status == RP_OK;
        if (status != RP_OK)
            request.wr.status = status;
        return status;
    });
    return request;
}

rp_status Rig::finish(Request& request)
{
    wait([&] { return !request.pending; });
    return request.wr.status;
}

void Listening::setup()
{
    boot();
    rig = new Rig;
    listener = &rig->end(is_datagram);
    CHECK_OK(rig->listen(*listener, "192.0.2.1", &addr));
}

void Listening::teardown()
{
    delete rig;
    shut_down();
}

std::pair<Rig::End&, Rig::End&> Listening::connect(Rig::End& to, const rp_addr& peer) const
{
    Rig::End& client = rig->end(is_datagram);
    Rig::End* server = rig->connect(to, client, peer);
    if (server == nullptr)
        give_up("a connection failed");
    return {client, *server};
}

rp_status Listening::attempt(const rp_addr& peer) const
{
    Rig::End& client = rig->end(is_datagram);
    const rp_status status = rig->request(client, peer);
    return status == RP_OK ? rig->next(client).status : status;
}

rp_addr at(const char* text, uint16_t port)
{
    rp_addr result = address(text);
    result.port = port;
    return result;
}

model_wire wire()
{
    model_wire result{};
    model_read_wire(&result);
    return result;
}

void await(const std::function<bool()>& done, const char* what)
{
    const uint64_t deadline_ns = rp_clock_ns() + patience_ns;
    while (!done()) {
        if (rp_clock_ns() > deadline_ns)
            give_up(what);
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
}

void await_call(model_call call, uint32_t count)
{
    await([=] { return model_calls(call) >= count; }, model_call_name(call));
}

} // namespace rp::test
