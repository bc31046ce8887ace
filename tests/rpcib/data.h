// SPDX-License-Identifier: MIT OR GPL-2.0-only
// XDR by hand, so that the tests share no encoder with the code that they test.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace rp::test {

using Data = std::vector<uint8_t>;

struct Segment {
    uint32_t key = 0;
    uint32_t bytes = 0;
    uint64_t addr = 0;

    Segment part(uint32_t offset, uint32_t count) const { return {key, count, addr + offset}; }
};

inline void append(Data& to, uint32_t word)
{
    for (int shift = 24; shift >= 0; shift -= 8)
        to.push_back(static_cast<uint8_t>(word >> shift));
}

inline void append(Data& to, const Data& bytes)
{
    to.insert(to.end(), bytes.begin(), bytes.end());
}

inline void append(Data& to, const Segment& segment)
{
    for (const uint64_t word : {uint64_t{segment.key}, uint64_t{segment.bytes}, segment.addr >> 32, segment.addr})
        append(to, static_cast<uint32_t>(word));
}

// Numbers become words; bytes are taken as they are.
template <class... Parts>
Data xdr(const Parts&... parts)
{
    Data data;
    (append(data, parts), ...);
    return data;
}

inline uint32_t size_of(const Data& data)
{
    return static_cast<uint32_t>(data.size());
}

inline Data zeros(size_t count)
{
    return Data(count);
}

inline Data pad_of(const Data& bytes)
{
    return zeros((4 - bytes.size() % 4) % 4);
}

inline Data opaque(const Data& bytes)
{
    return xdr(bytes.size(), bytes, pad_of(bytes));
}

inline Data text(std::string_view letters)
{
    return opaque(Data(letters.begin(), letters.end()));
}

inline Data data_at(const void* addr, size_t count)
{
    const auto* first = static_cast<const uint8_t*>(addr);
    return {first, first + count};
}

inline Data slice(const Data& data, size_t offset, size_t count)
{
    return data_at(data.data() + offset, count);
}

inline uint32_t word_at(const Data& data, size_t offset)
{
    uint32_t word = 0;
    for (size_t at = offset; at < offset + 4; ++at)
        word = word << 8 | data.at(at);
    return word;
}

constexpr uint32_t call_header_bytes = 40;

inline Data call_header(uint32_t xid, uint32_t procedure = 1, uint32_t program = 0x20049000, uint32_t version = 1)
{
    return xdr(xid, 0, 2, program, version, procedure, 0, 0, 0, 0);
}

inline Data reply_header(uint32_t xid)
{
    return xdr(xid, 1, 0, 0, 0, 0);
}

} // namespace rp::test
