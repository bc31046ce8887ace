// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The provider's table. It turns the core's objects into ours, and lets slow calls take their time.
#include "soft/sim/provider.h"

#include "core/util/assert.h"
#include "soft/sim/host.h"
#include "soft/sim/lists.h"

#include <cstdio>

namespace rp::sim {
namespace {

Host& host_of(const os_device* device)
{
    return env_of(*device->instance).host;
}

Endpoint& endpoint_of(os_ep* ep)
{
    if (state_of<Endpoint>(ep) == nullptr)
        env_of(*ep->instance).host.add_endpoint().attach(*ep);
    return *state_of<Endpoint>(ep);
}

// The world goes on before a slow call has its effect, and again before it returns.
class SlowCall : Pinned {
public:
    explicit SlowCall(const os_instance* instance) : host{env_of(*instance).host} { host.take_time(); }
    ~SlowCall() { host.take_time(); }

    rp_status create() const { return host.suffers(RP_SIM_FAIL_QUEUE) ? RP_E_NO_RESOURCES : RP_OK; }

    Host& host;
};

rp_device_info describe(const Nic& nic)
{
    rp_device_info info = nic.host.profile.describe();
    std::snprintf(info.name, sizeof info.name, "%s%u", nic.host.profile.name, nic.number - 1);
    info.ports = 1;
    info.active_ports = nic.host.is_under(RP_SIM_PARTITION) ? 0 : 1;
    info.serial = static_cast<uint32_t>(nic.device_id);
    return info;
}

rp_status device_list(os_instance* instance, uint32_t index, rp_device_info* info)
{
    const Host& host = env_of(*instance).host;
    if (index >= host.nics.size() || host.nics[index].device_id == 0)
        return RP_E_NO_DEVICE;
    *info = describe(host.nics[index]);
    return RP_OK;
}

rp_status device_open(os_device* device)
{
    const SlowCall call{device->instance};
    const Nic* nic = call.host.nic_with(device->id);
    if (nic == nullptr)
        return RP_E_DEVICE_REMOVED;
    RP_TRY(call.create());
    device->info = describe(*nic);
    device->max_cq_entries = call.host.profile.cq_entries;
    device->overlooks_first_message = call.host.profile.overlooks_first_message;
    device->keeps_unsignalled_memory = call.host.profile.keeps_unsignalled_memory;
    device->page_bytes =
        (device->info.capabilities & (RP_CAN_PAGE_LISTS | RP_CAN_GAPS)) == RP_CAN_PAGE_LISTS ? page_bytes : 0;
    call.host.open_devices.push_back(device);
    return RP_OK;
}

void device_close(os_device* device)
{
    const SlowCall call{device->instance};
    std::erase(call.host.open_devices, device);
}

rp_status cq_create(os_cq* cq)
{
    const SlowCall call{cq->device->instance};
    RP_TRY(call.create());
    state_of<CompletionQueue>(cq) = &call.host.completion_queues.emplace_back(call.host, *cq);
    return RP_OK;
}

void cq_destroy(os_cq* cq)
{
    const SlowCall call{cq->device->instance};
    state_of<CompletionQueue>(cq)->destroy();
}

// A completion may slip in just before.
void cq_arm(os_cq* cq)
{
    host_of(cq->device).preempt();
    state_of<CompletionQueue>(cq)->arm();
}

rp_status srq_create(os_srq* srq)
{
    const SlowCall call{srq->device->instance};
    RP_TRY(call.create());
    state_of<ReceiveQueue>(srq) = &call.host.shared_queues.emplace_back();
    return RP_OK;
}

void srq_destroy(os_srq* srq)
{
    const SlowCall call{srq->device->instance};
    state_of<ReceiveQueue>(srq)->posted.clear();
}

rp_status srq_post(os_srq* srq, rp_wr* batch)
{
    return state_of<ReceiveQueue>(srq)->post(host_of(srq->device), nullptr, batch, srq->depth);
}

rp_status mem_map(os_mem* mem)
{
    Host& host = host_of(mem->device);
    if (host.suffers(RP_SIM_FAIL_REGISTRATION))
        return host.sim.random.one_in(2) ? RP_E_NO_RESOURCES : RP_E_LOCKED_MEMORY;
    Mapping& mapping = *host.mappings.emplace_back(std::make_shared<Mapping>(host, *mem));
    mapping.place = std::prev(host.mappings.end());
    mapping_of(*mem) = &mapping;
    return RP_OK;
}

void mem_unmap(os_mem* mem)
{
    std::exchange(mapping_of(*mem), nullptr)->unmap();
}

void mem_sync(os_mem* mem, void* addr, size_t bytes, rp_sync direction)
{
    mapping_of(*mem)->sync(addr, bytes, direction);
}

rp_status ep_resolve_addr(os_ep* ep, uint64_t timeout_ns)
{
    endpoint_of(ep).resolve_addr(timeout_ns);
    return RP_OK;
}

rp_status ep_resolve_route(os_ep* ep, uint64_t)
{
    endpoint_of(ep).resolve_route();
    return RP_OK;
}

Endpoint& take_request(os_request* request)
{
    const std::unique_ptr<Request> owned{static_cast<Request*>(request)};
    return *owned->endpoint;
}

rp_status ep_adopt(os_ep* ep, os_request* request)
{
    const SlowCall call{ep->instance};
    return take_request(request).adopt(*ep);
}

// The job that runs this may live in the request, so it takes no time.
void request_reject(os_instance*, os_request* request, const os_hello* hello)
{
    Endpoint& endpoint = take_request(request);
    endpoint.reject(*hello);
    endpoint.close();
}

rp_status qp_create(os_ep* ep)
{
    const SlowCall call{ep->instance};
    return endpoint_of(ep).create_queue_pair();
}

template <void (Endpoint::*shake_hands)(const os_hello&)>
rp_status ep_handshake(os_ep* ep, const os_hello* hello)
{
    const SlowCall call{ep->instance};
    RP_TRY(call.create());
    (endpoint_of(ep).*shake_hands)(*hello);
    return RP_OK;
}

template <void (Endpoint::*end)()>
void ep_end(os_ep* ep)
{
    const SlowCall call{ep->instance};
    (endpoint_of(ep).*end)();
}

rp_status region_create(os_region* region)
{
    const SlowCall call{region->ep->instance};
    if (call.host.suffers(RP_SIM_FAIL_REGISTRATION))
        return RP_E_NO_RESOURCES;
    state_of<Key>(region) = &endpoint_of(region->ep).add_key();
    return RP_OK;
}

void region_destroy(os_region* region)
{
    *state_of<Key>(region) = {};
}

// As Linux's provider asks. Memory that is not from the buffer pool counts as scattered page by page.
os_region_need wants_region(os_ep* ep, const rp_wr* wr)
{
    const Profile& profile = host_of(ep->device).profile;
    if (wr->op == RP_OP_READ && profile.is_iwarp())
        return OS_REGION_REMOTE_SINK;
    const rp_segment& last = wr->segments[wr->segment_count - 1];
    const Mapping* mapping = mapping_of(*os_mem_of(&last));
    if (os_mem_of(&last)->fragments != nullptr)
        return fits_gather_list(*wr) ? OS_REGION_NONE : OS_REGION_LOCAL;
    const bool is_pooled = !mapping->blocks.empty() && mapping->blocks[0]->kind == OS_MEMORY_IO;
    const bool fits = is_pooled || last.bytes <= (RP_MAX_SEGMENTS - wr->segment_count) * page_bytes;
    return fits || profile.registers_plainly() || ep->is_datagram ? OS_REGION_NONE : OS_REGION_LOCAL;
}

// The peer may have answered by the time this returns.
rp_status post_send(os_ep* ep, rp_wr* batch)
{
    const rp_status status = endpoint_of(ep).post_send(batch);
    host_of(ep->device).preempt();
    return status;
}

rp_status address_handle_create(os_address_handle* handle)
{
    return SlowCall{handle->ep->instance}.create();
}

rp_status group_join(os_membership* membership)
{
    const SlowCall call{membership->ep->instance};
    RP_TRY(call.create());
    endpoint_of(membership->ep).join(*membership);
    return RP_OK;
}

void group_leave(os_membership* membership)
{
    const SlowCall call{membership->ep->instance};
    endpoint_of(membership->ep).leave(*membership);
}

} // namespace

os_provider make_provider()
{
    return {
        .name = "sim",
        .flags = OS_PROVIDER_WATCHES_PEER | OS_PROVIDER_SERVICE_IDS,
        .cq_bytes = sizeof(void*),
        .srq_bytes = sizeof(void*),
        .mem_bytes = sizeof(void*),
        .ep_bytes = sizeof(void*),
        .region_bytes = sizeof(void*),
        .device_list = device_list,
        .watch_start = [](os_device_watch* watch) { env_of(*watch->instance).host.watches.push_back(watch); },
        .watch_stop = [](os_device_watch* watch) { std::erase(env_of(*watch->instance).host.watches, watch); },
        .device_open = device_open,
        .device_close = device_close,
        .cq_create = cq_create,
        .cq_destroy = cq_destroy,
        .cq_poll = [](os_cq* cq, uint32_t budget) { return state_of<CompletionQueue>(cq)->poll(budget); },
        .cq_arm = cq_arm,
        .srq_create = srq_create,
        .srq_destroy = srq_destroy,
        .srq_post = srq_post,
        .mem_map = mem_map,
        .mem_unmap = mem_unmap,
        .mem_sync = mem_sync,
        .ep_bind = [](os_ep* ep) { return endpoint_of(ep).bind(); },
        .ep_listen = [](os_ep* ep, uint32_t) { return endpoint_of(ep).listen(); },
        .ep_resolve_addr = ep_resolve_addr,
        .ep_resolve_route = ep_resolve_route,
        .ep_adopt = ep_adopt,
        .request_reject = request_reject,
        .qp_create = qp_create,
        .ep_connect = ep_handshake<&Endpoint::connect>,
        .ep_accept = ep_handshake<&Endpoint::accept>,
        .ep_stop = ep_end<&Endpoint::stop>,
        .ep_close = ep_end<&Endpoint::close>,
        .region_create = region_create,
        .region_destroy = region_destroy,
        .region_forget = [](os_region* region) { state_of<Key>(region)->exposure = nullptr; },
        .wants_region = wants_region,
        .post_receive = [](os_ep* ep, rp_wr* batch) { return endpoint_of(ep).post_receive(batch); },
        .post_send = post_send,
        .address_handle_create = address_handle_create,
        .address_handle_destroy = [](os_address_handle*) {},
        .group_join = group_join,
        .group_leave = group_leave,
    };
}

} // namespace rp::sim
