// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/device.h"

#include "linux/run/cm/cm.h"
#include "linux/run/context.h"
#include "linux/run/lock.h"
#include "linux/run/qp.h"
#include "linux/run/report.h"

#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace rp::run {
namespace {

constexpr uint64_t first_look_ns = 250 * RP_MICROSECOND, slowest_look_ns = 250 * RP_MILLISECOND;
constexpr int look_for_threads_ms = 100;

std::atomic<pid_t> without_main_thread; // a child of fork has one again

bool has_main_thread_ended()
{
    return without_main_thread != 0 && without_main_thread == getpid();
}

// The main thread still counts.
bool is_last_thread()
{
    struct stat tasks {};
    return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink <= 2 + 2;
}

// Since Linux 6.12 a thread that asks for short slices may preempt one that spins. Earlier kernels ignore it.
void ask_for_short_slices()
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 || attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime_ns = 100 * RP_MICROSECOND;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// It does not linger when the work is done: the core that it would spin on is one that a program is waiting for.
void* make_progress(void* context)
{
    Device& own = *static_cast<Device*>(context);
    pthread_setname_np(pthread_self(), "rdmaport");
    ask_for_short_slices();
    while (!has_main_thread_ended() || !is_last_thread()) {
        bool is_busy = false;
        {
            const Locked locked;
            is_busy = own.turn();
        }
        pollfd wanted{.fd = own.node.descriptor(), .events = POLLIN};
        if (!is_busy)
            poll(&wanted, 1, has_main_thread_ended() ? look_for_threads_ms : -1);
        else if (Locked::is_awaited())
            sched_yield();
    }
    return nullptr;
}

} // namespace

Device::Device(const Settings& chosen) : settings{chosen}
{
}

int Device::open()
{
    if (current != nullptr)
        return 0;
    if (!open_report())
        return EACCES;
    Settings chosen{};
    shm::Node::Options options{};
    if (!chosen.read_environment() || !shm::Node::read_environment(options)) {
        report_finding("system", 0, "RDMAPORT_FABRIC_COPY or an RDMAPORT_RUN variable makes no sense");
        return EINVAL;
    }
    std::unique_ptr<Device> made{new Device{chosen}};
    const auto complain = [](void*, const char* what, int error) {
        report_finding("system", 0, "%s: %s", what, std::strerror(error));
    };
    if (const int error = made->arena.open(); error != 0) {
        if (error != EFBIG) // which has had its line
            complain(nullptr, "cannot make the device's shared memory", error);
        return error;
    }
    // Faults are drawn on the way to the link, and a visit would save no time worth having.
    made->hosts.may_visit = chosen.faults == 0 && shm::obstacle_to_pulling(options.copy_mode) == shm::Obstacle::none;
    options.advert = made->hosts.may_visit ? made->arena.admit_visitors() : 0;
    made->node.fabric.on_complaint = complain;
    made->node.on_stray = report_stray;
    SHM_TRY(made->node.open(options));
    current = made.release();
    count(Counter::processes);
    return 0;
}

int Device::start_progress_thread()
{
    if (has_thread_)
        return 0;
    // Signals are for the program's own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    has_thread_ = pthread_create(&thread, nullptr, make_progress, this) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return has_thread_ ? pthread_detach(thread) : ENOMEM;
}

void Device::note_end_of_main_thread()
{
    without_main_thread = getpid();
    if (current != nullptr)
        current->look_.start(0); // wakes the progress thread
}

bool Device::turn()
{
    node.dispatch();
    node.poll();
    return !node.arm();
}

void Device::doom(Qp& qp)
{
    if (!qp.AutoHook<Doomed>::is_linked())
        doomed_.push_back(qp);
}

void Device::settle()
{
    if (is_leaving_ && !std::exchange(is_removed_, true)) {
        for (Context& context : contexts)
            context.on_removal();
        for (const auto& [number, qp] : qps)
            qp->stop();
        cm_remove_device();
    }
    while (Qp* qp = take_front(doomed_))
        qp->stop_fatally();
    node.flush();
}

void Device::watch_stopped(Qp& qp)
{
    if (!qp.AutoHook<Stopped>::is_linked())
        stopped_.push_back(qp);
    look_after_ns_ = first_look_ns;
    look_.start(look_after_ns_);
}

void Device::look_at_stopped()
{
    look_after_ns_ = std::min(2 * look_after_ns_, slowest_look_ns);
    for (Qp& qp : stopped_) {
        if (qp.flush_receives())
            look_after_ns_ = first_look_ns;
    }
    if (!stopped_.empty())
        look_.start(look_after_ns_);
}

shm::Node& node()
{
    return device().node;
}

const Settings& settings()
{
    return device().settings;
}

bool is_device_removed()
{
    return Device::current != nullptr && device().is_removed();
}

void pin_queue_pair(uint32_t qp_number, shm::Link& link)
{
    if (const auto found = device().qps.find(qp_number); found != device().qps.end())
        found->second->pin(link);
}

void stop_queue_pair(uint32_t qp_number)
{
    if (const auto found = device().qps.find(qp_number); found != device().qps.end())
        found->second->stop();
}

} // namespace rp::run
