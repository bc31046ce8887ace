// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The fixture of the provider suite. It turns a Script, owns all that the script makes, and checks the
// rules of cm.h and wr.h that hold for every event and completion.
// Context: on its loop, but for run(). Once a check has failed, the script ends at its next co_await, so the helpers
// record a failure and return something harmless. Whatever a callback can reach lives here, not in a script's frame.
#pragma once

#include "core/util/callbacks.h"
#include "rdmaport/datagram.h"
#include "rdmaport/pages.h"
#include "tests/contract/script.h"
#include "tests/contract/suite.h"

namespace rp::contract {

// One id, and what has happened to it.
struct End {
    bool saw(rp_cm_event_type type) const { return (events & 1U << type) != 0; }
    bool over() const { return final_type != 0; }
    const rp_device_info& device() const { return *rp_device_query(rp_cm_device(id)); }
    bool can(rp_capability capability) const { return (device().capabilities & capability) != 0; }

    Rig* rig;
    rp_cm_id* id; // null once destroyed
    uint32_t events;
    uint32_t final_type;
    rp_status final_status;
    uint32_t destroy_at; // the event in whose callback the id is destroyed; a listener's goes for its requests too
    uint32_t requests;   // a listener's
    End* latest;         // the last of them
    uint32_t outstanding;
    uint32_t last_send, last_receive; // serial numbers of the latest to complete
    uint32_t responder_resources, initiator_depth;
    rp_destination destination; // of the latest event that had one; qp_number is 0 before that
    rp_addr group;              // likewise
    uint32_t joins;
    uint32_t private_data_bytes;
    uint8_t private_data[512];
};

struct Request : rp_wr {
    Rig* rig;
    End* end; // null on a shared receive queue
    rp_destination peer;
    bool pending;
    uint32_t serial;
    void (*then)(Request& request); // called in the completion
};

class Rig : public Verdict, Pinned {
public:
    using Body = Script (*)(Rig&);

    // Sleeps. `companion`, if any, runs meanwhile on a second loop.
    static void run(Body body, Body companion, const contract_config& config, contract_result& result);
    Rig(rp_loop* own_loop, const contract_config& given);

    static void on_event(void* end, const rp_cm_event* event);

    End& create_end(bool datagram = false);
    void destroy(End& end);
    // From the device's pool, as a receive needs.
    rp_segment buffer(End& end, uint32_t bytes, Place place = {});
    // From rp_alloc and zeroed, so scattered in Linux when it is large.
    rp_segment block(End& end, uint32_t bytes, uint32_t access = RP_MEM_SOURCE | RP_MEM_SINK, Place place = {});
    // The same, not mapped.
    Bytes allocate(uint32_t bytes, Place place = {});
    rp_segment map(End& end, const rp_pages& pages, uint32_t access, Place place = {});
    void unmap(const rp_segment& block);
    // Returns every request, buffer and block, once none is in use.
    void recycle(Place place = {});

    // An empty segment is left out.
    Request& prepare(rp_op op, rp_segment segment = {}, uint32_t flags = 0);
    rp_status try_post(End& end, Request& request);
    Request& post(End& end, Request& request, Place place = {});
    void post_shared(Request& request, Place place = {});
    uint32_t outstanding() const { return outstanding_; }

    // Awaitables. A change is any event, completion or notify().
    std::suspend_always change(const char* awaited, Place place = {});
    // However short, it lets what was posted before it reach the device.
    std::suspend_always pause(uint64_t duration_ns = 0);
    void notify() { resume_.post(); }

    rp_loop* const loop;
    const contract_config config;
    Rig* other = nullptr;          // on the second loop, or the first
    bool other_is_engaged = false; // something is on its way there, so the companion must not be cut short
    End reception{this};           // a listener without an id, for requests that are handed over
    rp_srq* srq = nullptr;         // destroyed with the case

private:
    friend class Script;

    struct Memory {
        const rp_buffer* buffer;
        rp_mem* mem;
        Bytes block;
    };
    enum class Phase { running, closing, ended, stuck };

    static void on_completion(rp_wr* wr);
    End& new_end(rp_cm_id* id);
    Memory* new_memory(Place place);
    void record(End& end, const rp_cm_event& event);
    void accepted(Request& request, End* end);
    rp_status start(Body body);
    void push(Script::Handle script);
    void pop();
    void advance();
    void close();
    void finish(Phase phase);
    void on_pause_end();
    void on_deadline();
    rp_status join(bool abandon, uint64_t patience_ns);

    Phase phase_ = Phase::running;
    Script::Handle top_;
    bool in_script_ = false;
    bool paused_ = false;
    const char* awaited_ = "";
    Place awaited_at_;
    rp_waiter* waiter_ = nullptr;
    uint64_t patience_ns_ = 0;
    Task resume_;
    Timer pause_, deadline_;

    uint32_t outstanding_ = 0, serial_ = 0;
    uint32_t ends_used_ = 0, requests_used_ = 0, memory_used_ = 0;
    End ends_[48] = {};
    Request requests_[160] = {};
    Memory memory_[24] = {};
};

template <Rig::Body body, Rig::Body companion = nullptr>
void on_rig(const contract_config& config, contract_result& result)
{
    Rig::run(body, companion, config, result);
}

} // namespace rp::contract

#define AWAIT(condition)                                                                                               \
    while (!(condition))                                                                                               \
    co_await t.change(#condition)

#define SKIP_UNLESS(condition, reason)                                                                                 \
    if (!(condition))                                                                                                  \
    co_return t.skip(reason)
