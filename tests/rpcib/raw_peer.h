// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A scripted peer on the bare connection manager. It knows RFC 8166's header, and nothing of rpcib.
#pragma once

#include "rdmaport/cm.h"

#include <list>
#include <optional>

#include "tests/rpcib/ends.h"

namespace rp::test {

enum : uint32_t { rdma_msg, rdma_nomsg, rdma_msgp, rdma_done, rdma_error };
enum : uint32_t { err_version = 1, err_chunk };

using Chunk = std::vector<Segment>;

struct ReadEntry {
    uint32_t position;
    Segment segment;
};

struct Frame {
    uint32_t xid = 0;
    uint32_t version = 1;
    uint32_t credits = 32;
    uint32_t type = rdma_msg;
    std::vector<ReadEntry> reads;
    std::vector<Chunk> writes;
    std::optional<Chunk> reply_chunk;
    Data body; // of an error too

    // Of one that was received.
    size_t wire_bytes = 0;
    std::optional<uint32_t> invalidated;

    Data encode() const;
};

// illumos sends none. Linux's client accepts remote invalidation; its server sets no flag.
inline Data private_data(bool accepts_invalidation, uint32_t send_kib = 4, uint32_t receive_kib = 4)
{
    return xdr(0xF6AB0E18, 1 << 24 | accepts_invalidation << 16 | (send_kib - 1) << 8 | (receive_kib - 1));
}

class RawPeer {
public:
    RawPeer(TestLoop& loop, Data own_private_data) : loop_{loop}, private_data_{std::move(own_private_data)} {}
    RawPeer(const RawPeer&) = delete;
    ~RawPeer();

    // These three wait for the outcome.
    rp_status connect(const rp_addr& server);
    void await_connection();
    rp_status await_end();
    // Accepts one connection at a time, for as long as it lives.
    rp_addr listen();
    void drop();
    // To make it pass for another kind. It is the one device of the loop.
    rp_device_info& device() const { return const_cast<rp_device_info&>(*rp_device_query(rp_cm_device(id_))); }

    // The memory is the peer's own, and stays where it is.
    Segment expose(Data contents, rp_wr_flag access = RP_WR_REMOTE_READ);
    Segment offer_room(uint32_t bytes) { return expose(Data(bytes, untouched), RP_WR_REMOTE_WRITE); }
    Data contents(const Segment& segment) const;

    void send(Data message, std::optional<uint32_t> invalidate = {});
    void send(const Frame& frame, std::optional<uint32_t> invalidate = {}) { send(frame.encode(), invalidate); }
    Frame receive();
    size_t unread() const { return inbox_.size(); }
    Data read(const Segment& segment);
    void write(const Segment& segment, Data bytes);

    static constexpr uint8_t untouched = 0xEE;

    std::optional<rp_addr> local;
    uint32_t receives = 64; // posted on each connection, and again as each is used
    uint32_t receive_bytes = 4096;
    uint32_t read_depth = 4;
    bool drops_at_once = false;
    uint32_t connections = 0;
    Data peer_private_data;
    uint32_t peer_read_depth = 0; // how many Reads the peer will serve

private:
    struct Work {
        RawPeer* peer;
        Data bytes;
        rp_wr wr{};
        bool is_done = false;
    };

    void on_event(const rp_cm_event& event);
    void open(bool is_passive);
    Work& post(rp_op op, Data bytes, uint32_t flags = 0, const Segment& remote = {});
    void on_done(Work& work);

    TestLoop& loop_;
    Data private_data_;
    rp_cm_id* listener_ = nullptr;
    rp_cm_id* id_ = nullptr;
    bool is_up_ = false;
    std::optional<rp_status> end_;
    std::list<Work> works_;
    std::deque<Frame> inbox_;
};

} // namespace rp::test
