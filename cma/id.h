// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An id: one listener or one end of a connection, as its owner sees it.
//
// Context: an id stays on one loop for life. Nothing here sleeps, but for the provider's bind and listen.
// Invariants: state changes only through the table in states.h. Every way to end goes through stop(), and so gives one
//   final event, after the last completion. The memory is freed by a later step of the loop, never inside a call or a
//   callback, so an id may be destroyed from anywhere.
// Bad input: a provider reports what a peer did as an event. Only our own mistakes assert.
#pragma once

#include "cma/endpoint.h"
#include "cma/roster.h"
#include "cma/states.h"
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
    rp_loop* loop() const { return loop_; }
    rp_device* device() const { return device_; }
    rp_cm_info query() const;
    rp_status query_path(uint32_t index, rp_cm_path& path) const;
    void destroy();

    // Starts the end, unless that has begun. RP_OK is the owner's own wish.
    void stop(rp_status cause, bool with_private_data = false);

    // From the endpoint.
    bool is_datagram() const { return is_datagram_; }
    uint8_t type_of_service() const { return type_of_service_; }
    void notify(const rp_cm_event& event); // one that changes no state
    void on_request(os_request* request);
    void on_device_ready();
    void on_routed();
    void on_connected();
    void on_fault(rp_status fault, bool symptom);
    void on_delivery(rp_status status); // just before on_drained
    void on_drained();

private:
    using Input = rp::cma::Input;
    using State = rp::cma::State;

    // A call is admitted, does its work, and advances only if that succeeded. An event does both at once.
    rp_status admit(Input input) const;
    void advance(Input input);
    bool take(Input event);

    rp_cm_id* create_passive(rp::Instance& instance, rp_cm_handler* handler, void* context) const;
    rp::Instance* choose_provider(const rp_addr& addr, bool is_local) const;
    rp_status create_endpoint(const rp_addr& addr, bool is_local, rp::cma::Endpoint*& endpoint);
    rp_status admit_group(const rp_addr* group) const;
    uint32_t max_private_data(Input input) const;
    rp_status check_private_data(Input input, const void* data, uint32_t bytes) const;
    rp_status check_datagram() const;
    rp_status handshake(Input input, const rp_cm_params* given);
    rp_status refuse_post() const;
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
    bool has_route_ = false;
    State state_ = State::idle;
    State stopped_in_ = State::idle;
    rp_status cause_ = RP_OK;
    rp_status symptom_ = RP_OK;
    bool cause_has_data_ = false;
    bool is_passive_ = false;
    bool is_awaited_ = false; // by a dial listener, which gets the final event even if the request is never announced
    uint32_t responder_resources_ = 0;
    uint32_t initiator_depth_ = 0;
    // Copies, since a provider may update the endpoint's from its own threads.
    rp_addr local_{};
    rp_addr peer_{};

    rp::cma::Endpoint* endpoint_ = nullptr;
    rp_device* device_ = nullptr;       // once the owner may know it
    rp::cma::Roster* roster_ = nullptr; // a listener's
    rp_cm_id* listener_ = nullptr;      // of an offered request on its listener's loop; alive while the roster is open
    rp::cma::Ticket ticket_;

    rp::LoopHold hold_{loop_};
    rp::Timer deadline_{loop_, rp::method<&rp_cm_id::on_deadline>, this};
    rp::Step drained_{rp::method<&rp_cm_id::on_drained>, this};
    rp::Step free_{rp::method<&rp_cm_id::free>, this};
};
