// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The provider's side of an id: it runs the slow calls in their order, and carries upcalls over to the loop.
//
// Each kind of upcall has a slot that is written once, so reporting needs no allocation and no lock.
// One slow call is out at a time. A close that is asked for meanwhile starts when that call is back.
#pragma once

#include "cma/multicast.h"
#include "core/queues/device.h"
#include "core/queues/queue_pair.h"

#include <atomic>

namespace rp::cma {

class Endpoint : public os_ep, Pinned {
public:
    // Any thread. Null without memory.
    static Endpoint* create(Instance& instance, rp_cm_id& id);
    // After close(), or if the provider has never seen it.
    void destroy();

    Endpoint(Instance& owner, rp_cm_id& id);

    const os_provider& provider() const { return *static_cast<Instance*>(instance)->provider; }
    rp_device* own_device() const { return static_cast<rp_device*>(device); }
    rp_cm_id& id() const { return *id_; }

    // A failed bind spends the endpoint: it leaves its id, and closes and destroys itself.
    [[nodiscard]] rp_status bind(const rp_addr& addr);
    [[nodiscard]] rp_status listen(uint32_t backlog);
    // These fail by an event.
    void resolve_addr(const rp_addr& addr, uint64_t timeout_ns);
    void resolve_route(uint64_t timeout_ns);

    // Any thread, once, on a new endpoint. The id hears device_ready on its own loop.
    void offer(os_request* offered);
    os_request* take_request() { return std::exchange(request_, nullptr); }

    // Creates the queue pair, posts the receives, and connects or accepts with `ours`, unless `alone`.
    void handshake(bool alone);
    // Lets go of the provider, completes every request, and then tells the id. An unanswered request is rejected with
    // `ours`.
    void close();

    // Upcalls, in any context.
    void report_resolved(uint64_t device_id);
    void report_routed();
    void report_established(const os_hello* hello);
    void report_address_changed() { publish(address_changed); }
    void report_stopped() { stop_reported_.post(); }
    void report_ended(rp_status status, const os_hello* hello);
    void report_delivered(rp_status status);

    QueuePair queue_pair;
    Memberships memberships{*this};
    os_hello ours{};
    os_hello theirs{}; // to be read only after the event that brings it

private:
    enum Report : uint32_t {
        resolved = 1,
        routed = 2,
        established = 4,
        ended = 8,
        address_changed = 16,
        hello_kept = 32,
        delivered = 64
    };

    bool claim(Report report) { return (claimed_.fetch_or(report) & report) == 0; }
    void publish(Report report);
    bool keep_hello(const os_hello* hello);
    bool was_used_before_established();
    void take_reports();

    template <auto work, auto done>
    void submit();
    template <auto done>
    void on_job_done();

    void open_device();
    void queue_behind_device() {}
    void on_device_opened();
    void evict();
    void prepare();
    void on_prepared();
    void shake_hands();
    void on_hands_shaken();
    void stop();
    void on_stopped();
    void await_flushes();
    void release();
    void on_released();
    void conclude();

    rp_cm_id* id_;
    rp_loop* const loop_;
    os_request* request_ = nullptr;
    bool passive_ = false;
    bool native_ = false; // the provider has seen it
    bool alone_ = false;
    bool busy_ = false;
    bool close_due_ = false;
    bool released_ = false;
    rp_status result_ = RP_OK; // of the slow call
    Job job_{};
    uint8_t stops_due_ = 0;      // the slow call's return, and maybe the provider's report
    uint64_t flush_wait_ns_ = 0; // so far
    Timer flush_timer_{loop_, method<&Endpoint::await_flushes>, this};
    Task stop_reported_{loop_, method<&Endpoint::on_stopped>, this};
    DeviceClaim claim_{method<&Endpoint::evict>, this};

    std::atomic<uint32_t> claimed_{0};
    std::atomic<uint32_t> published_{0};
    uint64_t device_id_ = 0;
    rp_status end_status_ = RP_OK;
    rp_status delivery_ = RP_OK;
    bool knows_delivery_ = false; // the loop has taken that report
    bool ended_with_hello_ = false;
    Task reported_{loop_, method<&Endpoint::take_reports>, this};
};

} // namespace rp::cma
