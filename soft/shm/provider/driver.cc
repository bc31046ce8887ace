// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/provider/driver.h"

#include <cstring>

namespace rp::shm {

Driver::Driver(rp_loop* loop)
    : posix_watch{}, loop_{loop}, counters_{loop}, unqueued_{loop, method<&Driver::run_without_queue>, this}
{
}

Driver::~Driver()
{
    if (interest != 0)
        posix_watch_set(loop_, this, 0);
}

rp_status Driver::open()
{
    Node::Options options{.admits_other_users = true};
    if (!Node::read_environment(options)) {
        rp_log(RP_LOG_ERROR, "RDMAPORT_FABRIC_COPY takes auto, direct or staged");
        return RP_E_INVALID;
    }
    copy_mode_ = options.copy_mode;
    node.fabric.complaint_context = loop_;
    node.fabric.on_complaint = [](void* loop, const char* what, int error) {
        rp_loop_report(static_cast<rp_loop*>(loop), what, std::strerror(error));
    };
    if (const int error = node.open(options); error != 0)
        return posix_status(error) != RP_E_DEVICE_FAULT ? posix_status(error) : RP_E_INVALID;
    fd = node.descriptor();
    ready = [](posix_watch* watch, unsigned) {
        auto& self = static_cast<Driver&>(*watch);
        self.node.dispatch();
        self.wake();
    };
    return posix_watch_set(loop_, this, POSIX_READABLE);
}

const char* Driver::remark() const
{
    switch (obstacle_to_pulling(copy_mode_)) {
    case Obstacle::none:
        return "bulk data is copied once, by process_vm_readv; twice with a peer of another user or PID namespace";
    case Obstacle::setting:
        return "bulk data is staged in shared memory, since RDMAPORT_FABRIC_COPY says so";
    case Obstacle::seccomp:
        return "bulk data is staged in shared memory, since a seccomp filter might kill for process_vm_readv; "
               "RDMAPORT_FABRIC_COPY=direct tries it";
    case Obstacle::refusal:
        return "bulk data is staged in shared memory, since the system refuses process_vm_readv";
    case Obstacle::yama:
        break;
    }
    return "bulk data is staged in shared memory, since Yama (kernel.yama.ptrace_scope) forbids process_vm_readv";
}

void Driver::add(os_cq& cq)
{
    queues_.push_back(*new (cq.state) Queue{{}, &cq});
}

void Driver::remove(os_cq& cq)
{
    erase(queues_, *static_cast<Queue*>(cq.state));
    wake();
}

// Never the budget, which would keep the core draining for as long as a peer sends.
uint32_t Driver::poll(const os_cq& cq)
{
    return runs_node(cq) && poll_node() ? 1 : 0;
}

void Driver::arm(os_cq& cq)
{
    if (runs_node(cq) && !node.arm())
        core_cq_ready(&cq);
}

bool Driver::poll_node()
{
    if (!node.poll())
        return false;
    const Totals totals = std::exchange(node.totals, {});
    counters_.add(Counter::shm_bytes_pulled, totals.pulled_bytes);
    counters_.add(Counter::shm_bytes_staged, totals.staged_bytes);
    return true;
}

void Driver::wake()
{
    if (queues_.empty())
        unqueued_.post();
    else
        core_cq_ready(queues_.front().cq);
}

void Driver::run_without_queue()
{
    if (!queues_.empty() || poll_node() || !node.arm())
        wake();
}

} // namespace rp::shm
