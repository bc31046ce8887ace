// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdmaport/dial.h: the dial-accept-redial cycle that the protocols share, on the public calls of rdmaport/cm.h.
//
// A dial owns one id at a time, and walks it from address to connection. It asks its protocol for two things only:
// receives and parameters at READY, and a first message at UP. Whatever fails on the way ends in the id's one final
// event, which becomes DOWN. A client may then pause and make another id.
//
// A listener (dial_listener.cc) makes a dial of each request that it admits. Listeners on other loops may join it; they
// have no id, and get their requests by rp_cm_hand_over. All that they share is an Admission, so everything else here
// stays on one loop and takes no lock.
//
// A handler may close anything, so whoever calls one holds a reference meanwhile.
#pragma once

#include "cma/dial_admission.h"

namespace rp::cma {

// Checks the caller's options and fills in the defaults.
[[nodiscard]] rp_status load_options(rp_loop* loop, const rp_dial_options* given, rp_dial_options& options);

// A client has failed for lack of resources. What a silent one gives back then serves its next attempt.
void make_room(rp_loop* loop, Admission& admission, const char* name, const rp_addr& peer, rp_status shortage);

// Keeps an object allocated for a scope.
template <class Object>
class Reference : Pinned {
public:
    explicit Reference(Object& object) : object_{object} { object_.retain(); }
    ~Reference() { object_.release(); }

private:
    Object& object_;
};

// On its listener's list, from which it takes itself.
using AcceptedHook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

} // namespace rp::cma

struct rp_dial : rp::cma::Place, rp::cma::AcceptedHook {
    rp_dial(rp_loop* its_loop, const rp_dial_options& options, const rp_addr& peer);
    ~rp_dial();

    void retain() { ++references_; }
    void release();

    // The owner's calls; see rdmaport/dial.h.
    [[nodiscard]] rp_status start();
    void set_handler(rp_dial_handler* handler, void* context);
    [[nodiscard]] rp_status proceed(const rp_cm_params* given);
    void confirm();
    void disconnect(rp_status cause);
    bool evict();
    rp_cm_info query() const;
    void close();

    // The listener's.
    void adopt(rp_cm_id* request);
    rp_status emit(rp_dial_event_type type, const rp_cm_event* cm);
    void on_evicted();
    void on_listener_closed();

private:
    enum class State : uint8_t {
        pausing,    // no id; the timer makes the next
        connecting, // from the id's creation or adoption
        up,
        ending, // the id's final event is on its way
        down,   // while the owner hears of it, and for good if no attempt follows
        closed, // by the owner; it stays only while a handler runs
    };

    bool is_client() const { return admission == nullptr; }
    bool would_redial() const;
    rp_status resolve();
    void redial();
    void on_cm_event(const rp_cm_event* event);
    rp_status advance(const rp_cm_event& event);
    void finish(rp_status status, const rp_cm_event* cm);
    void drop_id();

    rp_dial_options options_;
    const rp_addr peer_;
    State state_ = State::pausing;
    rp_cm_id* id_ = nullptr;
    rp_cm_info latest_{};     // of the last id that had a provider
    rp_status cause_ = RP_OK; // our own, of this id's end or the next's
    uint32_t references_ = 1;
    bool has_been_up_ = false;
    uint64_t up_ns_ = RP_FOREVER; // of this id
    uint64_t backoff_ns_ = 0;
    rp::Timer pause_;
};
