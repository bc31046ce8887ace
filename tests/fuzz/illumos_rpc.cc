// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The checks of illumos's plugin for kernel RPC. A script is the sizes of the Write and Reply chunks that were offered,
// then a message. One that is admitted must have its lists within it, and a reply must keep to the offer.
#include "illumos/rpc/header.h"
#include "tests/fuzz/input.h"

namespace rp::fuzz {
namespace {

constexpr uint32_t plugin_credits = 32;

rpr_header whole_header(Data& message)
{
    rpr_header header;
    REQUIRE(rpr_header_parse(message.data(), message.size(), &header) && header.bytes <= message.size());
    for (const rpr_segments& list : header.lists)
        REQUIRE(list.count == 0 || rpr_segment(&list, list.count - 1) + 16 <= message.data() + header.bytes);
    return header;
}

void fuzz_illumos_rpc(Input input)
{
    const rpr_offer offer{input.u16(), input.u16()};
    Data message = input.rest();
    if (rpr_admit_call(message.data(), message.size())) {
        const rpr_header header = whole_header(message);
        REQUIRE(header.lists[RPR_READ_LIST].count <= (header.is_long ? 1 : 32));
    }
    if (!rpr_admit_reply(message.data(), message.size(), &offer, plugin_credits))
        return;
    const rpr_header header = whole_header(message);
    const uint64_t written = rpr_total_bytes(&header.lists[RPR_WRITE_CHUNK]);
    const uint32_t credits = rpr_word(&message[8]);
    REQUIRE(written % 4 == 0 && written < offer.write_bytes + 4 && header.lists[RPR_READ_LIST].count == 0);
    REQUIRE(!header.is_long || rpr_total_bytes(&header.lists[RPR_REPLY_CHUNK]) <= offer.reply_bytes);
    REQUIRE(credits >= 1 && credits <= plugin_credits);
}

std::vector<Data> illumos_rpc_seeds()
{
    const Data offer = xdr(0x01000100), call = xdr(7, 0, 2, 100003, 3, 7, 1, text("credential"), 0, 0);
    const rp::test::Segment segment{5, 101, 0x1000};
    return {xdr(offer, 7, 1, 8, 0, 1, 64, segment, 1, 64, segment, 0, 1, 2, segment, segment, 0, 0, call),
            xdr(offer, 7, 1, 8, 1, 1, 0, segment, 0, 0, 1, 1, segment),
            xdr(offer, 7, 1, 64, 0, 0, 1, 2, segment, segment, 0, 0, 7, 1),
            xdr(offer, 7, 1, 0, 1, 0, 0, 1, 1, segment)};
}

} // namespace

const Target illumos_rpc_target{"illumos-rpc", fuzz_illumos_rpc, illumos_rpc_seeds};

} // namespace rp::fuzz
