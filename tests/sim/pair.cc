// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/sim/pair.h"

namespace rp::test {
namespace {

void record_event(void* context, const rp_cm_event* event)
{
    Side& side = *static_cast<Side*>(context);
    if (event->type == RP_CM_CONNECT_REQUEST)
        side.id = event->id;
    if (event->id != side.id)
        return;
    side.events.push_back(event->type);
    if (event->destination != nullptr)
        side.destination = *event->destination;
    side.is_over = event->is_final;
    side.final_status = event->status;
}

} // namespace

Pair::Pair(const char* profile, uint64_t seed)
{
    const auto keep_report = [](void* self, const rp_sim_report* report) {
        static_cast<Pair*>(self)->reports_.push_back({report->misuse, report->host, report->wr, report->text});
    };
    const auto keep_line = [](void* self, const char* line) { (static_cast<Pair*>(self)->trace += line) += '\n'; };
    const rp_sim_options options{sizeof options, 0, seed, keep_report, keep_line, this};
    CHECK_OK(rp_sim_create(&options, &sim));
    for (Side* side : {&server, &client}) {
        const auto keep_power = [](void* self, bool is_on) { static_cast<Side*>(self)->power.push_back(is_on); };
        const rp_sim_host_options host{.size = sizeof host, .profile = profile, .power = keep_power, .context = side};
        CHECK_OK(rp_sim_add_host(sim, &host, &side->host));
        CHECK_OK(rp_sim_add_loop(side->host, &side->loop));
    }
}

void Pair::request(bool is_datagram)
{
    const auto create = is_datagram ? rp_cm_create_datagram : rp_cm_create;
    const rp_addr address = rp_sim_address(server.host, 0, RP_IPV4, 7);
    CHECK_OK(create(server.loop, record_event, &server, &listener));
    CHECK_OK(rp_cm_bind(listener, &address));
    CHECK_OK(rp_cm_listen(listener, 0));
    CHECK_OK(create(client.loop, record_event, &client, &client.id));
    CHECK_OK(rp_cm_resolve_addr(client.id, &address, 0));
    run_until([&] { return client.saw(RP_CM_ADDR_RESOLVED); });
    CHECK_OK(rp_cm_resolve_route(client.id, 0));
    run_until([&] { return client.saw(RP_CM_ROUTE_RESOLVED); });
    CHECK_OK(rp_cm_connect(client.id, &client.params));
    run_until([&] { return server.id != nullptr; });
}

void Pair::connect(bool is_datagram)
{
    request(is_datagram);
    CHECK_OK(rp_cm_accept(server.id, &server.params));
    run_until([&] { return client.saw(RP_CM_ESTABLISHED) && server.saw(RP_CM_ESTABLISHED); });
}

void Pair::finish()
{
    rp_sim_set_faults(sim, 0);
    for (rp_cm_id* id : {listener, server.id, client.id})
        rp_cm_destroy(id);
    run_for(RP_SECOND);
    for (const Posted& request : requests_)
        CHECK(request.is_done);
    for (const rp_buffer* lent : buffers_)
        rp_buffer_put(lent);
    CHECK_OK(rp_sim_destroy(sim));
    STRCMP_EQUAL("", reports_.empty() ? "" : reports_.front().text.c_str());
}

rp_segment Pair::buffer(Side& side, uint32_t bytes)
{
    const rp_buffer*& lent = buffers_.emplace_back();
    CHECK_OK(rp_buffer_get(rp_cm_device(side.id), bytes, &lent));
    return {lent->mem, lent->addr, bytes};
}

Posted& Pair::prepare(rp_op op, rp_segment segment, uint32_t flags)
{
    Posted& request = requests_.emplace_back();
    request.done = [](rp_wr* wr) { static_cast<Posted*>(wr)->is_done = true; };
    request.op = op;
    request.flags = flags;
    request.segment_count = segment.bytes != 0 ? 1 : 0;
    request.segments[0] = segment;
    request.peer = client.destination;
    request.destination = &request.peer;
    return request;
}

Posted& Pair::post(Side& side, Posted& request)
{
    CHECK_OK(rp_post(side.id, &request));
    return request;
}

Posted& Pair::expose(Side& side, rp_segment segment, uint32_t flags)
{
    Posted& exposure = post(side, prepare(RP_OP_EXPOSE, segment, flags));
    run_until([&] { return exposure.is_done; });
    return exposure;
}

Posted& Pair::aim(Side& side, rp_op op, uint32_t bytes, const Posted& exposure)
{
    Posted& request = prepare(op, buffer(side, bytes));
    request.remote_addr = exposure.remote_addr;
    request.remote_key = exposure.remote_key;
    return post(side, request);
}

void Pair::run_until(std::function<bool()> is_done) const
{
    const auto ask = [](void* condition) { return (*static_cast<std::function<bool()>*>(condition))(); };
    CHECK_OK(rp_sim_run(sim, 100 * RP_SECOND, ask, &is_done));
}

Report Pair::take_report(rp_sim_misuse misuse, const char* words)
{
    run_until([&] { return !reports_.empty(); });
    Report report = reports_.front();
    LONGS_EQUAL_TEXT(1, reports_.size(), report.text.c_str());
    reports_.clear();
    LONGS_EQUAL_TEXT(misuse, report.misuse, report.text.c_str());
    STRCMP_CONTAINS(words, report.text.c_str());
    return report;
}

} // namespace rp::test
