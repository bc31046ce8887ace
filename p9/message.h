// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The little that a transport must know of 9P's messages. All dialects agree on it.
#pragma once

#include "core/util/objects.h"
#include "rdmaport/p9.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>

namespace rp::p9 {

// A request's type is even, and its reply's is one more.
enum Type : uint8_t { t_version = 100, r_version, t_flush = 108, r_flush };

// A view of one message that is at least a header long.
class Message {
public:
    explicit Message(uint8_t* start) : start_{start} {}

    uint8_t* data() const { return start_; }
    uint32_t size() const { return boost::endian::load_little_u32(start_); }
    uint8_t type() const { return start_[4]; }
    uint16_t tag() const { return boost::endian::load_little_u16(start_ + 5); }
    bool is_request() const { return type() % 2 == 0; }
    bool is_version() const { return type() == t_version || type() == r_version; }

    // Whether it is long enough for the accessors below.
    bool has_its_fields() const
    {
        return size() >= RP_P9_HEADER_BYTES + (is_version() ? 4U : type() == t_flush ? 2U : 0U);
    }
    uint16_t old_tag() const { return boost::endian::load_little_u16(body()); }
    uint32_t msize() const { return boost::endian::load_little_u32(body()); }
    void lower_msize(uint32_t limit) const { boost::endian::store_little_u32(body(), std::min(msize(), limit)); }

private:
    uint8_t* body() const { return start_ + RP_P9_HEADER_BYTES; }

    uint8_t* start_;
};

} // namespace rp::p9
