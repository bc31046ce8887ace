// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The transport header of RFC 8166 and the private data of RFC 8797. Pure functions of bytes.
// A parsed header is a view of its receive buffer, so no count that a peer sends sizes anything.
#pragma once

#include "core/util/xdr.h"

namespace rp::rpc {

constexpr uint32_t protocol_version = 1;
constexpr uint32_t default_inline_bytes = 1024;
constexpr uint32_t bare_header_bytes = 28;
constexpr uint32_t segment_bytes = 16;
constexpr uint32_t read_entry_bytes = 8 + segment_bytes;
constexpr uint32_t min_rpc_bytes = 8; // the XID and the direction

// Linux puts at most 17 segments in a chunk; it and illumos send one Write chunk.
constexpr uint32_t max_segments_per_list = 128;
constexpr uint32_t max_write_chunks = 4;

enum Type : uint32_t { rdma_msg, rdma_nomsg, rdma_msgp, rdma_done, rdma_error };
enum Error : uint32_t { err_version = 1, err_chunk };
enum Direction : uint32_t { rpc_call, rpc_reply };

struct Segment {
    uint32_t key;
    uint32_t bytes;
    uint64_t addr;
};

// Segments where they lie in a header: a Write or Reply chunk, or any run of the Read list.
class Segments {
public:
    Segments() = default;
    Segments(const uint8_t* first, uint32_t count, uint32_t stride) : first_{first}, count_{count}, stride_{stride} {}

    uint32_t size() const { return count_; }
    Segment operator[](uint32_t index) const;
    uint64_t total_bytes() const;

    // Of the Read list.
    uint32_t position() const { return boost::endian::load_big_u32(first_ - 4); }
    // Removes and returns the leading segments that share a position.
    Segments take_read_chunk();

private:
    const uint8_t* first_ = nullptr;
    uint32_t count_ = 0;
    uint32_t stride_ = 0;
};

struct Header {
    enum Form : uint8_t { runt, other_version, malformed, sound };

    Form form = runt;
    bool has_reply_chunk = false;
    uint32_t xid = 0;
    uint32_t version = 0;
    uint32_t credits = 0;
    uint32_t type = 0;
    uint32_t error = 0;
    uint32_t write_chunk_count = 0;
    Segments reads;
    Segments writes[max_write_chunks];
    Segments reply_chunk;
    ConstBytes body;

    bool has_chunks() const { return reads.size() != 0 || write_chunk_count != 0 || has_reply_chunk; }
};

// `header` is freshly constructed.
void parse_header(ConstBytes message, Header& header);

// Whether it starts with what put_bare_header writes: rdma_msg and three empty lists.
inline bool is_bare(ConstBytes message)
{
    using namespace boost::endian;
    return message.size() >= bare_header_bytes && load_big_u32(&message[4]) == protocol_version &&
           (load_little_u64(&message[12]) | load_little_u64(&message[20])) == 0;
}

// What parse_header makes of such a message.
inline Header bare_header_of(ConstBytes message)
{
    return {.form = Header::sound,
            .xid = boost::endian::load_big_u32(&message[0]),
            .version = protocol_version,
            .credits = boost::endian::load_big_u32(&message[8]),
            .type = rdma_msg,
            .body = message.subspan(bare_header_bytes)};
}

inline bool starts_rpc(ConstBytes message, uint32_t xid, Direction direction)
{
    return message.size() >= min_rpc_bytes && boost::endian::load_big_u32(message.data()) == xid &&
           boost::endian::load_big_u32(message.data() + 4) == direction;
}

inline void put_fixed_words(XdrWriter& out, uint32_t xid, uint32_t credits, Type type)
{
    out.u32(xid);
    out.u32(protocol_version);
    out.u32(credits);
    out.u32(type);
}

// The header of a message with no chunks. `to` has room for it.
inline void put_bare_header(uint8_t* to, uint32_t xid, uint32_t credits)
{
    boost::endian::store_big_u32(to, xid);
    boost::endian::store_big_u32(to + 4, protocol_version);
    boost::endian::store_big_u32(to + 8, credits);
    zero_bytes(to + 12, bare_header_bytes - 12);
}

void put_segment(XdrWriter& out, const Segment& segment);
// Returns a chunk to its owner, with lengths that add up to `used_bytes`.
void put_used_chunk(XdrWriter& out, const Segments& chunk, uint32_t used_bytes);

struct PrivateData {
    static constexpr uint32_t wire_bytes = 8;

    bool is_present = false;
    bool accepts_invalidation = false;
    uint32_t send_bytes = default_inline_bytes;
    uint32_t receive_bytes = default_inline_bytes;

    // Anything unrecognised counts as absent.
    static PrivateData parse(ConstBytes data);
    void put(std::span<uint8_t, wire_bytes> to) const;
};

// Our own extension. A server that keeps replies puts this behind RFC 8797's private data, where others ignore it.
struct Offer {
    static constexpr uint32_t wire_bytes = 8;

    uint32_t first_grant = 0; // 0: there is no offer

    static Offer parse(ConstBytes private_data);
    void put(Bytes to) const;
};

// A client that got the Offer says in each call how many replies it has received. The upper half of its credit request
// holds a tag and the low bits of that count, which are enough: no more than a grant of replies is ever under way.
// A relay has a tag of its own: it counts the replies that it has passed on, and lags by up to RP_RPC_MAX_UNCONFIRMED.
constexpr uint32_t receipt_tag = 5, relay_receipt_tag = 6;
constexpr uint32_t receipt_modulus = 1 << 13;

inline uint32_t with_receipt(uint32_t credits, uint64_t replies, bool is_relay = false)
{
    const uint32_t tag = is_relay ? relay_receipt_tag : receipt_tag;
    return (tag * receipt_modulus + static_cast<uint32_t>(replies % receipt_modulus)) << 16 | credits;
}

inline uint32_t receipt_tag_in(uint32_t credits)
{
    return (credits >> 16) / receipt_modulus;
}

// The count, or 0 if there is none.
inline uint64_t receipt_in(uint32_t credits, uint64_t replies_sent)
{
    const uint64_t under_way = (replies_sent - (credits >> 16)) % receipt_modulus;
    const bool is_tagged = receipt_tag_in(credits) == receipt_tag || receipt_tag_in(credits) == relay_receipt_tag;
    return is_tagged && under_way <= replies_sent ? replies_sent - under_way : 0;
}

// From our client to a server that made the Offer. It takes no credit, and has no reply. Its type is RDMA_DONE, which
// RFC 8166 retires.
struct Notice {
    static constexpr uint32_t wire_bytes = 32;

    enum Kind : uint32_t { none, no_more_calls, closing, closing_for_good, receipt };

    Kind kind = none;
    uint64_t replies_received = 0;

    static Notice parse(ConstBytes message);
    void put(Bytes to) const;
};

} // namespace rp::rpc
