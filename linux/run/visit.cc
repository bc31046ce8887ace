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

constexpr size_t max_mapped_rings = 4096;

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

// To ask the kernel takes a sixth of a visit's time. So a thread in a rapid series asks only now and then, unless a
// filter is to be expected.
bool Hosts::may_call()
{
    [[gnu::tls_model("initial-exec")]] thread_local uint64_t trusted_until_ns;
    const uint64_t now_ns = shm::now_ns();
    if (now_ns < trusted_until_ns && !expects_filter.load(std::memory_order_relaxed))
        return true;
    trusted_until_ns = shm::may_copy_directly(shm::CopyMode::automatic) ? now_ns + RP_MILLISECOND : 0;
    return trusted_until_ns != 0;
}

std::shared_ptr<Host> Hosts::find(const shm::Link& link)
{
    const uint64_t advert = link.peer_advert();
    if (!may_visit || link.peer_pid() == 0 || advert == 0 || !may_call())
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
    const bool is_done = visit(work, memory);
    gate.leave(seat);
    return is_done;
}

bool Visitor::visit(const shm::Work& work, const shm::Extents& memory)
{
    const QpRecord* peer = find_peer();
    // The message may answer one whose ack is still on the link. Programs expect that Send to complete first.
    if (peer == nullptr || (takes_receive(work) && host_->tables().is_sending[place_].load(std::memory_order_acquire)))
        return false;
    Plan& plan = host_->seat_->plan;
    plan.count = 0;
    plan.consumer = plan.producer = nullptr;

    // Each step costs the kernel a walk of page tables. So a completion, which does not show yet, serves as the
    // doormat.
    Delivery delivery;
    uint8_t knock = 0;
    iovec local[shm::Extents::capacity + 1];
    if (takes_receive(work)) {
        if (!plan_completion(*peer, work, delivery, plan))
            return false;
        local[0] = {&delivery.completion, sizeof delivery.completion};
    } else {
        plan.add(host_->tables().base + offsetof(Tables, doormat), sizeof knock);
        local[0] = {&knock, sizeof knock};
    }
    std::ranges::copy(memory.items(), local + 1);
    if (!(work.op == Op::send ? plan_send(*peer, work.bytes, delivery.receive, plan)
                              : plan_remote(*peer, work, plan)) ||
        !host_->tables().gate.commit(*host_->seat_))
        return false;

    const auto call = work.op == Op::read ? process_vm_readv : process_vm_writev;
    if (call(host_->pid_, local, memory.items().size() + 1, plan.steps, plan.count, 0) !=
        static_cast<ssize_t>(local[0].iov_len + work.bytes))
        return false;
    if (!takes_receive(work))
        return true;
    // The receive's place is free before its completion shows, since the program may post again at once. If only the
    // second of these fails, the owner has done it.
    if (!delivery.receives->consumer_cursor().compare_exchange_strong(delivery.consumer,
                                                                      {plan.consumed, delivery.consumer.epoch}))
        return false;
    delivery.completions->producer_cursor().compare_exchange_strong(delivery.producer,
                                                                    {plan.produced, delivery.producer.epoch});
    return true;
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

bool Visitor::plan_completion(const QpRecord& peer, const shm::Work& work, Delivery& delivery, Plan& plan)
{
    const Tables& tables = host_->tables();
    const QueueRecord& receive_queue = tables.queues[peer.receives % max_queues];
    const QueueRecord& completion_queue = tables.queues[peer.completions % max_queues];
    const RingView* receives = delivery.receives = host_->ring_of(receive_queue);
    const RingView* completions = delivery.completions = host_->ring_of(completion_queue);
    if (receives == nullptr || completions == nullptr || receives->size() <= receive_queue.trigger ||
        completions->size() == completions->capacity() ||
        is_noticed(completion_queue, (work.flags & shm::solicited) != 0) ||
        completion_queue.address != tables.base + completion_queue.shape.offset)
        return false;

    delivery.consumer = receives->consumer_cursor();
    delivery.producer = completions->producer_cursor();
    delivery.receive.read(*receives, delivery.consumer.index, peer.receive_segments);
    const shm::Packet message{.kind = static_cast<shm::Kind>(work.op),
                              .flags = work.flags,
                              .from = number_,
                              .bytes = work.bytes,
                              .immediate = work.immediate};
    delivery.completion = completion_of(delivery.receive.wr_id, peer_number_, message);

    const auto in_host = [](const QueueRecord& queue, const RingView& ring, const void* part) {
        return queue.address + (address_of(part) - address_of(ring.head()));
    };
    plan.add(in_host(completion_queue, *completions, completions->entry(delivery.producer.index)),
             sizeof delivery.completion);
    plan.consumer =
        static_cast<std::atomic<Cursor>*>(pointer_to(in_host(receive_queue, *receives, &receives->consumer_cursor())));
    plan.producer = static_cast<std::atomic<Cursor>*>(
        pointer_to(in_host(completion_queue, *completions, &completions->producer_cursor())));
    plan.consumed = receives->after(delivery.consumer.index);
    plan.produced = completions->after(delivery.producer.index);
    return !delivery.receive.is_malformed;
}

bool Visitor::plan_send(const QpRecord& peer, uint32_t bytes, const PostedReceive& receive, Plan& plan)
{
    if (bytes > receive.bytes)
        return false;
    for (const rxe_sge* segment = receive.segments; bytes != 0; ++segment) {
        const KeyUse use{segment->lkey, peer.receive_domain, peer_number_, local_write, segment->addr, segment->length};
        uint64_t address = 0;
        if (segment->length != 0 && host_->tables().check(use, address) != Fault::none)
            return false;
        const uint32_t step = std::min(bytes, segment->length);
        plan.add(address, step);
        bytes -= step;
    }
    return true;
}

} // namespace rp::run
