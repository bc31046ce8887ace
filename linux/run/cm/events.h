// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The events of one rdma_cm descriptor, until the program takes them.
#pragma once

#include "core/util/containers.h"
#include "linux/run/file.h"

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <memory>

namespace rp::run {

class CmId;

// librdmacm's numbers.
enum class CmEventType : uint32_t {
    addr_resolved = 0,
    addr_error = 1,
    route_resolved = 2,
    connect_request = 4,
    connect_response = 5,
    unreachable = 7,
    rejected = 8,
    established = 9,
    disconnected = 10,
    device_removal = 11,
    multicast_join = 12,
    timewait_exit = 15,
};

struct CmEvent : ListHook<> {
    CmId* owner = nullptr; // of a request: the listener
    rdma_ucm_event_resp body{};

    CmEventType type() const { return static_cast<CmEventType>(body.event); }
};

// Each id takes its events with it, so it ends empty.
class CmEvents : public EventFile {
public:
    CmEvent* front() { return queue_.empty() ? nullptr : &queue_.front(); }

    void push(std::unique_ptr<CmEvent> event)
    {
        queue_.push_back(*event.release());
        set_readable(true);
    }

    std::unique_ptr<CmEvent> take(CmEvent& event)
    {
        erase(queue_, event);
        if (queue_.empty())
            set_readable(false);
        return std::unique_ptr<CmEvent>{&event};
    }

    // Gives each event that `wanted` picks to `use`, in order. That must leave the queue alone.
    template <class Wanted, class Use>
    void extract(Wanted wanted, Use use)
    {
        for (auto next = queue_.begin(); next != queue_.end();) {
            if (CmEvent& event = *next++; wanted(event))
                use(take(event));
        }
    }

private:
    List<CmEvent> queue_;
};

} // namespace rp::run
