// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The provider's side of an id: it makes the slow calls in their order, and carries upcalls over to the loop.
//
// Each kind of upcall has a slot that is written once, so reporting needs no allocation and no lock.
// Every connection ends in the same steps, which are the states from `stopping` on.
#pragma once

#include "cma/keepalive.h"
#include "cma/mpa_start.h"
#include "cma/multicast.h"
#include "cma/siw_wakeup.h"
#include "core/queues/device.h"
#include "core/queues/queue_pair.h"

#include <atomic>

namespace rp::cma {

// What an endpoint tells its id, on the loop. The first argument is the id.
struct EndpointHandlers {
    void (*on_request)(void*, os_request* request);
    void (*on_device_ready)(void*);
    void (*on_routed)(void*);
    void (*on_connected)(void*);
    Memberships::Handler* on_event; // one that changes no state
    QueuePair::FaultHandler* on_fault;
    void (*on_ended)(void*, rp_status cause, bool with_private_data);
    void (*on_drained)(void*, rp_status delivery); // the last
};

class Endpoint : public os_ep, Pinned {
public:
    // Any thread. Null without memory.
    static Endpoint* create(Instance& instance, rp_cm_id* id, const EndpointHandlers& handlers);
    // After close(), or if the provider has never seen it.
    void destroy();

    Endpoint(Instance& owner, rp_cm_id* id, const EndpointHandlers& handlers);

    const os_provider& provider() const { return *static_cast<Instance*>(instance)->provider; }
    rp_device* own_device() const { return static_cast<rp_device*>(device); }

    // A failed bind spends the endpoint: it leaves its id, and closes and destroys itself.
    [[nodiscard]] rp_status bind(const rp_addr& addr);
    [[nodiscard]] rp_status listen(uint32_t backlog);
    // These fail by an event.
    void resolve_addr(const rp_addr& addr, uint64_t timeout_ns);
    void resolve_route(uint64_t timeout_ns);

    // On the loop of a listener.
    void announce(os_request* request) { handlers_.on_request(id_, request); }
    // Any thread, once, on a new endpoint. The id hears device_ready on its own loop.
    void offer(os_request* offered);
    os_request* take_request() { return std::exchange(request_, nullptr); }

    // Creates the queue pair, posts the receives, and connects or accepts with `ours`.
    void handshake();
    // Creates a datagram queue pair that has no peer.
    void open();
    // Once it is established.
    void start(uint32_t read_depth);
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
    Memberships memberships;
    os_hello ours{};
    os_hello theirs{}; // to be read only after the event that brings it

private:
    enum class State : uint8_t {
        idle,              // no slow call is out
        calling,           // one is
        calling_to_close,  // one is, and the close starts when it is back
        stopping,          // ep_stop tells the peer, and breaks the queue pair
        flushing,          // the device is returning the requests
        releasing,         // ep_close, and then every key is revoked
        awaiting_delivery, // the requests have been failed; whether the last Sends arrived is not known yet
        closed,
    };
    enum class Role : uint8_t { active, passive, peerless };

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
    template <auto work, auto done>
    void call();
    template <auto done>
    void on_call_done();
    void fail(rp_status status) { handlers_.on_ended(id_, status, false); }

    void open_device();
    void queue_behind_device() {}
    void on_device_opened();
    void on_timer();
    void watch_request();
    void evict() { fail(RP_E_DEVICE_REMOVED); }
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

    rp_cm_id* id_; // null after a failed bind
    const EndpointHandlers& handlers_;
    rp_loop* const loop_;
    os_request* request_ = nullptr; // until it is answered
    State state_ = State::idle;
    Role role_ = Role::active;
    bool is_known_to_provider_ = false;
    rp_status result_ = RP_OK; // of the slow call
    Job job_{};
    uint8_t stops_due_ = 0;      // the slow call's return, and maybe the provider's report
    uint64_t flush_wait_ns_ = 0; // so far
    Timer timer_{loop_, method<&Endpoint::on_timer>, this};
    Task stop_reported_{loop_, method<&Endpoint::on_stopped>, this};
    DeviceClaim claim_{method<&Endpoint::evict>, this};
    Keepalive keepalive_{loop_, queue_pair};
    MpaStart mpa_start_{loop_, queue_pair};
    SiwWakeup siw_wakeup_{loop_, queue_pair};

    std::atomic<uint32_t> claimed_{0};
    std::atomic<uint32_t> published_{0};
    uint32_t taken_ = 0; // by the loop
    uint64_t device_id_ = 0;
    rp_status end_status_ = RP_OK;
    rp_status delivery_ = RP_OK;
    bool ended_with_hello_ = false;
    Task reported_{loop_, method<&Endpoint::take_reports>, this};
};

} // namespace rp::cma
