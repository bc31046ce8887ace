// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The locked-memory limit. The scenario runs this group without CAP_IPC_LOCK, under `ulimit -l 64`.
#include "tests/verbs/ends.h"

using namespace rp::test;

namespace {

constexpr size_t wanted_bytes = 16 << 20;

rp_status try_to_map(TestLoop& loop, size_t bytes)
{
    rp_addr peer = lab_address();
    peer.port = 7174;
    End client{loop};
    client.resolve(loop, peer);
    std::vector<uint8_t> block(bytes);
    rp_mem* mem = nullptr;
    const rp_status status = rp_mem_map(rp_cm_device(client.id), block.data(), bytes, RP_MEM_SINK, &mem);
    if (status == RP_OK)
        rp_mem_unmap(mem);
    client.close();
    return status;
}

} // namespace

TEST_GROUP(memlock){};

TEST(memlock, the_message_names_the_limit_and_the_bytes)
{
    TestLoop loop{open_loop()};
    CHECK_STATUS(RP_E_LOCKED_MEMORY, try_to_map(loop, wanted_bytes));
    const std::string message = explain(loop, RP_E_LOCKED_MEMORY);
    STRCMP_CONTAINS("`ulimit -l` is 64 KiB", message.c_str());
    STRCMP_CONTAINS("16777216 more bytes", message.c_str());
    CHECK_OK(try_to_map(loop, 4096));
    loop.finish();
}

TEST(memlock, software_iwarp_pins_nothing)
{
    TestLoop loop;
    CHECK_OK(try_to_map(loop, wanted_bytes));
    loop.finish();
}
