// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDS: every socket sends to every other, readers fall behind, and some datagrams offer a region or use one.
// The checks are the promises of docs/using/rds.md. A socket reads and sends again only when an event has told it to.
#include "rdmaport/rds.h"
#include "tools/sim/workload.h"

#include <cstring>
#include <map>

namespace rp::trial {
namespace {

constexpr uint32_t first_rds_port = 4000;
constexpr uint32_t sockets_per_node = 2;
constexpr uint32_t fragment_bytes = 4096;
constexpr uint32_t max_datagram_bytes = 200'000;

// The same bytes in pieces, which lie in memory in the opposite order.
class Pieces {
public:
    void cut(Trial& trial, void* memory, uint32_t bytes)
    {
        extents_.clear();
        for (uint32_t left = bytes; left != 0;) {
            const uint32_t piece = extents_.size() < 20 ? trial.below(left + 1) : left;
            left -= piece;
            extents_.push_back({static_cast<uint8_t*>(memory) + left, piece});
        }
        is_made_ = rp_pages_from_extents(&pages_, extents_.data(), extents_.size()) == RP_OK;
    }

    const rp_pages* pages() const { return is_made_ ? &pages_ : nullptr; }

    void write(const uint8_t* from) const
    {
        for (const rp_extent& extent : extents_)
            std::memcpy(extent.addr, std::exchange(from, from + extent.bytes), extent.bytes);
    }

    void read(uint8_t* to) const
    {
        for (const rp_extent& extent : extents_)
            std::memcpy(std::exchange(to, to + extent.bytes), extent.addr, extent.bytes);
    }

private:
    std::vector<rp_extent> extents_;
    rp_pages pages_{};
    bool is_made_ = false;
};

class RdsWorkload final : public Workload {
public:
    explicit RdsWorkload(Trial& owner);

    void tend(Machine& machine) override;
    bool act(Machine& machine) override;
    void halt(Machine& machine) override;
    const char* unfinished() const override;
    void prove_progress() override;
    size_t outstanding() const override { return loans_.size(); }
    // A cookie dies with its connection, but the datagram that carried it may be read later.
    bool excuses_bad_key() const override { return !trial.is_calm() || has_disturbed_; }

private:
    // Memory that the library has, as a region or for a transfer.
    struct Loan {
        void on_done(rp_status status) { workload.on_done(*this, status); }
        void* addr() const { return list.pages() == nullptr ? memory : nullptr; }

        RdsWorkload& workload;
        Machine& machine;
        uint32_t tag;
        uint32_t bytes;
        bool is_sink;
        bool is_region;
        void* memory = nullptr;
        Pieces list; // of `memory`, if the library has it as one
        rp_rds_region* region = nullptr;
    };

    struct Offer {
        uint32_t from; // a socket
        uint64_t cookie;
        uint32_t tag;
    };

    struct Socket {
        void on_event(const rp_rds_event* event) { workload.on_event(*this, *event); }
        uint32_t port() const { return first_rds_port + index % sockets_per_node; }

        RdsWorkload& workload;
        Machine& machine;
        uint32_t index;
        rp_rds_socket* native = nullptr;
        uint32_t send_bytes = 0;
        uint32_t awaited = 0; // events
        bool is_readable = false;
        bool is_lazy = false;
        std::vector<Offer> offers;
    };

    struct Datagram {
        uint32_t from;
        uint32_t to;
        uint32_t bytes;
        uint32_t rdma_bytes = 0; // of the region that it offers
        bool offers_sink = false;
        bool is_owed = false; // it must yet arrive
    };

    Socket* sockets_of(const Machine& machine) { return &sockets_[machine.index * sockets_per_node]; }
    void open(Machine& machine);
    bool open(Socket& socket);
    void forget(Socket& socket);
    void on_peer(const rp_rds_peer_info* peer);
    void on_event(Socket& socket, const rp_rds_event& event);
    void forgive(const std::function<bool(const Datagram&)>& is_affected);

    rp_status send(Socket& socket, uint32_t to, uint32_t bytes, rp_rds_message message = {});
    bool offer_region(Socket& socket, uint32_t to);
    bool release_region(const Machine& machine);
    bool use_offer(Socket& socket);
    Loan* lend(const Loan& terms);
    static void release(Loan& loan);
    void take_back(Loan& loan);
    void on_done(Loan& loan, rp_status status);

    bool read(Socket& socket);
    void check_arrival(Socket& socket, const rp_rds_datagram& arrived);

    const bool disturbs_ = trial.one_in(2);
    const bool uses_rdma_ = trial.one_in(2);
    const bool is_cramped_ = trial.one_in(2);
    const bool gives_up_ = trial.one_in(8);
    const bool uses_atomics_ = uses_rdma_ && trial.one_in(4); // a region that cannot have them costs the connection
    bool has_disturbed_ = gives_up_ || uses_atomics_;
    std::vector<rp_rds_node*> nodes_;
    std::vector<Socket> sockets_;
    std::vector<Datagram> datagrams_; // by tag, which is also their first word
    size_t owed_ = 0;
    std::map<std::pair<uint32_t, uint32_t>, uint32_t> expected_; // by receiver and sender: the lowest tag in order
    std::list<Loan> loans_;
    std::vector<uint8_t> buffer_;
};

RdsWorkload::RdsWorkload(Trial& owner) : Workload{owner}, nodes_(owner.machines.size())
{
    for (uint32_t index = 0; index < nodes_.size() * sockets_per_node; ++index)
        sockets_.push_back({*this, trial.machines[index / sockets_per_node], index});
}

// A node without its sockets would discard what it acknowledges, so it is all or nothing.
void RdsWorkload::open(Machine& machine)
{
    rp_rds_node_options options{.size = sizeof options,
                                .window = RP_RDS_MIN_WINDOW + trial.below(trial.one_in(2)   ? 2
                                                                          : trial.one_in(8) ? 64
                                                                                            : 12),
                                .local = trial.address(machine.index, RP_RDS_CM_PORT),
                                .timeout_ns = trial.between(2, 5) * RP_SECOND,
                                .give_up_ns = gives_up_ ? trial.duration(RP_SECOND) + RP_MILLISECOND : RP_FOREVER,
                                .handler = method<&RdsWorkload::on_peer>,
                                .context = this,
                                .dead_peer_ns = 20 * RP_SECOND};
    if (trial.one_in(4))
        options.local = {.family = options.local.family, .port = RP_RDS_CM_PORT};
    rp_rds_node*& node = nodes_[machine.index];
    if (rp_rds_node_create(machine.loop, &options, &node) != RP_OK)
        return;
    for (Socket& socket : std::span{sockets_of(machine), sockets_per_node}) {
        if (!open(socket))
            return halt(machine);
    }
}

bool RdsWorkload::open(Socket& socket)
{
    socket.send_bytes = trial.one_in(2) ? 16 << 10 : 256 << 10;
    socket.is_lazy = trial.one_in(2);
    const rp_rds_socket_options options{.size = sizeof options,
                                        .port = socket.port(),
                                        .send_bytes = socket.send_bytes,
                                        .receive_bytes = is_cramped_ ? 512U << trial.below(6) : 0,
                                        .overflow_bytes = is_cramped_ && trial.one_in(3) ? 4096U : 0,
                                        .handler = method<&Socket::on_event>,
                                        .context = &socket};
    has_disturbed_ |= options.overflow_bytes != 0; // an overflow costs the connection
    return rp_rds_open(nodes_[socket.machine.index], &options, &socket.native) == RP_OK;
}

void RdsWorkload::forget(Socket& socket)
{
    socket.native = nullptr;
    socket.awaited = 0;
    socket.is_readable = false;
    socket.offers.clear();
    forgive([&](const Datagram& datagram) { return datagram.from == socket.index || datagram.to == socket.index; });
}

void RdsWorkload::halt(Machine& machine)
{
    has_disturbed_ = true;
    rp_rds_node_destroy(std::exchange(nodes_[machine.index], nullptr));
    for (Socket& socket : std::span{sockets_of(machine), sockets_per_node}) {
        forget(socket);
        // What the old node read without acknowledging it comes again.
        std::erase_if(expected_, [&](const auto& flow) { return flow.first.first == socket.index; });
    }
}

void RdsWorkload::forgive(const std::function<bool(const Datagram&)>& is_affected)
{
    for (Datagram& datagram : datagrams_) {
        if (datagram.is_owed && is_affected(datagram)) {
            datagram.is_owed = false;
            --owed_;
        }
    }
}

void RdsWorkload::tend(Machine& machine)
{
    if (nodes_[machine.index] == nullptr)
        return open(machine);
    for (Socket& socket : std::span{sockets_of(machine), sockets_per_node}) {
        uint32_t appetite = trial.is_healed() ? UINT32_MAX : trial.one_in(4) ? trial.below(16) : 0;
        while (appetite-- != 0 && read(socket)) {
        }
    }
}

void RdsWorkload::on_peer(const rp_rds_peer_info* peer)
{
    VERIFY(peer->error != RP_E_PROTOCOL, "an RDS peer broke the protocol");
    // A reset or a crossed connect is no excuse, since the peer is told.
    VERIFY(!trial.is_calm() || peer->error != RP_E_TIMEOUT, "an RDS connection stalled for no reason");
}

void RdsWorkload::on_event(Socket& socket, const rp_rds_event& event)
{
    if (!VERIFY(event.socket == socket.native, "an RDS event came after its socket was closed"))
        return;
    VERIFY((event.flags & RP_RDS_ABANDONED) == 0 || gives_up_ || uses_rdma_, "a plain datagram was abandoned");
    socket.awaited &= ~event.flags;
    socket.is_readable |= (event.flags & RP_RDS_READABLE) != 0;
    while ((!socket.is_lazy || trial.is_healed()) && read(socket)) {
    }
    trial.react(socket.machine);
}

bool RdsWorkload::act(Machine& machine)
{
    Socket& socket = sockets_of(machine)[trial.below(sockets_per_node)];
    const uint32_t to = trial.below(sockets_.size());
    const rp_addr node = trial.address(sockets_[to].machine.index, RP_RDS_CM_PORT);
    const bool is_local = &sockets_[to].machine == &machine;
    if (socket.native == nullptr || (is_local && !trial.one_in(4)))
        return false;
    const uint32_t lot = disturbs_ ? trial.below(100) : 100;
    has_disturbed_ |= lot < 10;
    if (lot < 3) {
        trial.note("host%u resets its RDS connections", machine.index + 1);
        rp_rds_reset(nodes_[machine.index], trial.one_in(2) ? &node : nullptr);
    } else if (lot < 5) {
        trial.note("socket %u cancels what it sent to socket %u", socket.index, to);
        rp_rds_cancel(socket.native, &node, sockets_[to].port());
        forgive([&](const Datagram& datagram) { return datagram.from == socket.index && datagram.to == to; });
    } else if (lot < 6) {
        trial.note("host%u destroys its RDS node", machine.index + 1);
        halt(machine);
    } else if (lot < 9) {
        return release_region(machine);
    } else if (lot < 10) {
        trial.note("socket %u is closed and opened again", socket.index);
        rp_rds_close(socket.native);
        forget(socket);
        if (!open(socket))
            halt(machine);
    } else if (lot < 13) {
        const rp_rds_message ping{.size = sizeof ping, .port = RP_RDS_PING_PORT, .node = node};
        return rp_rds_send(socket.native, &ping) == RP_OK;
    } else if (!socket.offers.empty()) {
        return use_offer(socket);
    } else if (uses_rdma_ && !is_local && trial.one_in(4)) {
        return offer_region(socket, to);
    } else {
        return send(socket, to, trial.size(fragment_bytes, std::min(socket.send_bytes, max_datagram_bytes))) == RP_OK;
    }
    return true;
}

rp_status RdsWorkload::send(Socket& socket, uint32_t to, uint32_t bytes, rp_rds_message message)
{
    const auto tag = static_cast<uint32_t>(datagrams_.size());
    bytes = std::max<uint32_t>(bytes, sizeof tag);
    buffer_.resize(std::max<size_t>(buffer_.size(), bytes));
    std::memcpy(buffer_.data(), &tag, sizeof tag);
    fill(buffer_.data() + sizeof tag, tag, bytes - sizeof tag);
    message.size = sizeof message;
    message.port = sockets_[to].port();
    message.node = trial.address(sockets_[to].machine.index, RP_RDS_CM_PORT);
    message.data = buffer_.data();
    message.bytes = trial.one_in(4) ? trial.below(bytes) : bytes;
    std::vector<uint8_t> rest(bytes - message.bytes);
    Pieces list;
    if (!rest.empty()) {
        list.cut(trial, rest.data(), rest.size());
        list.write(buffer_.data() + message.bytes);
        message.pages = list.pages();
    }

    const rp_status status = rp_rds_send(socket.native, &message);
    if (status == RP_E_AGAIN || status == RP_E_CONGESTED) {
        socket.awaited |= status == RP_E_AGAIN ? RP_RDS_WRITABLE : RP_RDS_UNCONGESTED;
    } else if (status != RP_OK) {
        VERIFY(status == RP_E_NO_MEMORY, "a datagram was refused: %s", rp_status_name(status));
    } else {
        trial.note("socket %u sends datagram %u of %u bytes to socket %u", socket.index, tag, bytes, to);
        // One with RDMA is never sent twice, and a node says only how many it has given up.
        const bool is_owed = message.region == nullptr && message.transfer == nullptr && !gives_up_;
        datagrams_.push_back({.from = socket.index, .to = to, .bytes = bytes, .is_owed = is_owed});
        owed_ += is_owed ? 1 : 0;
    }
    return status;
}

RdsWorkload::Loan* RdsWorkload::lend(const Loan& terms)
{
    void* memory = rp_alloc(terms.machine.loop, terms.bytes);
    if (memory == nullptr)
        return nullptr;
    Loan& loan = loans_.emplace_back(terms);
    loan.memory = memory;
    if (trial.one_in(2))
        loan.list.cut(trial, memory, terms.bytes);
    if (terms.is_sink)
        return &loan;
    fill(memory, terms.tag, terms.bytes);
    if (loan.list.pages() != nullptr) {
        const auto* filled = static_cast<uint8_t*>(memory);
        loan.list.write(std::vector(filled, filled + terms.bytes).data());
    }
    return &loan;
}

void RdsWorkload::release(Loan& loan)
{
    loan.is_sink = false; // it may hold anything
    rp_rds_region_release(std::exchange(loan.region, nullptr));
}

void RdsWorkload::take_back(Loan& loan)
{
    rp_free(loan.machine.loop, loan.memory, loan.bytes);
    loans_.remove_if([&](const Loan& other) { return &other == &loan; });
}

bool RdsWorkload::offer_region(Socket& socket, uint32_t to)
{
    const auto tag = static_cast<uint32_t>(datagrams_.size());
    Loan* loan = lend({*this, socket.machine, tag, 1 + trial.size(fragment_bytes, 500'000), trial.one_in(2), true});
    if (loan == nullptr)
        return false;
    const rp_rds_region_options options{.size = sizeof options,
                                        .flags = uint32_t{RP_RDS_USE_ONCE} |
                                                 (loan->is_sink ? RP_RDS_WRITE : RP_RDS_READ) |
                                                 (uses_atomics_ ? RP_RDS_ATOMIC : 0),
                                        .addr = loan->addr(),
                                        .bytes = loan->addr() != nullptr ? loan->bytes : 0,
                                        .done = method<&Loan::on_done>,
                                        .context = loan,
                                        .pages = loan->list.pages()};
    if (rp_rds_region_create(socket.native, &options, &loan->region) != RP_OK) {
        take_back(*loan);
        return false;
    }
    if (send(socket, to, trial.below(100), {.region = loan->region}) != RP_OK) {
        release(*loan);
        return false;
    }
    datagrams_[tag].rdma_bytes = loan->bytes;
    datagrams_[tag].offers_sink = loan->is_sink;
    return true;
}

bool RdsWorkload::release_region(const Machine& machine)
{
    const auto is_ours = [&](const Loan& loan) { return &loan.machine == &machine && loan.region != nullptr; };
    const auto found = std::find_if(loans_.rbegin(), loans_.rend(), is_ours);
    if (found == loans_.rend())
        return false;
    trial.note("the region of datagram %u is released", found->tag);
    release(*found);
    return true;
}

bool RdsWorkload::use_offer(Socket& socket)
{
    const Offer offer = socket.offers.back();
    const Datagram terms = datagrams_[offer.tag];
    // Adding nothing reads the first word.
    const bool is_atomic = uses_atomics_ && !terms.offers_sink && terms.rdma_bytes >= sizeof(uint64_t) &&
                           (offer.cookie >> 32) % sizeof(uint64_t) == 0 && trial.one_in(2);
    const uint32_t bytes = is_atomic ? sizeof(uint64_t) : terms.rdma_bytes;
    const uint32_t fetch = is_atomic ? RP_RDS_FETCH_ADD : RP_RDS_READ;
    Loan* loan = lend({*this, socket.machine, offer.tag, bytes, !terms.offers_sink, false});
    if (loan == nullptr)
        return false;
    const rp_rds_transfer transfer{.size = sizeof transfer,
                                   .flags = terms.offers_sink ? uint32_t{RP_RDS_WRITE} : fetch | RP_RDS_FENCE,
                                   .cookie = offer.cookie,
                                   .addr = loan->addr(),
                                   .bytes = loan->addr() != nullptr ? loan->bytes : 0,
                                   .done = method<&Loan::on_done>,
                                   .context = loan,
                                   .pages = loan->list.pages()};
    if (send(socket, offer.from, trial.below(100), {.transfer = &transfer}) != RP_OK) {
        take_back(*loan);
        return false;
    }
    if (!is_atomic) // the region has yet to be used
        socket.offers.pop_back();
    return true;
}

void RdsWorkload::on_done(Loan& loan, rp_status status)
{
    const char* kind = loan.is_region ? "region" : "transfer";
    trial.note("the %s of datagram %u is done: %s", kind, loan.tag, rp_status_name(status));
    if (status == RP_OK && loan.is_sink) {
        std::vector<uint8_t> joined(loan.addr() == nullptr ? loan.bytes : 0);
        loan.list.read(joined.data());
        VERIFY(holds(joined.empty() ? loan.memory : joined.data(), loan.tag, loan.bytes),
               "the %s of datagram %u holds wrong bytes", kind, loan.tag);
        trial.count_verified();
    }
    VERIFY(status == RP_OK || status == RP_E_UNSUPPORTED || status == RP_E_CONNECTION_LOST || !trial.is_calm() ||
               has_disturbed_,
           "the %s of datagram %u failed for no reason: %s", kind, loan.tag, rp_status_name(status));
    take_back(loan);
}

bool RdsWorkload::read(Socket& socket)
{
    rp_rds_datagram arrived{.size = sizeof arrived};
    socket.is_readable =
        socket.is_readable && rp_rds_receive(socket.native, buffer_.data(), buffer_.size(), 0, &arrived) == RP_OK;
    if (socket.is_readable && (arrived.port != RP_RDS_PING_PORT || arrived.full_bytes != 0))
        check_arrival(socket, arrived);
    return socket.is_readable;
}

void RdsWorkload::check_arrival(Socket& socket, const rp_rds_datagram& arrived)
{
    uint32_t tag = UINT32_MAX;
    std::memcpy(&tag, buffer_.data(), std::min<size_t>(sizeof tag, arrived.bytes));
    if (!VERIFY(tag < datagrams_.size(), "a datagram arrived that nobody sent"))
        return;
    Datagram& sent = datagrams_[tag];
    const Socket& sender = sockets_[sent.from];
    const rp_addr node = trial.address(sender.machine.index, RP_RDS_CM_PORT);
    trial.note("socket %u reads datagram %u", socket.index, tag);
    VERIFY(sent.to == socket.index && arrived.port == sender.port() &&
               std::memcmp(&arrived.node, &node, sizeof node) == 0,
           "datagram %u went astray", tag);
    VERIFY(arrived.full_bytes == sent.bytes && holds(buffer_.data() + sizeof tag, tag, sent.bytes - sizeof tag),
           "datagram %u holds wrong bytes", tag);
    VERIFY((arrived.cookie != 0) == (sent.rdma_bytes != 0), "datagram %u has a wrong cookie", tag);
    trial.count_verified();

    uint32_t& expected = expected_[{sent.to, sent.from}];
    VERIFY(tag >= expected, "datagram %u arrived twice, or out of order", tag);
    for (; expected < tag; ++expected) {
        const Datagram& earlier = datagrams_[expected];
        VERIFY(!earlier.is_owed || earlier.from != sent.from || earlier.to != sent.to,
               "datagram %u arrived although datagram %u has not", tag, expected);
    }
    expected = tag + 1;
    owed_ -= std::exchange(sent.is_owed, false) ? 1 : 0;
    if (arrived.cookie != 0)
        socket.offers.push_back({sent.from, arrived.cookie, tag});
}

const char* RdsWorkload::unfinished() const
{
    if (owed_ != 0)
        return "a datagram has not arrived";
    if (std::any_of(loans_.begin(), loans_.end(), [](const Loan& loan) { return !loan.is_region; }))
        return "a transfer is not done";
    for (const Socket& socket : sockets_) {
        rp_rds_socket_info info{.size = sizeof info};
        if (socket.native == nullptr || rp_rds_query(socket.native, &info) != RP_OK)
            return "a node cannot be made";
        if (info.send_queued_bytes != 0 || info.receive_queued_bytes != 0)
            return info.send_queued_bytes != 0 ? "a datagram is not acknowledged" : "RP_RDS_READABLE has not come";
        if (socket.awaited != 0)
            return (socket.awaited & RP_RDS_WRITABLE) != 0 ? "RP_RDS_WRITABLE has not come" : "a port stays congested";
    }
    return nullptr;
}

void RdsWorkload::prove_progress()
{
    for (Machine& machine : trial.machines) {
        const uint32_t next = (machine.index + 1) % trial.machines.size();
        const auto is_sent = [&] {
            return send(*sockets_of(machine), next * sockets_per_node + trial.below(sockets_per_node), 16'000) == RP_OK;
        };
        trial.insist("a port stays congested", is_sent);
    }
    VERIFY(trial.await(200 * RP_SECOND, [this] { return unfinished() == nullptr; }),
           "no progress after the faults stopped: %s", unfinished());
}

} // namespace

std::unique_ptr<Workload> make_rds_workload(Trial& trial)
{
    return std::make_unique<RdsWorkload>(trial);
}

} // namespace rp::trial
