// SPDX-License-Identifier: MIT OR GPL-2.0-only
// recvmsg. None of it runs on the loop.
#include "rdsv3/afrds_host.h"
#include "rdsv3/pool.h"

namespace rp::rds {

rp_status File::receive(rp_afrds_call& call)
{
    List<Operation> notices;
    uint64_t ports = 0;
    Incoming* datagram = nullptr;
    {
        const Lock lock{monitor_};
        hints_ &= ~uint32_t{RP_AFRDS_READABLE};
        RP_TRY(await(Deadline{call.timeout_ns}, [this] {
            return !notices_.empty() || recovered_ports_ != 0 || !unread_.empty() || has_lost_cookie_;
        }));
        if (!notices_.empty()) {
            do
                notices.push_back(*take_front(notices_));
            while (!notices_.empty() && notices.size() < call.max_notices);
            loans_ -= static_cast<uint32_t>(notices.size());
        } else if (recovered_ports_ != 0) {
            ports = std::exchange(recovered_ports_, 0);
        } else if (!unread_.empty()) {
            datagram = call.peeks != 0 ? &unread_.front() : take_front(unread_);
            ++datagram->readers;
        } else {
            has_lost_cookie_ = false;
            return RP_E_CONNECTION_LOST;
        }
    }
    if (datagram != nullptr)
        return take_datagram(call, *datagram);

    if (ports != 0)
        system().write_control(call.context, abi::cong_update, &ports, sizeof ports);
    while (Operation* operation = take_front(notices)) {
        system().write_control(call.context, abi::rdma_status, &operation->notice(), sizeof(abi::Notice));
        destroy(loop_, operation);
    }
    call.peer = {};
    call.bytes = 0;
    return RP_OK;
}

// Others may be peeking at it, and the last to finish frees it. After a fault it is still the next to be read.
rp_status File::take_datagram(rp_afrds_call& call, Incoming& datagram)
{
    const bool is_copied =
        system().write_data(call.context, datagram.payload().data(), std::min<uint64_t>(call.bytes, datagram.bytes));
    if (is_copied && datagram.cookie != 0)
        system().write_control(call.context, abi::rdma_dest, &datagram.cookie, sizeof datagram.cookie);
    call.peer = datagram.node;
    call.peer.port = datagram.source_port;
    call.bytes = datagram.bytes;

    bool has_recovered = false;
    monitor_.lock();
    if (call.peeks == 0 && is_copied) {
        datagram.is_read = true;
        unread_bytes_ -= charge_for(datagram.bytes);
        has_recovered = is_congested_ && 2 * unread_bytes_ <= receive_limit_;
        is_congested_ &= !has_recovered;
    } else if (call.peeks == 0) {
        unread_.push_front(datagram);
        monitor_.notify();
    }
    const bool is_spent = --datagram.readers == 0 && datagram.is_read;
    monitor_.unlock();

    if (is_spent)
        pool_->recycle(datagram, datagram.bytes);
    if (has_recovered)
        rp_loop_enter(loop_, &task_);
    if (!is_copied)
        system().wake(context_, RP_AFRDS_READABLE);
    return is_copied ? RP_OK : RP_E_BAD_ADDRESS;
}

} // namespace rp::rds
