// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/rpc_calls.h"

#include "core/util/xdr.h"

#include <algorithm>

namespace rp::cli {
namespace {

// RFC 5531, 2203, 9289 and 8881.
constexpr uint32_t msg_call = 0, msg_reply = 1, onc_version = 2, msg_denied = 1, auth_error = 1, auth_rejectedcred = 2;
constexpr uint32_t rpcsec_gss = 6, auth_tls = 7, gss_data = 0, gss_service_none = 1;
constexpr uint32_t nfs_program_number = 100003, proc_null = 0, proc_compound = 1;
constexpr uint32_t op_create_session = 43, op_sequence = 53;

struct CallHeader {
    uint32_t program;
    uint32_t version;
    uint32_t procedure;
    uint32_t flavor;
    ConstBytes credential;
};

CallHeader read_call_header(XdrReader& in)
{
    in.u32();
    if (in.u32() != msg_call || in.u32() != onc_version)
        in.fail();
    const CallHeader header{in.u32(), in.u32(), in.u32(), in.u32(), in.opaque()};
    in.u32();
    in.opaque();
    return header;
}

bool has_bare_arguments(const CallHeader& header)
{
    if (header.flavor != rpcsec_gss)
        return true;
    XdrReader in{header.credential};
    in.u32();
    const uint32_t procedure = in.u32();
    in.u32();
    return procedure == gss_data && in.u32() == gss_service_none;
}

} // namespace

bool is_tls_probe(std::span<const uint8_t> call)
{
    XdrReader in{call};
    const CallHeader header = read_call_header(in);
    return in.ok() && header.procedure == proc_null && header.flavor == auth_tls;
}

Message tls_refusal(uint32_t xid)
{
    const uint32_t words[] = {xid, msg_reply, msg_denied, auth_error, auth_rejectedcred};
    Message reply(sizeof words);
    XdrWriter out{reply};
    for (const uint32_t word : words)
        out.u32(word);
    return reply;
}

void lower_backchannel_offer(std::span<uint8_t> call, uint32_t max_call_bytes, uint32_t max_reply_bytes)
{
    XdrReader in{call};
    const CallHeader header = read_call_header(in);
    if (header.program != nfs_program_number || header.version != 4 || header.procedure != proc_compound ||
        !has_bare_arguments(header))
        return;
    in.opaque(); // tag
    in.u32();    // minor version
    uint32_t operations = in.u32();
    uint32_t operation = in.u32();
    if (operation == op_sequence && operations != 0) {
        --operations;
        in.fixed(32);
        operation = in.u32();
    }
    if (operations == 0 || operation != op_create_session)
        return;
    in.fixed(16); // client id, sequence, flags
    in.fixed(24); // the fore channel's limits, then its optional ca_rdma_ird
    if (in.boolean())
        in.u32();
    in.u32(); // the back channel's ca_headerpadsize

    // ca_maxrequestsize, ca_maxresponsesize and ca_maxresponsesize_cached.
    const size_t at = in.position();
    const uint32_t sizes[] = {std::min(in.u32(), max_call_bytes), std::min(in.u32(), max_reply_bytes),
                              std::min(in.u32(), max_reply_bytes)};
    if (!in.ok())
        return;
    XdrWriter out{call.subspan(at)};
    for (const uint32_t size : sizes)
        out.u32(size);
}

} // namespace rp::cli
