// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/wire.h"

#include <algorithm>

namespace rp::rpc {
namespace {

constexpr uint32_t private_magic = 0xF6AB0E18;
constexpr uint8_t private_version = 1;
constexpr uint8_t flag_accepts_invalidation = 1;
constexpr uint32_t size_unit = 1024;
constexpr uint32_t extension_magic = 0x72707831; // "rpx1"

Segments parse_read_list(XdrReader& in)
{
    const uint8_t* entries = in.rest().data();
    uint32_t count = 0;
    while (in.boolean()) {
        in.fixed(read_entry_bytes - 4);
        if (++count > max_segments_per_list)
            in.fail();
    }
    return count != 0 && in.ok() ? Segments{entries + 8, count, read_entry_bytes} : Segments{};
}

Segments parse_chunk(XdrReader& in, uint32_t max_segments)
{
    const uint32_t count = in.u32();
    if (count > max_segments)
        in.fail();
    const ConstBytes segments = in.fixed(size_t{count} * segment_bytes);
    return in.ok() ? Segments{segments.data(), count, segment_bytes} : Segments{};
}

void parse_lists(XdrReader& in, Header& header)
{
    header.reads = parse_read_list(in);
    uint32_t segments_left = max_segments_per_list;
    while (in.boolean()) {
        if (header.write_chunk_count == max_write_chunks)
            return in.fail();
        const Segments chunk = parse_chunk(in, segments_left);
        segments_left -= chunk.size();
        header.writes[header.write_chunk_count++] = chunk;
    }
    header.has_reply_chunk = in.boolean();
    if (header.has_reply_chunk)
        header.reply_chunk = parse_chunk(in, max_segments_per_list);
}

} // namespace

Segment Segments::operator[](uint32_t index) const
{
    XdrReader in{{first_ + size_t{index} * stride_, segment_bytes}};
    return {.key = in.u32(), .bytes = in.u32(), .addr = in.u64()};
}

uint64_t Segments::total_bytes() const
{
    uint64_t total = 0;
    for (uint32_t index = 0; index < count_; ++index)
        total += (*this)[index].bytes;
    return total;
}

Segments Segments::take_read_chunk()
{
    Segments chunk{first_, 0, stride_};
    while (count_ != 0 && position() == chunk.position()) {
        ++chunk.count_;
        if (--count_ != 0)
            first_ += stride_;
    }
    return chunk;
}

void parse_header(ConstBytes message, Header& header)
{
    if (message.size() < 16)
        return;
    XdrReader in{message};
    header.xid = in.u32();
    header.version = in.u32();
    header.credits = in.u32();
    header.type = in.u32();
    // An error echoes the version of the message that caused it.
    if (header.type == rdma_error) {
        header.error = in.u32();
    } else if (header.version != protocol_version) {
        header.form = Header::other_version;
        return;
    } else if (header.type == rdma_msg || header.type == rdma_nomsg) {
        parse_lists(in, header);
    } else {
        in.fail();
    }
    header.form = in.ok() ? Header::sound : Header::malformed;
    header.body = in.rest();
}

void put_segment(XdrWriter& out, const Segment& segment)
{
    out.u32(segment.key);
    out.u32(segment.bytes);
    out.u64(segment.addr);
}

void put_used_chunk(XdrWriter& out, const Segments& chunk, uint32_t used_bytes)
{
    out.boolean(true);
    out.u32(chunk.size());
    for (uint32_t index = 0; index < chunk.size(); ++index) {
        Segment segment = chunk[index];
        segment.bytes = std::min(segment.bytes, used_bytes);
        used_bytes -= segment.bytes;
        put_segment(out, segment);
    }
}

// RFC 8797 lets another layer's private data come first, so the magic number may be at any offset.
PrivateData PrivateData::parse(ConstBytes data)
{
    for (; data.size() >= wire_bytes; data = data.subspan(1)) {
        if (boost::endian::load_big_u32(data.data()) == private_magic && data[4] == private_version) {
            return {.is_present = true,
                    .accepts_invalidation = (data[5] & flag_accepts_invalidation) != 0,
                    .send_bytes = (data[6] + 1U) * size_unit,
                    .receive_bytes = (data[7] + 1U) * size_unit};
        }
    }
    return {};
}

void PrivateData::put(std::span<uint8_t, wire_bytes> to) const
{
    boost::endian::store_big_u32(to.data(), private_magic);
    to[4] = private_version;
    to[5] = accepts_invalidation ? flag_accepts_invalidation : 0;
    to[6] = static_cast<uint8_t>(send_bytes / size_unit - 1);
    to[7] = static_cast<uint8_t>(receive_bytes / size_unit - 1);
}

Offer Offer::parse(ConstBytes private_data)
{
    XdrReader in{private_data};
    const bool follows_rfc8797 = in.u32() == private_magic;
    in.u32();
    return {follows_rfc8797 && in.u32() == extension_magic ? in.u32() : 0};
}

void Offer::put(Bytes to) const
{
    XdrWriter out{to};
    out.u32(extension_magic);
    out.u32(first_grant);
}

Notice Notice::parse(ConstBytes message)
{
    XdrReader in{message};
    in.fixed(12);
    const bool is_ours = in.u32() == rdma_done && in.u32() == extension_magic;
    const uint32_t kind = in.u32();
    const uint64_t replies = in.u64();
    return is_ours && in.ok() && kind <= receipt ? Notice{static_cast<Kind>(kind), replies} : Notice{};
}

void Notice::put(Bytes to) const
{
    XdrWriter out{to};
    put_fixed_words(out, 0, 1, rdma_done);
    out.u32(extension_magic);
    out.u32(kind);
    out.u64(replies_received);
}

} // namespace rp::rpc
