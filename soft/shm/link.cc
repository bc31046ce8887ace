// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/link.h"

#include "soft/shm/socket.h"

#include <cerrno>
#include <memory>

namespace rp::shm {
namespace {

// What one poll takes, so that the host gets to answer, and other links to speak.
constexpr uint32_t packets_per_poll = 32;
constexpr uint32_t bytes_per_poll = 256 << 10;
// A link that finds nothing so often goes to sleep, so as not to slow the others.
constexpr uint32_t max_idle_polls = 1 << 14;
// More than this means that the peer asks without listening.
constexpr size_t max_queued_packets = 1 << 16;
constexpr uint64_t trim_after_ns = RP_SECOND;

} // namespace

struct Link::Queued : ListHook<> {
    Packet packet;
    uint32_t bytes;
    std::unique_ptr<uint8_t[]> payload; // few have one
};

void LinkUser::use(Link* link)
{
    if (link == link_)
        return;
    AutoHook<OfLink>::unlink();
    AutoHook<WaitingForRoom>::unlink();
    link_ = link;
    if (link != nullptr)
        link->users_.push_back(*this);
}

Link::Link(LinkSet& set)
    : set_{set}, trimmer_{set.fabric.poller, method<&Link::trim>, this}, line_{set.fabric, *this},
      ending_{set.fabric.poller, method<&Link::end>, this}
{
    set.links.push_back(*this);
}

Link::~Link()
{
    queued_.clear_and_dispose(std::default_delete<Queued>{});
}

int Link::dial(LinkSet& set, Name name, Link*& dialed)
{
    std::unique_ptr<Link> link{new (std::nothrow) Link{set}};
    if (link == nullptr)
        return ENOMEM;
    link->name_ = name;
    SHM_TRY(link->segment_.create(link->file_));
    link->attach(0);
    link->own_->is_asleep = 1;
    SHM_TRY(link->line_.dial(name));
    dialed = link.release();
    return 0;
}

void Link::on_connected()
{
    introduce(0);
    if (send_message(line_.fd(), &fabric_version, sizeof fabric_version, file_.get()) != 0)
        sever();
    file_.close();
}

void Link::accept(LinkSet& set, Descriptor socket)
{
    std::unique_ptr<Link> link{new (std::nothrow) Link{set}};
    uint32_t version = 0;
    Descriptor file;
    const int error = link != nullptr ? receive_message(socket.get(), &version, sizeof version, &file) : ENOMEM;
    if (error == ECONNRESET || set.fabric.complain(cannot_take_peer, error) != 0)
        return;
    if (set.fabric.complain("a peer on the shm fabric is of another version", version != fabric_version ? EPROTO : 0) !=
            0 ||
        set.fabric.complain(cannot_take_peer, link->segment_.map(file)) != 0 ||
        set.fabric.complain(cannot_take_peer, link->line_.adopt(std::move(socket))) != 0)
        return;
    link->attach(1);
    link->introduce(1);
    link.release()->wake();
}

void Link::attach(int side)
{
    Layout& layout = *segment_.layout();
    own_ = &layout.status[side];
    peer_ = &layout.status[1 - side];
    writer_.attach(layout.rings[side], *peer_);
    reader_.attach(layout.rings[1 - side], *own_);
}

void Link::introduce(int side)
{
    loan_.puller.attach(set_.copy_mode, line_.fd(), *segment_.layout(), side);
    if (peer_pid() != 0)
        own_->advert = set_.advert;
}

bool Link::write(const Packet& packet, std::span<const iovec> payload, uint32_t bytes)
{
    if (!writer_.write(packet, payload, bytes)) {
        // The peer must know before we look for the last time, or it could make room and ring no bell.
        is_blocked_ = true;
        own_->is_blocked.store(1);
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (!writer_.write(packet, payload, bytes))
            return false;
    }
    if (writer_.written() - flushed_ > 1)
        writer_.fetch_ahead();
    owe_flush();
    return true;
}

bool Link::wait_for_room(LinkUser& user)
{
    if (!user.AutoHook<WaitingForRoom>::is_linked())
        waiting_.push_back(user);
    return false;
}

bool Link::send(const Packet& packet, const Extents& payload, LinkUser& user)
{
    return (queued_.empty() && write(packet, payload.items(), payload.bytes())) || wait_for_room(user);
}

bool Link::lend(Packet packet, const Extents& memory, LinkUser& user)
{
    packet.flags |= lent;
    const iovec list{const_cast<iovec*>(memory.items().data()), memory.items().size_bytes()};
    return (queued_.empty() && write(packet, {&list, 1}, list.iov_len)) || wait_for_room(user);
}

void Link::tell(const Packet& packet, ConstBytes payload)
{
    const iovec whole{const_cast<uint8_t*>(payload.data()), payload.size()};
    if (queued_.empty() && write(packet, {&whole, 1}, payload.size()))
        return;
    std::unique_ptr<Queued> queued{new (std::nothrow) Queued{{}, packet, static_cast<uint32_t>(payload.size())}};
    if (queued != nullptr && !payload.empty())
        queued->payload.reset(new (std::nothrow) uint8_t[payload.size()]);
    if (queued_.size() == max_queued_packets || queued == nullptr || (!payload.empty() && queued->payload == nullptr))
        return sever();
    copy_bytes(queued->payload.get(), payload.data(), payload.size());
    queued_.push_back(*queued.release());
}

// Those who wait take turns: one that fills the ring again goes to the back.
bool Link::resume()
{
    if (!writer_.has_drained())
        return false;
    is_blocked_ = is_stalled = false;
    own_->is_blocked.store(0, std::memory_order_relaxed);
    while (!queued_.empty()) {
        Queued& first = queued_.front();
        const iovec whole{first.payload.get(), first.bytes};
        if (!write(first.packet, {&whole, 1}, first.bytes))
            return true;
        delete take_front(queued_);
    }
    while (!is_blocked_ && !waiting_.empty())
        take_front(waiting_)->on_room();
    return true;
}

RP_HOT_PATH bool Link::read_packets()
{
    uint32_t packets = 0;
    for (uint32_t bytes = 0; packets < packets_per_poll && bytes < bytes_per_poll && reader_.has_packet(); ++packets) {
        if (packets != 0)
            reader_.fetch_ahead();
        Packet packet;
        const uint8_t* start = reader_.read(packet);
        Payload payload{start, packet.payload_bytes};
        if (start == nullptr || ((packet.flags & lent) != 0 && !payload.borrow(loan_))) {
            sever();
            break;
        }
        const uint32_t brought = payload.left();
        set_.on_packet(*this, packet, payload);
        (payload.is_lent() ? set_.totals.pulled_bytes : set_.totals.staged_bytes) += brought - payload.left();
        bytes += brought;
        reader_.consume();
    }
    if (packets != 0)
        owe_flush();
    return packets != 0;
}

bool Link::poll()
{
    const bool has_read = read_packets();
    if ((is_blocked_ && resume()) || has_read) {
        idle_polls_ = 0;
        return true;
    }
    const bool is_alone = &set_.awake.front() == &set_.awake.back();
    if (is_broken_ || (!is_alone && ++idle_polls_ >= max_idle_polls))
        arm();
    return false;
}

void Link::owe_flush()
{
    if (!AutoHook<Unflushed>::is_linked())
        set_.unflushed.push_back(*this);
}

// Each side stores, fences, and then loads what the other stores: so either we see it asleep, or it sees our packet.
void Link::flush()
{
    const bool has_written = std::exchange(flushed_, writer_.written()) != writer_.written();
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (peer_->is_asleep.load(std::memory_order_relaxed) != 0 &&
        (has_written || peer_->is_blocked.load(std::memory_order_relaxed) != 0) && peer_->is_asleep.exchange(0) != 0) {
        const char bell = 0;
        send_message(line_.fd(), &bell, sizeof bell); // a socket that is full has been rung already
    }
    if (has_written && !trimmer_.is_running())
        trimmer_.start(trim_after_ns);
}

bool Link::arm()
{
    own_->is_asleep.store(1);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!is_broken_ && (reader_.has_packet() || (is_blocked_ && writer_.has_drained()))) {
        own_->is_asleep.store(0, std::memory_order_relaxed);
        return false;
    }
    AutoHook<Awake>::unlink();
    return true;
}

void Link::wake()
{
    own_->is_asleep.store(0, std::memory_order_relaxed);
    idle_polls_ = 0;
    if (!AutoHook<Awake>::is_linked())
        set_.awake.push_back(*this);
}

void Link::on_readable()
{
    char bell = 0;
    const int error = receive_message(line_.fd(), &bell, sizeof bell);
    if (error == 0 || error == EAGAIN)
        return wake();
    // What the peer wrote before it went still counts.
    for (uint32_t polls = 0; polls < ring_slots && !is_broken_ && read_packets(); ++polls)
        continue;
    end();
}

// An idle link keeps only the pages that are polled.
void Link::trim()
{
    if (std::exchange(trimmed_, writer_.written()) != writer_.written() || !writer_.trim())
        trimmer_.start(trim_after_ns);
}

// The caller may be in the middle of anything, so the end comes later.
void Link::sever()
{
    if (!std::exchange(is_broken_, true))
        ending_.start(0);
}

void Link::end()
{
    is_broken_ = true;
    while (!users_.empty()) {
        LinkUser& user = users_.front();
        user.use(nullptr);
        user.on_link_ended();
    }
    delete this;
}

} // namespace rp::shm
