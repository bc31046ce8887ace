// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Page lists without a device: their constructors, and slices against a plain list of addresses.
#include "rdmaport/posix.h"

#include <algorithm>
#include <random>
#include <sys/uio.h>
#include <vector>

#include "tests/support/test_loop.h"

TEST_GROUP(Pages){};

TEST(Pages, SlicesOfSlicesReadAndWriteTheirOwnBytes)
{
    for (uint32_t seed = 0; seed < 300; ++seed) {
        std::mt19937 random{seed};
        std::vector<uint8_t> memory(2000);
        std::generate(memory.begin(), memory.end(), [&] { return random(); });
        std::vector<rp_extent> extents;
        for (size_t at = 0; at < 1900; at += extents.back().bytes + random() % 3)
            extents.push_back({&memory[at], random() % 4 == 0 ? 0 : random() % 100});
        std::shuffle(extents.begin(), extents.end(), random);
        std::vector<iovec> iovecs;
        std::vector<size_t> model; // where each byte of the list lies in the memory
        for (const rp_extent& extent : extents) {
            iovecs.push_back({extent.bytes != 0 ? extent.addr : nullptr, extent.bytes});
            for (size_t index = 0; index < extent.bytes; ++index)
                model.push_back(static_cast<uint8_t*>(extent.addr) - memory.data() + index);
        }

        rp_pages pages;
        CHECK_OK(seed % 2 != 0 ? rp_pages_from_iovec(&pages, iovecs.data(), iovecs.size())
                               : rp_pages_from_extents(&pages, extents.data(), extents.size()));
        while (!model.empty()) {
            CHECK_EQUAL(model.size(), pages.bytes);
            const size_t offset = random() % (model.size() + 1), bytes = random() % (model.size() - offset + 1);
            std::vector<uint8_t> flat(bytes), expected = memory;
            CHECK_OK(rp_pages_read(&pages, offset, flat.data(), bytes));
            for (size_t index = 0; index < bytes; ++index) {
                CHECK_EQUAL(memory[model[offset + index]], flat[index]);
                expected[model[offset + index]] = ++flat[index];
            }
            CHECK_OK(rp_pages_write(&pages, offset, flat.data(), bytes));
            CHECK(expected == memory);

            const size_t front = random() % (model.size() / 4 + 1), back = 1 + random() % (model.size() - front);
            model = {model.begin() + static_cast<ptrdiff_t>(front), model.end() - static_cast<ptrdiff_t>(back)};
            CHECK_OK(rp_pages_slice(&pages, front, model.size(), &pages));
        }
    }
}

TEST(Pages, RangeBeyondTheListIsRefused)
{
    char memory[] = "0123456789", flat[4] = "";
    rp_pages pages, part{};
    CHECK_OK(rp_pages_from_range(&pages, memory, 10));
    CHECK_OK(rp_pages_read(&pages, 7, flat, 3));
    STRCMP_EQUAL("789", flat);
    CHECK_OK(rp_pages_slice(&pages, 10, 0, &part));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_slice(&pages, 11, 0, &part));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_slice(&pages, 2, SIZE_MAX, &part));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_read(&pages, 8, flat, 3));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_write(&pages, 8, flat, 3));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_write(&pages, 0, nullptr, 3));
    STRCMP_EQUAL("0123456789", memory);
}

TEST(Pages, MalformedListIsRefused)
{
    char memory[1];
    rp_pages pages{};
    CHECK_OK(rp_pages_read(&pages, 0, nullptr, 0));
    CHECK_OK(rp_pages_from_extents(&pages, nullptr, 0));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_from_extents(&pages, nullptr, 1));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_from_range(&pages, nullptr, 1));
    CHECK_EQUAL(RP_E_INVALID, rp_pages_from_range(&pages, memory, SIZE_MAX));
    const rp_extent with_null[] = {{memory, 1}, {nullptr, 1}};
    CHECK_EQUAL(RP_E_INVALID, rp_pages_from_extents(&pages, with_null, 2));
    const rp_extent half{reinterpret_cast<void*>(1), SIZE_MAX / 2 + 1}, too_long[] = {half, half};
    CHECK_EQUAL(RP_E_INVALID, rp_pages_from_extents(&pages, too_long, 2));
    const rp_extent one{memory, 1};
    CHECK_OK(rp_pages_from_extents(&pages, &one, 1));
    pages.bytes = 2;
    CHECK_EQUAL(RP_E_INVALID, rp_pages_read(&pages, 1, memory, 1));
    pages = {.bytes = 1};
    CHECK_EQUAL(RP_E_INVALID, rp_pages_read(&pages, 0, memory, 1));
}
