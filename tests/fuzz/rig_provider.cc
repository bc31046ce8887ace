// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The environment and the provider that a rig's loop runs on. They only record; rig.cc plays the device and the peer.
#include "tests/fuzz/rig.h"

#include <algorithm>

#include <cstdlib>

namespace rp::fuzz {

struct RigProvider {
    static Rig& rig(os_env* env) { return *static_cast<Rig*>(env); }
    static Rig& rig(const os_instance* instance) { return rig(core_loop_env(instance->loop)); }
    static Rig& rig(const os_device* device) { return rig(device->instance); }
    static Rig& rig(const os_ep* ep) { return rig(ep->instance); }
    static Rig& rig(const os_region* region) { return rig(region->ep); }
    template <class OnDevice>
    static Rig& rig(const OnDevice* object) requires requires
    {
        object->device;
    } &&(!std::is_same_v<OnDevice, os_ep>) { return rig(object->device); }
    static Connection*& connection(const os_ep* ep) { return *static_cast<Connection**>(ep->state); }

    static bool is_due(int& countdown) { return countdown >= 0 && countdown-- == 0; }

    static void* alloc(os_env* env, size_t bytes, os_memory)
    {
        void* block = nullptr;
        if (is_due(rig(env).allocations_left_) || posix_memalign(&block, 64, bytes) != 0)
            return nullptr;
        ++rig(env).blocks_;
        rig(env).bytes_ += bytes;
        return memset(block, 0, bytes);
    }

    static void release(os_env* env, void* block, size_t bytes, os_memory kind)
    {
        if (kind == OS_MEMORY_IO)
            rig(env).unpoison();
        --rig(env).blocks_;
        rig(env).bytes_ -= bytes;
        free(block);
    }

    static constexpr os_env_ops env_ops{
        .alloc = alloc,
        .free = release,
        .now_ns = [](os_env* env) { return static_cast<Rig*>(env)->now_ns_; },
        .random = [](os_env* env, void* bytes,
                     size_t count) { memset(bytes, ++static_cast<Rig*>(env)->random_, count); },
        .start = [](os_env*, rp_loop*, bool) { return RP_OK; },
        .stop = [](os_env*) {},
        .wake = [](os_env*) {},
        .destroy = [](os_env*) {},
        .wait =
            [](os_env* env, uint64_t deadline_ns) { // rp_loop_destroy may wait for a timer
                REQUIRE(deadline_ns != RP_FOREVER);
                uint64_t& now_ns = static_cast<Rig*>(env)->now_ns_;
                now_ns = std::max(now_ns, deadline_ns);
            },
    };

    template <class Object>
    static rp_status attempt(Object* object)
    {
        return is_due(rig(object).device_calls_left_) ? RP_E_NO_RESOURCES : RP_OK;
    }

    template <class Object>
    static rp_status make(Object* object)
    {
        const rp_status status = attempt(object);
        rig(object).natives_ += status == RP_OK;
        return status;
    }

    template <class Object>
    static void unmake(Object* object)
    {
        --rig(object).natives_;
    }

    static rp_status open_device(os_device* device)
    {
        const uint8_t traits = rig(device).traits_;
        device->max_cq_entries = 1 << 16;
        device->info = {.transport = (traits & like_iwarp) != 0 ? RP_TRANSPORT_IWARP : RP_TRANSPORT_INFINIBAND,
                        .capabilities = RP_CAN_SHARE_RECEIVES | RP_CAN_ZERO_BASE,
                        .max_queue_depth = 64,
                        .max_segments = 2,
                        .max_rdma_bytes = (traits & short_transfers) != 0 ? 8192U : 1U << 20,
                        .max_responder_resources = 4,
                        .max_initiator_depth = 4,
                        .max_connect_data = 56,
                        .max_accept_data = 196,
                        .max_reject_data = 148};
        if ((traits & like_iwarp) == 0)
            device->info.capabilities |= RP_CAN_RNR_RETRY | RP_CAN_PASSIVE_FIRST;
        if ((traits & no_invalidation) == 0)
            device->info.capabilities |= RP_CAN_SEND_INVALIDATE | RP_CAN_BE_INVALIDATED;
        const rp_status status = make(device);
        if (status == RP_OK)
            rig(device).device_ = device;
        return status;
    }

    static void close_device(os_device* device)
    {
        if (rig(device).device_ == device)
            rig(device).device_ = nullptr;
        unmake(device);
    }

    static uint32_t poll(os_cq* cq, uint32_t budget)
    {
        auto& entries = rig(cq).entries_;
        uint32_t count = 0;
        for (size_t index = 0; index < entries.size() && count < budget;) {
            const Rig::Entry entry = entries[index];
            if (entry.cq != cq) {
                ++index;
                continue;
            }
            entries.erase(entries.begin() + static_cast<ptrdiff_t>(index));
            core_complete(entry.wr, entry.status, entry.qp_number);
            ++count;
        }
        return count;
    }

    static void destroy_cq(os_cq* cq)
    {
        std::erase(rig(cq).queues_, cq);
        unmake(cq);
    }

    static Connection& add_connection(os_ep* ep)
    {
        connection(ep) = new Connection{.ep = ep, .number = ++rig(ep).last_number_};
        return *rig(ep).connections.emplace_back(connection(ep));
    }

    static rp_status resolve(os_ep* ep, uint64_t)
    {
        add_connection(ep);
        ep->local = Rig::our_address;
        if (is_due(rig(ep).lookups_left_))
            core_ep_ended(ep, RP_E_UNREACHABLE, nullptr);
        else
            core_ep_resolved(ep, 1);
        return RP_OK;
    }

    static rp_status adopt(os_ep* ep, os_request* request)
    {
        Connection& fresh = add_connection(ep);
        fresh.is_passive = true;
        fresh.hello = data_at(request->hello.private_data, request->hello.private_data_bytes);
        delete request;
        return attempt(ep);
    }

    static rp_status shake_hands(os_ep* ep, const os_hello*)
    {
        const rp_status status = attempt(ep);
        connection(ep)->shakes_hands = status == RP_OK;
        return status;
    }

    static void stop(os_ep* ep)
    {
        rig(ep).unpoison();
        if (rig(ep).listener_ == ep)
            rig(ep).listener_ = nullptr;
        if (connection(ep) != nullptr)
            connection(ep)->is_over = true;
    }

    static void close(os_ep* ep)
    {
        std::erase(rig(ep).connections, connection(ep));
        delete connection(ep);
    }

    static rp_status add_receives(Rig& owner, std::vector<rp_wr*>& queue, rp_wr* batch)
    {
        for (rp_wr* wr = batch; wr != nullptr; wr = os_wr_of(wr)->next)
            queue.push_back(wr);
        return is_due(owner.device_calls_left_) ? RP_E_DEVICE_FAULT : RP_OK;
    }

    // The device does not say why, so the core has to give up waiting for that.
    static rp_status after_post(os_ep* ep, rp_status status)
    {
        connection(ep)->is_over |= status != RP_OK;
        return status;
    }

    static rp_status post_send(os_ep* ep, rp_wr* batch)
    {
        for (rp_wr* wr = batch; wr != nullptr; wr = os_wr_of(wr)->next)
            connection(ep)->requests.push_back(wr);
        REQUIRE(connection(ep)->is_up && connection(ep)->requests.size() <= ep->send_depth);
        return after_post(ep, attempt(ep));
    }

    static os_region_need wants_region(os_ep* ep, const rp_wr* wr)
    {
        return (rig(ep).traits_ & like_iwarp) != 0 && wr->op == RP_OP_READ ? OS_REGION_REMOTE_SINK : OS_REGION_NONE;
    }

    static rp_status create_cq(os_cq* cq)
    {
        const rp_status status = make(cq);
        if (status == RP_OK)
            rig(cq).queues_.push_back(cq);
        return status;
    }

    static void destroy_srq(os_srq* srq)
    {
        rig(srq).shared_receives_.clear();
        unmake(srq);
    }

    static rp_status post_shared(os_srq* srq, rp_wr* batch)
    {
        return add_receives(rig(srq), rig(srq).shared_receives_, batch);
    }

    static rp_status post_receive(os_ep* ep, rp_wr* batch)
    {
        return after_post(ep, add_receives(rig(ep), connection(ep)->receives, batch));
    }

    static rp_status listen(os_ep* ep, uint32_t)
    {
        rig(ep).listener_ = ep;
        return RP_OK;
    }

    static rp_status create_qp(os_ep* ep)
    {
        ep->qp_number = connection(ep)->number;
        return attempt(ep);
    }

    static constexpr os_provider table{
        .name = "fuzz",
        .flags = OS_PROVIDER_NEVER_SLEEPS,
        .ep_bytes = sizeof(void*),
        .device_open = open_device,
        .device_close = close_device,
        .cq_create = create_cq,
        .cq_destroy = destroy_cq,
        .cq_poll = poll,
        .cq_arm = [](os_cq*) {},
        .srq_create = make<os_srq>,
        .srq_destroy = destroy_srq,
        .srq_post = post_shared,
        .mem_map = make<os_mem>,
        .mem_unmap = unmake<os_mem>,
        .ep_bind = attempt<os_ep>,
        .ep_listen = listen,
        .ep_resolve_addr = resolve,
        .ep_adopt = adopt,
        .request_reject = [](os_instance*, os_request* request, const os_hello*) { delete request; },
        .qp_create = create_qp,
        .ep_connect = shake_hands,
        .ep_accept = shake_hands,
        .ep_stop = stop,
        .ep_close = close,
        .region_create = make<os_region>,
        .region_destroy = unmake<os_region>,
        .wants_region = wants_region,
        .post_receive = post_receive,
        .post_send = post_send,
    };
};

Rig::Rig(uint8_t traits) : os_env{&RigProvider::env_ops}, traits_{traits}
{
    static const os_provider* const providers[] = {&RigProvider::table, nullptr};
    const rp_loop_options options{
        .size = sizeof options,
        .trace = [](void* self, const char* line) { static_cast<Rig*>(self)->on_trace(line); },
        .trace_context = this};
    REQUIRE(core_loop_create(this, providers, &options, &loop) == RP_OK);
}

} // namespace rp::fuzz
