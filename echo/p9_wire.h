// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The few 9P messages that the echo service and `ping 9p` need.
#pragma once

#include "core/util/assert.h"
#include "core/util/xdr.h"
#include "rdmaport/p9.h"

#include <string_view>

namespace rp::echo {

enum P9Type : uint8_t {
    Rlerror = 7,
    Tversion = 100,
    Rversion,
    Rerror = 107,
    Tflush,
    Rflush,
    Tread = 116,
    Rread,
    Twrite,
    Rwrite,
};

constexpr uint16_t no_tag = 0xffff;
constexpr uint32_t twrite_head_bytes = 23;

// Starts after the header. Running off the end is sticky, as in XDR.
class P9Reader : public XdrCursor<const uint8_t> {
public:
    explicit P9Reader(const rp_p9_event& event) : XdrCursor{{static_cast<const uint8_t*>(event.message), event.bytes}}
    {
        advance(RP_P9_HEADER_BYTES);
    }

    ConstBytes bytes(size_t count)
    {
        const uint8_t* at = advance(count);
        return ok() ? ConstBytes{at, count} : ConstBytes{};
    }

    template <class Number>
    Number number()
    {
        Number value = 0;
        const ConstBytes field = bytes(sizeof value);
        copy_bytes(&value, field.data(), field.size());
        return boost::endian::little_to_native(value);
    }

    std::string_view text()
    {
        const ConstBytes letters = bytes(number<uint16_t>());
        return {reinterpret_cast<const char*>(letters.data()), letters.size()};
    }
};

// The fixed fields of a message. Text is our own, and short.
class P9Writer {
public:
    P9Writer(P9Type type, uint16_t tag) { number<uint32_t>(0).number<uint8_t>(type).number(tag); }

    template <class Number>
    P9Writer& number(Number value)
    {
        value = boost::endian::native_to_little(value);
        return append(&value, sizeof value);
    }

    P9Writer& text(std::string_view letters)
    {
        return number(static_cast<uint16_t>(letters.size())).append(letters.data(), letters.size());
    }

    [[nodiscard]] rp_status send(rp_p9_conn* conn, ConstBytes data = {})
    {
        const auto data_bytes = static_cast<uint32_t>(data.size());
        boost::endian::store_little_u32(head_, length_ + data_bytes);
        return rp_p9_send(conn, head_, length_, data.data(), data_bytes);
    }

private:
    P9Writer& append(const void* bytes, size_t count)
    {
        RP_ASSERT(count <= sizeof head_ - length_);
        copy_bytes(head_ + length_, bytes, count);
        length_ += count;
        return *this;
    }

    uint8_t head_[64];
    uint32_t length_ = 0;
};

} // namespace rp::echo
