// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/util/xdr.h"

#include <algorithm>

#include "tests/support/test_loop.h"

namespace {

// Laid out by hand from RFC 4506 sections 4.2, 4.5, 4.4 and 4.10.
constexpr uint8_t wire[] = {1, 2, 3, 4, 0, 0, 0,   5,   0,   0,   0,   6, 0, 0,
                            0, 1, 0, 0, 0, 5, 'h', 'e', 'l', 'l', 'o', 0, 0, 0};
constexpr uint8_t hello[] = {'h', 'e', 'l', 'l', 'o'};

bool read_all(rp::ConstBytes bytes)
{
    rp::XdrReader reader{bytes};
    const bool same = reader.u32() == 0x01020304 && reader.u64() == 0x500000006 && reader.boolean() &&
                      std::ranges::equal(reader.opaque(), hello);
    return reader.ok() && same;
}

bool write_all(rp::Bytes bytes)
{
    rp::XdrWriter writer{bytes};
    writer.u32(0x01020304);
    writer.u64(0x500000006);
    writer.boolean(true);
    writer.opaque(hello);
    return writer.ok();
}

} // namespace

TEST_GROUP(Xdr){};

TEST(Xdr, MatchesTheRfcAndZeroesThePad)
{
    std::vector<uint8_t> written(sizeof wire, 0xff);
    CHECK(write_all(written));
    MEMCMP_EQUAL(wire, written.data(), sizeof wire);
    CHECK(read_all(wire));
}

TEST(Xdr, FailsAtEveryTruncation)
{
    for (size_t size = 0; size < sizeof wire; ++size) {
        std::vector<uint8_t> bytes(wire, wire + size);
        CHECK_FALSE(read_all(bytes));
        CHECK_FALSE(write_all(bytes));
    }
}

TEST(Xdr, ABadLengthOrBooleanIsSticky)
{
    const uint8_t bytes[] = {0xff, 0xff, 0xff, 0xfe, 0, 0, 0, 7};
    rp::XdrReader length{bytes};
    CHECK(length.opaque().empty());
    CHECK_EQUAL(0, length.u32());
    CHECK_FALSE(length.ok());

    rp::XdrReader boolean{bytes};
    boolean.boolean();
    CHECK_FALSE(boolean.ok());

    rp::XdrReader bounded{rp::ConstBytes{wire}.subspan(16)};
    bounded.opaque(4);
    CHECK_FALSE(bounded.ok());
}
