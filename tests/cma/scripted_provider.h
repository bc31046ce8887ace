// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A provider that only records. The test plays the device and the peer, so it can stage what no real one does on
// demand: completions that never come, events in awkward orders, removal. Its slow calls run on the real worker.
#pragma once

#include "os/provider.h"

#include <atomic>
#include <deque>
#include <vector>

namespace rp::test {

struct Script {
    Script();
    Script(const Script&) = delete;

    rp_loop* make_loop(const rp_loop_options* options = nullptr) const;
    // Puts an entry on the request's completion queue, and signals the queue if it is armed.
    void complete(rp_wr* wr, rp_status status = RP_OK);
    void send_request(uint32_t responder_resources = 0, uint32_t initiator_depth = 0) const;

    // Set before the first connection.
    rp_device_info info{.transport = RP_TRANSPORT_INFINIBAND,
                        .capabilities = RP_CAN_PASSIVE_FIRST,
                        .max_queue_depth = 4096,
                        .max_segments = 2,
                        .max_rdma_bytes = 1 << 20,
                        .max_responder_resources = 8,
                        .max_initiator_depth = 8,
                        .max_connect_data = 56,
                        .max_accept_data = 196,
                        .max_reject_data = 148,
                        .max_datagram_bytes = 64};
    os_region_need read_need = OS_REGION_NONE;
    bool flushes = true; // what a stopped endpoint still has

    // Written by slow calls.
    std::atomic<os_device*> device{nullptr};
    std::atomic<os_ep*> shaking_hands{nullptr}; // the latest to connect or accept
    std::atomic<int> natives{0};                // devices, queues, endpoints, regions and mappings
    std::atomic<int> rejections{0};
    std::atomic<int> address_handles_made{0};
    std::atomic<os_membership*> joining{nullptr};

    // Written on the loop.
    os_ep* listener = nullptr;
    std::vector<rp_wr*> receives;
    std::vector<rp_wr*> sends;
    std::vector<std::pair<rp_wr*, os_ep*>> posted; // and not yet completed
    uint32_t last_key = 0;
    std::deque<std::pair<rp_wr*, rp_status>> entries;
    os_cq* armed = nullptr;
};

} // namespace rp::test
