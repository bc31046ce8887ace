// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The connection manager, after Solaris's sol_cma and Linux's rdma_cm. An id is a listener or one end of a connection.
//
// How it works. An id is a state machine (states.h), which its owner drives with calls and the provider with upcalls.
// Under each id lies an endpoint (endpoint.h), which talks to the provider and holds the queue pair. The active side
// resolves an address, which chooses the provider and opens the device, then a route, and connects. On the passive side
// (passive.cc) each request becomes a new id, which its owner accepts, rejects or hands to another loop.
// dial.h does these steps for a protocol.
//
// Every way to end goes through stop(): a disconnect, a timeout, a fault, the device's removal. The endpoint then
// closes the queue pair, revokes its keys and fails its requests, and the owner gets one final event, after the last of
// them.
//
// Who runs it. An id stays on one loop for life. Nothing here sleeps, but for the provider's bind and listen, and
// only a dial's listener takes a lock. Upcalls come in any context, and only record and wake.
//
// Who owns what. The owner has the id until rp_cm_destroy. Its memory is freed by a later step of the loop, never
// inside a call or a callback, so it may be destroyed from anywhere.
//
// What a peer did comes as an event. Only our own mistakes assert.
#pragma once

#include "cma/backlog.h"
#include "cma/endpoint.h"
#include "cma/states.h"
#include "cma/submissions.h"
#include "core/loop/loop.h"
#include "core/util/hold.h"

struct rp_cm_id : rp::Pinned {
    rp_cm_id(rp_loop* loop, rp_cm_handler* handler, void* context, bool is_datagram)
        : loop_{loop}, handler_{handler}, context_{context}, is_datagram_{is_datagram}
    {
    }

    // The owner's calls; see rdmaport/cm.h.
    void set_handler(rp_cm_handler* handler, void* context);
    rp_status set_type_of_service(uint8_t type_of_service);
    rp_status set_ipv6_only();
    rp_status set_service_id(uint64_t service_id);
    rp_status bind(const rp_addr* local);
    rp_status listen(uint32_t backlog);
    rp_status resolve_addr(const rp_addr* peer, uint64_t timeout_ns);
    rp_status resolve_route(uint64_t timeout_ns);
    rp_status connect(const rp_cm_params* params) { return handshake(rp::cma::Input::connect, params); }
    rp_status accept(const rp_cm_params* params) { return handshake(rp::cma::Input::accept, params); }
    rp_status open(const rp_cm_params* params);
    rp_status join(const rp_addr* group);
    rp_status leave(const rp_addr* group);
    rp_status reject(const void* private_data, uint32_t bytes);
    rp_status hand_over(rp_loop* loop, rp_cm_handler* handler, void* context, bool is_awaited = false);
    rp_status post(rp_wr& wr) { return device_ != nullptr ? endpoint_->queue_pair.post(wr) : refuse_post(); }
    rp_status submit(rp_wr& wr); // any context
    rp_loop* loop() const { return loop_; }
    rp_device* device() const { return device_; }
    rp_cm_info query() const;
    rp_status query_path(uint32_t index, rp_cm_path& path) const;
    void destroy();

    // Starts the end, unless that has begun. RP_OK is the owner's own wish.
    void stop(rp_status cause, bool with_private_data = false);

private:
    using Input = rp::cma::Input;
    using State = rp::cma::State;

    // From the endpoint.
    static const rp::cma::EndpointHandlers endpoint_handlers;
    void on_request(os_request* request);
    void on_device_ready();
    void on_routed();
    void on_connected();
    void on_event(const rp_cm_event& event);
    void on_fault(rp_status fault, bool symptom);
    void on_drained(rp_status delivery);
    void conclude();

    // A call is admitted, does its work, and advances only if that succeeded. An event does both at once.
    rp_status admit(Input input) const;
    void advance(Input input, rp_status cause = RP_OK);
    bool take(Input event, rp_status cause = RP_OK);

    rp_cm_id* create_passive(rp::Instance& instance, rp_cm_handler* handler, void* context) const;
    bool attach_endpoint(rp::Instance& instance);
    rp::Instance* choose_provider(const rp_addr& addr, bool is_local) const;
    rp_status create_endpoint(const rp_addr& addr, bool is_local);
    rp_status admit_group(const rp_addr* group) const;
    uint32_t max_private_data(Input input) const;
    rp_status check_private_data(Input input, const void* data, uint32_t bytes) const;
    rp_status check_datagram() const;
    rp_status handshake(Input input, const rp_cm_params* given);
    rp_status refuse_post() const;
    void post_submitted(rp_wr& wr);
    void announce_request();
    void report_lost_request(rp_status shortage);
    void stop_passive();
    void set_deadline(uint64_t timeout_ns);
    void on_deadline();
    uint32_t final_event_type() const;
    void emit(rp_cm_event event, bool with_private_data);
    void free();

    rp_loop* const loop_;
    rp_cm_handler* handler_; // null once destroyed
    void* context_;
    const bool is_datagram_;
    uint8_t type_of_service_ = 0;
    bool is_ipv6_only_ = false;
    uint64_t service_id_ = 0;
    bool has_route_ = false;
    State state_ = State::idle;
    State stopped_in_ = State::idle;
    rp_status cause_ = RP_OK;
    rp_status symptom_ = RP_OK;
    rp_status delivery_ = RP_OK;
    bool cause_has_data_ = false;
    bool is_passive_ = false;
    bool is_awaited_ = false; // by a dial listener, which gets the final event even if the request is never announced
    uint32_t responder_resources_ = 0;
    uint32_t initiator_depth_ = 0;
    // Copies, since a provider may update the endpoint's from its own threads.
    rp_addr local_{};
    rp_addr peer_{};

    rp::cma::Endpoint* endpoint_ = nullptr;
    rp_device* device_ = nullptr;  // once the owner may know it
    rp_cm_id* listener_ = nullptr; // of an offered request on its listener's loop, while the backlog has a listener
    rp::cma::Backlog backlog_;

    rp::cma::Submissions submissions_;
    rp::LoopHold hold_{loop_};
    rp::PeerTimeout deadline_{loop_, rp::method<&rp_cm_id::on_deadline>, this};
    rp::Step conclude_{rp::method<&rp_cm_id::conclude>, this};
    rp::Step free_{rp::method<&rp_cm_id::free>, this};
};
