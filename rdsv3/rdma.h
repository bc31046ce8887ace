// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDMA beside datagrams: regions that a datagram offers to the peer, and transfers that go before one.
// Both borrow the user's memory, so each reports its end exactly once, when no device can touch that memory.
#pragma once

#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "rdmaport/rds.h"
#include "rdmaport/wr.h"
#include "rdsv3/wire.h"

struct rp_rds_region {};

namespace rp::rds {

class Link;
class Node;
class Peer;
class Socket;

// Waits in the node for its turn to call the user.
struct Notifier : ListHook<Notifier> {
    rp_rds_done* done;
    void* context;
    void (*dispose)(Notifier& notifier);
    rp_status status = RP_OK;
};

// Ends when its datagram has been settled and its request, if one was posted, has completed.
class Transfer : Notifier, Pinned {
public:
    [[nodiscard]] RP_SIDE_PATH static rp_status make(Node& owner, const rp_rds_transfer* given, bool may_be_silent,
                                                     Transfer*& transfer);
    Transfer(Node& owner, const rp_rds_transfer& options, const rp_pages& pages);

    // For its datagram to name. As on Linux, only a Read or a Write that the peer hears of counts as a use.
    uint32_t used_key() const { return is_silent() || is_atomic() ? 0 : wr_.remote_key; }
    bool is_fenced() const { return (flags_ & RP_RDS_FENCE) != 0; }
    bool is_silent() const { return (flags_ & RP_RDS_SILENT) != 0; }
    bool has_context(const void* wanted) const { return context == wanted; }
    [[nodiscard]] RP_SIDE_PATH rp_status start(Link& link);
    // The datagram has been acknowledged (RP_OK), or never will be.
    RP_SIDE_PATH void settle(rp_status outcome);

private:
    // `settled`: the datagram's fate is known, and the request is still with the device.
    enum class State : uint8_t { unposted, posted, completed, settled };

    bool is_atomic() const { return (flags_ & (RP_RDS_FETCH_ADD | RP_RDS_COMPARE_SWAP)) != 0; }
    rp_status place_operands(Link& link);
    void on_done(rp_wr& wr);
    void finish();

    Node& node_;
    rp_pages pages_;
    rp_wr wr_;
    rp_operands operands_;
    const rp_buffer* buffer_ = nullptr; // where the device has those
    uint32_t flags_;
    State state_ = State::unposted;
};

// Exposed on a link when the first datagram that offers it is about to leave, and for no longer than that link lasts.
class Region : public rp_rds_region, public ListHook<Socket>, public TreeHook<>, Notifier, Pinned {
    uint32_t key_ = 0; // 0 until exposed

public:
    using Index = Tree<Region, &Region::key_>;

    [[nodiscard]] static rp_status make(Socket& socket, const rp_rds_region_options* given, rp_rds_region*& region);
    Region(Socket& socket, const rp_rds_region_options& options, const rp_pages& pages);

    rp_loop* loop() const;
    bool is_released() const { return state_ == State::released; }
    // Whether `socket` may offer it to `peer`.
    [[nodiscard]] rp_status check_offer(const Socket& socket, const Peer& peer) const;
    // Each datagram that offers it holds a reference.
    void hold(const Peer& peer);
    void drop();

    // Exposes it. After RP_E_AGAIN the link's peer is woken; another failure says why no datagram can offer it.
    [[nodiscard]] RP_SIDE_PATH rp_status prepare(Link& link);
    uint64_t cookie() const { return make_cookie(key_, offset_); }
    // The peer says that it has read or written it.
    void on_used();
    void release(rp_status outcome);

private:
    enum class State : uint8_t { unexposed, exposing, exposed, released };

    rp_status expose(Link& link);
    void on_exposed(rp_wr& wr);
    void revoke();
    void on_revoked(rp_wr&) { finish(); }
    void finish();

    Node& node_;
    State state_ = State::unexposed;
    Socket& socket_;             // until released
    const Peer* peer_ = nullptr; // meaningful while a datagram offers it or it has a link
    Link* link_ = nullptr;
    rp_wr wr_{};
    rp_pages pages_;
    rp_segment memory_{};
    uint32_t flags_;
    uint32_t offset_ = 0;
    uint32_t references_ = 1; // the user's, until the notifier
};

} // namespace rp::rds
