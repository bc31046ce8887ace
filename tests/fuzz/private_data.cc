// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Handshakes. A script is one byte that picks a reader, then the peer's bytes: an MPA request or reply, RFC 8797's
// private data, or RDS's. What is accepted must be within its limits, and must survive being written and read again.
#include "rdmaport/rds.h"
#include "rdsv3/wire.h"
#include "rpcib/wire.h"
#include "soft/iwarp/engine.h"
#include "tests/fuzz/rig.h"

#include <bit>

namespace rp::fuzz {
namespace {

enum Reader : uint8_t { mpa_request, mpa_reply, rpc_data, rds_ipv4, rds_ipv6, rpc_ends, rds_ends, reader_count };

struct MpaFrame {
    MpaFrame(const Data& bytes, bool is_reply)
    {
        const Data copy = xdr(bytes, Data(bytes.empty())); // never a null pointer
        fault = iwarp_mpa_decode(copy.data(), bytes.size(), is_reply, &wanted, &mpa, &hello);
    }

    MpaFrame written_and_read(const iwarp_mpa& said) const
    {
        Data bytes(IWARP_MAX_STARTUP_BYTES);
        bytes.resize(iwarp_mpa_encode(&said, &hello, bytes.data()));
        return {bytes, said.is_reply};
    }

    Data meaning() const
    {
        return xdr(mpa.ird, mpa.ord, mpa.revision, mpa.rtr, mpa.enhanced, mpa.peer_to_peer, mpa.crc, mpa.markers,
                   mpa.rejected, hello.responder_resources, hello.initiator_depth,
                   data_at(hello.private_data, hello.private_data_bytes));
    }

    iwarp_fault fault;
    size_t wanted = 0;
    iwarp_mpa mpa{};
    os_hello hello{};
};

void check_mpa(const Data& bytes, bool is_reply)
{
    const MpaFrame frame{bytes, is_reply};
    REQUIRE(frame.wanted <= IWARP_MAX_STARTUP_BYTES);
    if (frame.fault.status == RP_E_AGAIN)
        return REQUIRE(frame.wanted > bytes.size());
    if (frame.fault.status == RP_E_VERSION)
        REQUIRE(frame.written_and_read(iwarp_mpa_answer(&frame.mpa, &frame.hello, false, true)).mpa.rejected);
    if (frame.fault.status != RP_OK)
        return REQUIRE(frame.fault.detail != nullptr);

    REQUIRE(MpaFrame(slice(bytes, 0, frame.wanted), is_reply).meaning() == frame.meaning());
    REQUIRE(MpaFrame(slice(bytes, 0, frame.wanted - 1), is_reply).fault.status == RP_E_AGAIN);
    REQUIRE(frame.written_and_read(frame.mpa).meaning() == frame.meaning());
    REQUIRE(frame.hello.responder_resources <= IWARP_MAX_READ_DEPTH);
    REQUIRE(frame.hello.initiator_depth <= IWARP_MAX_READ_DEPTH);

    const os_hello ours{.initiator_depth = 1};
    const os_hello allowed{.responder_resources = frame.hello.initiator_depth};
    const iwarp_mpa request = is_reply ? iwarp_mpa_offer(&ours, false, 2) : frame.mpa;
    const iwarp_mpa reply = is_reply ? frame.mpa : iwarp_mpa_answer(&request, &allowed, false, false);
    const iwarp_terms terms = iwarp_mpa_terms(&request, &reply, !is_reply);
    REQUIRE(terms.crc == frame.mpa.crc && terms.markers == frame.mpa.markers);
    if (terms.mismatch != IWARP_MATCHED)
        return REQUIRE(is_reply && reply.enhanced && terms.rtr == 0);
    REQUIRE(std::popcount(terms.rtr) == (is_reply || reply.peer_to_peer));
    REQUIRE(!reply.peer_to_peer || (terms.rtr & reply.rtr) != 0);
    REQUIRE(is_reply || request.rtr == 0 || (terms.rtr & request.rtr) != 0);
    REQUIRE(terms.inbound_reads >= frame.hello.initiator_depth && terms.inbound_reads <= IWARP_MAX_READ_DEPTH);
}

void check_rpc_data(const Data& bytes)
{
    const auto parsed = rpc::PrivateData::parse(bytes);
    for (const uint32_t size : {parsed.send_bytes, parsed.receive_bytes})
        REQUIRE(size >= 1024 && size <= (parsed.is_present ? 256 << 10 : 1024) && size % 1024 == 0);
    uint8_t written[rpc::PrivateData::wire_bytes];
    parsed.put(written);
    const auto again = rpc::PrivateData::parse(written);
    REQUIRE(again.is_present && again.accepts_invalidation == parsed.accepts_invalidation);
    REQUIRE(again.send_bytes == parsed.send_bytes && again.receive_bytes == parsed.receive_bytes);
}

rp_addr in_family(rp_addr addr, uint16_t family)
{
    addr.family = family;
    return addr;
}

Data rds_handshake(uint16_t family, const rds::Handshake& hello)
{
    rds::HandshakeBuffer buffer;
    const ConstBytes bytes =
        rds::encode_handshake(hello, in_family(Rig::peer_address, family), in_family(Rig::our_address, family), buffer);
    return {bytes.begin(), bytes.end()};
}

void check_rds_data(const Data& bytes, uint16_t family)
{
    const rp_addr from = in_family(Rig::peer_address, family), to = in_family(Rig::our_address, family);
    for (const bool is_request : {true, false}) {
        rds::Handshake hello, again;
        if ((is_request ? rds::decode_request(bytes, from, to, hello) : rds::decode_reply(bytes, family, hello)) !=
            RP_OK)
            continue;
        REQUIRE(hello.version == 0x0301 || hello.version == 0x0400 || hello.version == 0x0401);
        REQUIRE(hello.cm_port != 0 && (hello.credits == 0 || (hello.is_native && hello.credits >= RP_RDS_MIN_WINDOW)));
        REQUIRE(!is_request || memcmp(bytes.data(), from.ip, family == RP_IPV6 ? 16 : 4) == 0);
        REQUIRE(rds::decode_reply(rds_handshake(family, hello), family, again) == RP_OK);
        REQUIRE(xdr(again.version, again.tos, again.cm_port, again.credits) ==
                xdr(hello.version, hello.tos, hello.cm_port, hello.credits));
    }
}

// Both ends of the real protocol shake hands with these bytes, and then send under what they agreed.
void check_ends(const Target& target, const Data& bytes)
{
    const Data send{app_sends, 0, 1, 0x20};
    target.run(Input{script({{0, 1}, record({peer_dials, 4}, bytes), {peer_answers}, send})});
    target.run(Input{script({{0, 0}, send, record({peer_answers, 4}, bytes), send})});
}

void fuzz_private_data(Input input)
{
    const uint8_t reader = input.u8() % reader_count;
    const Data bytes = input.rest();
    if (reader == mpa_request || reader == mpa_reply)
        check_mpa(bytes, reader == mpa_reply);
    else if (reader == rpc_data)
        check_rpc_data(bytes);
    else if (reader == rds_ipv4 || reader == rds_ipv6)
        check_rds_data(bytes, reader == rds_ipv6 ? RP_IPV6 : RP_IPV4);
    else
        check_ends(reader == rpc_ends ? rpc_target : rds_target, bytes);
}

std::vector<Data> private_data_seeds()
{
    const Data request = data_at("MPA ID Req Frame", 16), reply = data_at("MPA ID Rep Frame", 16);
    const Data rfc8797 = xdr(0xF6AB0E18, 0x01010303);
    const rds::Handshake hello{.version = 0x0301, .cm_port = 7, .credits = 8};
    return {record({mpa_request}, xdr(request, 0x5002000C, 0xC010C010, rfc8797)),
            record({mpa_request}, xdr(request, 0x00010000)),
            record({mpa_reply}, xdr(reply, 0x10020004, 0x80088008)),
            record({mpa_reply}, xdr(reply, 0x20010004, 7)),
            record({rpc_data}, xdr(0, rfc8797)),
            record({rds_ipv4}, rds_handshake(RP_IPV4, hello)),
            record({rds_ipv6}, rds_handshake(RP_IPV6, hello)),
            record({rpc_ends}, rfc8797),
            record({rds_ends}, rds_handshake(RP_IPV4, {.version = 0x0301, .credits = 8}))};
}

} // namespace

const Target private_data_target{"private-data", fuzz_private_data, private_data_seeds};

} // namespace rp::fuzz
