// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the plugin for kernel RPC lets through to the kernel's decoders.
#include "illumos/rpc/header.h"
#include "tests/rpcib/data.h"

#include <CppUTest/TestHarness.h>

using namespace rp::test;

namespace {

constexpr uint32_t rdma_msg = 0, rdma_nomsg = 1, rdma_error = 4, max_credits = 32;
const Data none = xdr(0);
const Data call = xdr(7, 0, 2, 100003, 3, 7, 1, text("credential"), 0, 0);

Data header(uint32_t type, const Data& reads, const Data& writes, const Data& reply, uint32_t credits = 8)
{
    return xdr(7, 1, credits, type, reads, writes, reply);
}

Data reads_at(uint32_t position, uint32_t count)
{
    Data list;
    while (count-- != 0)
        append(list, xdr(1, position, Segment{5, 100, 0x1000}));
    return xdr(list, none);
}

Data chunk_of(uint32_t bytes)
{
    return xdr(1, 1, Segment{5, bytes, 0x1000});
}

bool admits_call(Data message)
{
    return rpr_admit_call(message.data(), message.size());
}

// Empty if it is refused.
Data admitted_reply(Data message, rpr_offer offer)
{
    return rpr_admit_reply(message.data(), message.size(), &offer, max_credits) ? message : Data{};
}

} // namespace

TEST_GROUP(RpcHeader){};

TEST(RpcHeader, ACallMustBeWholeUpToItsArguments)
{
    const Data whole = xdr(header(rdma_msg, reads_at(size_of(call), 2), xdr(chunk_of(9), none), chunk_of(9)), call);
    CHECK(admits_call(whole));
    for (auto end = whole.begin() + 1; end != whole.end(); ++end)
        CHECK_FALSE(admits_call(Data(whole.begin(), end)));
}

TEST(RpcHeader, CallsThatWouldUpsetTheKernelAreRefused)
{
    CHECK(admits_call(xdr(header(rdma_msg, reads_at(size_of(call), 32), none, none), call)));
    CHECK_FALSE(admits_call(xdr(header(rdma_msg, reads_at(size_of(call), 33), none, none), call)));
    CHECK_FALSE(admits_call(xdr(header(rdma_msg, reads_at(size_of(call) - 4, 1), none, none), call)));
    CHECK_FALSE(admits_call(xdr(header(rdma_msg, none, xdr(chunk_of(9), chunk_of(9), none), none), call)));
    CHECK_FALSE(admits_call(xdr(header(rdma_msg, none, none, none), 7, 0, 2, 1, 1, 1, 1, opaque(zeros(404)), 0, 0)));
    CHECK(admits_call(header(rdma_nomsg, reads_at(0, 1), none, none)));
    CHECK_FALSE(admits_call(header(rdma_nomsg, reads_at(0, 2), none, none)));
    CHECK_FALSE(admits_call(header(rdma_nomsg, none, none, none)));
}

TEST(RpcHeader, ACallWithAWriteChunkLosesItsReplyChunk)
{
    const auto trimmed = [](Data message) {
        message.resize(rpr_trim_call(message.data(), size_of(message)));
        return message;
    };
    const Data reads = reads_at(size_of(call), 1), writes = xdr(chunk_of(9), none);
    const Data with_write = xdr(header(rdma_msg, reads, writes, none), call);
    const Data with_reply = xdr(header(rdma_msg, reads, none, chunk_of(5)), call);
    CHECK(trimmed(xdr(header(rdma_msg, reads, writes, chunk_of(5)), call)) == with_write);
    CHECK(trimmed(with_write) == with_write);
    CHECK(trimmed(with_reply) == with_reply);
}

TEST(RpcHeader, AReplyStaysWithinWhatWasOffered)
{
    const Data written = header(rdma_msg, none, xdr(chunk_of(100), none), none);
    const Data long_reply = header(rdma_nomsg, none, none, chunk_of(100));
    CHECK(admitted_reply(written, {100, 0}) == written);
    CHECK(admitted_reply(written, {99, 100}).empty());
    CHECK(admitted_reply(long_reply, {0, 100}) == long_reply);
    CHECK(admitted_reply(long_reply, {100, 99}).empty());
    CHECK(admitted_reply(header(rdma_nomsg, none, none, none), {100, 100}).empty());
    CHECK(admitted_reply(header(rdma_msg, reads_at(0, 1), none, none), {100, 100}).empty());
    CHECK(admitted_reply(header(rdma_error, none, none, none), {100, 100}).empty());
}

TEST(RpcHeader, AReplyGetsItsPaddingAndBoundedCredits)
{
    CHECK(admitted_reply(header(rdma_msg, none, xdr(chunk_of(97), none), none, 64), {100, 0}) ==
          header(rdma_msg, none, xdr(chunk_of(100), none), none, max_credits));
    CHECK(admitted_reply(header(rdma_msg, none, none, none, 0), {}) == header(rdma_msg, none, none, none, 1));
}

TEST(RpcHeader, AnErrorBecomesAReplyWithNothingInIt)
{
    Data message = xdr(7, 1, 64, rdma_error, 2, zeros(100));
    message.resize(rpr_empty_reply(message.data()));
    CHECK(message == header(rdma_msg, none, none, none, 1));
}
