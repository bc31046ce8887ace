// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/cma/scripted_provider.h"

#include <utility>

namespace rp::test {

namespace {

Script* script;

template <class Object>
rp_status make(Object*)
{
    ++script->natives;
    return RP_OK;
}

template <class Object>
void unmake(Object*)
{
    --script->natives;
}

rp_status open_device(os_device* device)
{
    device->info = script->info;
    device->max_cq_entries = 1 << 16;
    script->device = device;
    return make(device);
}

void close_device(os_device* device)
{
    script->device = nullptr;
    unmake(device);
}

std::atomic<bool>& is_stopped(const os_ep* ep)
{
    return *static_cast<std::atomic<bool>*>(ep->state);
}

uint32_t poll(os_cq*, uint32_t budget)
{
    std::erase_if(script->posted, [](const std::pair<rp_wr*, os_ep*>& posted) {
        const bool is_flushed = script->flushes && is_stopped(posted.second);
        if (is_flushed)
            script->entries.emplace_back(posted.first, RP_E_FLUSHED);
        return is_flushed;
    });
    uint32_t count = 0;
    for (; count < budget && !script->entries.empty(); ++count) {
        const auto [wr, status] = script->entries.front();
        script->entries.pop_front();
        core_complete(wr, status, 0);
    }
    return count;
}

rp_status listen(os_ep* ep, uint32_t)
{
    script->listener = ep;
    return RP_OK;
}

rp_status resolve(os_ep* ep, uint64_t)
{
    core_ep_resolved(ep, 1);
    return make(ep);
}

rp_status adopt(os_ep* ep, os_request* request)
{
    delete request;
    return make(ep);
}

void reject(os_instance*, os_request* request, const os_hello*)
{
    delete request;
    ++script->rejections;
}

rp_status shake_hands(os_ep* ep, const os_hello*)
{
    script->shaking_hands = ep;
    return RP_OK;
}

os_region_need wants_region(os_ep*, const rp_wr* wr)
{
    return wr->op == RP_OP_READ ? script->read_need : OS_REGION_NONE;
}

rp_status post(os_ep* ep, rp_wr* batch)
{
    for (rp_wr* wr = batch; wr != nullptr; wr = os_wr_of(wr)->next) {
        if (wr->op == RP_OP_EXPOSE)
            os_wr_of(wr)->region->key = ++script->last_key;
        (wr->op == RP_OP_RECEIVE ? script->receives : script->sends).push_back(wr);
        script->posted.emplace_back(wr, ep);
    }
    return RP_OK;
}

// LID 0 stands for a peer that cannot be reached.
rp_status make_address_handle(os_address_handle* handle)
{
    ++script->address_handles_made;
    return handle->destination.lid != 0 ? make(handle) : RP_E_UNREACHABLE;
}

rp_status join(os_membership* membership)
{
    script->joining = membership;
    return make(membership);
}

constexpr os_provider provider{
    .name = "scripted",
    .ep_bytes = sizeof(std::atomic<bool>),
    .device_open = open_device,
    .device_close = close_device,
    .cq_create = make,
    .cq_destroy = unmake,
    .cq_poll = poll,
    .cq_arm = [](os_cq* cq) { script->armed = cq; },
    .mem_map = make,
    .mem_unmap = unmake,
    .ep_bind = make,
    .ep_listen = listen,
    .ep_resolve_addr = resolve,
    .ep_adopt = adopt,
    .request_reject = reject,
    .qp_create = [](os_ep*) { return RP_OK; },
    .ep_connect = shake_hands,
    .ep_accept = shake_hands,
    .ep_stop = [](os_ep* ep) { is_stopped(ep) = true; },
    .ep_close = unmake,
    .region_create = make,
    .region_destroy = unmake,
    .wants_region = wants_region,
    .post_receive = post,
    .post_send = post,
    .address_handle_create = make_address_handle,
    .address_handle_destroy = unmake,
    .group_join = join,
    .group_leave = unmake,
};

} // namespace

Script::Script()
{
    script = this;
}

rp_loop* Script::make_loop(const rp_loop_options* options) const
{
    static const os_provider* const providers[] = {&provider, nullptr};
    os_env* env = nullptr;
    rp_loop* loop = nullptr;
    if (os_env_create(&env) != RP_OK || core_loop_create(env, providers, options, &loop) != RP_OK)
        os_panic("no loop", __FILE__, __LINE__);
    return loop;
}

void Script::complete(rp_wr* wr, rp_status status)
{
    std::erase_if(posted, [wr](const std::pair<rp_wr*, os_ep*>& other) { return other.first == wr; });
    entries.emplace_back(wr, status);
    if (armed != nullptr)
        core_cq_ready(std::exchange(armed, nullptr));
}

void Script::send_request(uint32_t responder_resources, uint32_t initiator_depth) const
{
    core_ep_request(listener, new os_request{.device_id = 1, .hello = {responder_resources, initiator_depth}});
}

} // namespace rp::test
