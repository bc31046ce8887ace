// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/visit.h"

#include "linux/run/queues.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace rp::run {
namespace {

using shm::Fault;
using shm::Op;

constexpr size_t max_mapped_rings = 1024;

// Without a system call each time. A child of fork has its parent's variable, but not its pid.
pid_t thread_of(pid_t process)
{
    [[gnu::tls_model("initial-exec")]] thread_local pid_t known_process, thread;
    if (std::exchange(known_process, process) != process)
        thread = gettid();
    return thread;
}

bool holds(int fd, uint64_t offset, uint64_t bytes)
{
    struct stat status {};
    return fstat(fd, &status) == 0 && offset <= static_cast<uint64_t>(status.st_size) &&
           bytes <= status.st_size - offset;
}

bool takes_receive(const shm::Work& work)
{
    return work.op == Op::send || (work.flags & shm::with_immediate) != 0;
}

} // namespace

Host::~Host()
{
    if (seat_ != nullptr)
        seat_->pid = 0;
}

bool Host::open(pid_t pid, uint64_t advert)
{
    pid_ = pid;
    shm::Descriptor process;
    const auto fd = static_cast<int>(advert & INT32_MAX);
    if (process.open([&] { return static_cast<int>(syscall(SYS_pidfd_open, pid, 0)); }) != 0 ||
        arena_.open([&] { return static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), fd, 0)); }) != 0 ||
        !holds(arena_.get(), 0, sizeof(Tables)) || tables_.map(arena_.get(), 0, sizeof(Tables)) != 0)
        return false;
    // In one pid namespace, since the host must be able to tell whether we are stopped.
    if (tables().version == tables_version && tables().token == advert >> 32 &&
        tables().pid_namespace == own_pid_namespace())
        seat_ = tables().gate.take_seat(getpid());
    return seat_ != nullptr;
}

const RingView* Host::ring_of(const QueueRecord& queue)
{
    const RingShape shape = queue.shape;
    if (const auto known = rings_.find(shape.offset); known != rings_.end()) {
        const RingShape& mapped = known->second.shape();
        return mapped.mask == shape.mask && mapped.shift == shape.shift ? &known->second : nullptr;
    }
    RingView ring;
    if (shape.shift < 6 || shape.shift > 16 || !holds(arena_.get(), shape.offset, RingView::bytes_of(shape)) ||
        ring.map(arena_.get(), shape) != 0)
        return nullptr;
    return &rings_.emplace(shape.offset, std::move(ring)).first->second;
}

// Nobody tells us of a ring's end.
void Host::trim()
{
    if (rings_.size() > max_mapped_rings)
        rings_.clear();
}

std::shared_ptr<Host> Hosts::find(const shm::Link& link)
{
    const uint64_t advert = link.peer_advert();
    if (!may_visit || link.peer_pid() == 0 || advert == 0 || !shm::may_copy_directly(copy_mode))
        return nullptr;
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    if (const auto known = known_.find(advert); known != known_.end())
        return known->second.lock();
    auto host = std::make_shared<Host>();
    if (!host->open(link.peer_pid(), advert))
        return nullptr;
    known_[advert] = host;
    return host;
}

bool Visitor::carry_out(const shm::Work& work, const shm::Extents& memory)
{
    Gate& gate = host_->tables().gate;
    Seat& seat = *host_->seat_;
    host_->trim();
    if (!gate.enter(seat, thread_of(seat.pid.load(std::memory_order_relaxed))))
        return false;
    Plan& plan = seat.plan;
    plan.count = 0;
    plan.consumer = plan.producer = nullptr;
    plan.add(host_->tables().doormat, 1);
    const QpRecord* peer = find_peer();
    const bool is_done = peer != nullptr && (work.op == Op::send || plan_remote(*peer, work, plan)) &&
                         (!takes_receive(work) || plan_receive(*peer, work, plan)) && gate.commit(seat) &&
                         copy(work, memory, plan);
    gate.leave(seat);
    return is_done;
}

const QpRecord* Visitor::find_peer()
{
    const Tables& tables = host_->tables();
    if (tables.qps[place_].number != peer_number_) {
        const std::span used{tables.qps, std::min(tables.qps_used, max_queue_pairs)};
        const auto found = std::ranges::find(used, peer_number_, &QpRecord::number);
        if (found == used.end())
            return nullptr;
        place_ = found - used.begin();
    }
    const QpRecord& peer = tables.qps[place_];
    return peer.is_open && peer.peer_number == number_ ? &peer : nullptr;
}

bool Visitor::plan_remote(const QpRecord& peer, const shm::Work& work, Plan& plan)
{
    const uint32_t access = work.op == Op::read ? remote_read : remote_write;
    const KeyUse use{work.key, peer.domain, peer_number_, access, work.remote_addr, work.bytes};
    uint64_t address = 0;
    if (work.bytes == 0)
        return true;
    if ((peer.access & access) == 0 || host_->tables().check(use, address) != Fault::none)
        return false;
    // Programs poll a Write's last byte or word, and one copy may store in any order. So that gets a step of its own.
    const uint32_t in_last_word = (address + work.bytes - 1) % sizeof(uint64_t) + 1;
    const uint32_t tail = work.op == Op::write ? std::min(work.bytes, in_last_word) : 0;
    plan.add(address, work.bytes - tail);
    plan.add(address + work.bytes - tail, tail);
    return true;
}

bool Visitor::plan_receive(const QpRecord& peer, const shm::Work& work, Plan& plan)
{
    const Tables& tables = host_->tables();
    const QueueRecord& receive_queue = tables.queues[peer.receives % max_queues];
    const QueueRecord& completion_queue = tables.queues[peer.completions % max_queues];
    const RingView* receives = host_->ring_of(receive_queue);
    const RingView* completions = host_->ring_of(completion_queue);
    if (receives == nullptr || completions == nullptr || receives->size() <= receive_queue.trigger ||
        completions->size() == completions->capacity() ||
        is_noticed(completion_queue, (work.flags & shm::solicited) != 0))
        return false;

    const uint32_t taken = receives->consumer(), filled = completions->producer();
    PostedReceive receive;
    receive.read(*receives, taken, peer.receive_segments);
    uint32_t left = work.op == Op::send ? work.bytes : 0;
    if (receive.is_malformed || left > receive.bytes)
        return false;
    for (const rxe_sge* segment = receive.segments; left != 0; ++segment) {
        const KeyUse use{segment->lkey, peer.receive_domain, peer_number_, local_write, segment->addr, segment->length};
        uint64_t address = 0;
        if (segment->length != 0 && tables.check(use, address) != Fault::none)
            return false;
        plan.add(address, std::min(left, segment->length));
        left -= std::min(left, segment->length);
    }

    const shm::Packet message{.kind = static_cast<shm::Kind>(work.op),
                              .flags = work.flags,
                              .from = number_,
                              .bytes = work.bytes,
                              .immediate = work.immediate};
    completion_ = completion_of(receive.wr_id, peer_number_, message);
    const auto in_host = [](const QueueRecord& queue, const RingView& ring, const void* part) {
        return queue.address + (address_of(part) - address_of(ring.head()));
    };
    const uint64_t consumer = in_host(receive_queue, *receives, &receives->head()->consumer_index);
    const uint64_t producer = in_host(completion_queue, *completions, &completions->head()->producer_index);
    // The receive's place is free before its completion shows, since the program may post again at once.
    plan.add(in_host(completion_queue, *completions, completions->entry(filled)), sizeof completion_);
    plan.add(consumer, sizeof plan.consumed);
    plan.add(producer, sizeof plan.produced);
    plan.consumer = static_cast<uint32_t*>(pointer_to(consumer));
    plan.producer = static_cast<uint32_t*>(pointer_to(producer));
    plan.consumed = receives->after(taken);
    plan.produced = completions->after(filled);
    return true;
}

bool Visitor::copy(const shm::Work& work, const shm::Extents& memory, Plan& plan)
{
    uint8_t knock = 0;
    iovec local[shm::Extents::capacity + 4];
    iovec* end = local;
    *end++ = {&knock, sizeof knock};
    end = std::ranges::copy(memory.items(), end).out;
    size_t needed = sizeof knock + work.bytes;
    if (takes_receive(work)) {
        *end++ = {&completion_, sizeof completion_};
        *end++ = {&plan.consumed, sizeof plan.consumed};
        *end++ = {&plan.produced, sizeof plan.produced};
        needed += sizeof completion_ + sizeof plan.consumed; // an owner that cuts off the last step does it itself
    }
    const auto call = work.op == Op::read ? process_vm_readv : process_vm_writev;
    return call(host_->pid_, local, end - local, plan.steps, plan.count, 0) >= static_cast<ssize_t>(needed);
}

} // namespace rp::run
