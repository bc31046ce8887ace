// SPDX-License-Identifier: MIT OR GPL-2.0-only
// XDR (RFC 4506) over a span. Running off the end is sticky: later calls do nothing and read zeros,
// so a caller checks ok() once, before it acts on what it read.
#pragma once

#include "core/util/objects.h"

#include <boost/endian/conversion.hpp>

namespace rp {

constexpr size_t xdr_pad(size_t bytes)
{
    return (0 - bytes) & 3;
}

template <class Byte>
class XdrCursor {
public:
    explicit XdrCursor(std::span<Byte> bytes) : bytes_{bytes} {}

    bool ok() const { return ok_; }
    void fail() { ok_ = false; }
    size_t position() const { return position_; }
    std::span<Byte> rest() const { return ok_ ? bytes_.subspan(position_) : std::span<Byte>{}; }

protected:
    // Null when there is no room. Callers test ok(): under the kernel's flags, a test for null makes g++ warn falsely.
    Byte* advance(size_t count)
    {
        ok_ = ok_ && count <= bytes_.size() - position_;
        return ok_ ? bytes_.data() + std::exchange(position_, position_ + count) : nullptr;
    }

private:
    std::span<Byte> bytes_;
    size_t position_ = 0;
    bool ok_ = true;
};

class XdrReader : public XdrCursor<const uint8_t> {
public:
    using XdrCursor::XdrCursor;

    uint32_t u32()
    {
        const uint8_t* at = advance(4);
        return ok() ? boost::endian::load_big_u32(at) : 0;
    }

    uint64_t u64()
    {
        const uint8_t* at = advance(8);
        return ok() ? boost::endian::load_big_u64(at) : 0;
    }

    bool boolean()
    {
        const uint32_t value = u32();
        if (value > 1)
            fail();
        return value == 1;
    }

    // Steps over the pad too.
    ConstBytes fixed(size_t count)
    {
        const uint8_t* at = advance(count);
        advance(xdr_pad(count));
        return ok() ? ConstBytes{at, count} : ConstBytes{};
    }

    ConstBytes opaque(uint32_t max_bytes = UINT32_MAX)
    {
        const uint32_t count = u32();
        if (count > max_bytes)
            fail();
        return fixed(count);
    }
};

class XdrWriter : public XdrCursor<uint8_t> {
public:
    using XdrCursor::XdrCursor;

    void u32(uint32_t value)
    {
        if (uint8_t* at = advance(4); ok())
            boost::endian::store_big_u32(at, value);
    }

    void u64(uint64_t value)
    {
        if (uint8_t* at = advance(8); ok())
            boost::endian::store_big_u64(at, value);
    }

    void boolean(bool value) { u32(value ? 1 : 0); }

    // Bytes that are XDR already: no pad is added.
    void raw(ConstBytes data)
    {
        if (uint8_t* at = advance(data.size()); ok())
            copy_bytes(at, data.data(), data.size());
    }

    void fixed(ConstBytes data)
    {
        raw(data);
        if (uint8_t* at = advance(xdr_pad(data.size())); ok())
            zero_bytes(at, xdr_pad(data.size()));
    }

    void opaque(ConstBytes data)
    {
        u32(static_cast<uint32_t>(data.size()));
        fixed(data);
    }
};

} // namespace rp
