// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A datagram endpoint's cache of address handles, and the header that comes before each datagram that it receives.
// Callers name destinations by value. Making a handle may wait for the device, so it is a slow call.
#pragma once

#include "core/loop/slow_calls.h"
#include "core/queues/request.h"

namespace rp {

struct AddressHandle : os_address_handle, ListHook<> {
    uint32_t sends; // at the device
    bool is_native;
};

class AddressHandles : Pinned {
public:
    // `made` runs on the loop when a take that said RP_E_AGAIN is worth repeating.
    AddressHandles(os_ep& ep, rp_callback* made, void* context) : ep_{ep}, made_{made}, context_{context} {}

    // RP_E_AGAIN while the device makes the handle, or while every slot serves a Send.
    [[nodiscard]] rp_status take(const rp_destination& destination, os_address_handle*& handle);
    static void give_back(os_address_handle& handle) { --static_cast<AddressHandle&>(handle).sends; }

    // Slow, after ep_close.
    void destroy_native();
    // On the loop, after destroy_native.
    void free_all();

private:
    rp_device& device() const;
    rp_status start_making(const rp_destination& destination);
    void make_native();
    void on_made();

    os_ep& ep_;
    rp_callback* made_;
    void* context_;
    List<AddressHandle> handles_; // the most recently used first

    Job job_{};
    AddressHandle* making_ = nullptr;
    rp_destination wanted_{};
    rp_status result_ = RP_OK; // the job's, until a take reports it
};

// Completes `sender` from a received datagram's first OS_DATAGRAM_HEADER_BYTES.
void read_route_header(const uint8_t* header, uint32_t transport, rp_destination& sender);

} // namespace rp
