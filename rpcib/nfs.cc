// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The functions of rdmaport/nfs.h: the RPC headers (RFC 5531) around each version's arguments and results.
#include "rpcib/nfs.h"

#include "core/util/assert.h"
#include "rpcib/request.h"

namespace rp::nfs {
namespace {

constexpr uint32_t nfs_program = 100003;
constexpr uint32_t null_procedure = 0;
constexpr uint32_t compound_procedure = 1;
constexpr uint32_t max_auth_bytes = 400;
constexpr uint32_t max_reply_header_bytes = 32 + max_auth_bytes;

// RPCSEC_GSS (RFC 2203) leaves arguments and results as they are only in a data call with no protection.
bool wraps_arguments(uint32_t flavor, ConstBytes credential)
{
    constexpr uint32_t rpcsec_gss = 6;
    constexpr uint32_t gss_data = 0;
    constexpr uint32_t service_none = 1;

    XdrReader in{credential};
    in.u32();
    const uint32_t gss_procedure = in.u32();
    in.u32();
    return flavor == rpcsec_gss && (gss_procedure != gss_data || in.u32() != service_none);
}

enum class Kind : uint8_t { unreadable, null, v2, v3, v4 };

// Leaves `in` at the arguments.
Kind read_call_header(XdrReader& in, uint32_t& procedure)
{
    in.fixed(rpc::min_rpc_bytes);
    const uint32_t rpc_version = in.u32();
    const uint32_t program = in.u32();
    const uint32_t version = in.u32();
    procedure = in.u32();
    const uint32_t flavor = in.u32();
    const ConstBytes credential = in.opaque(max_auth_bytes);
    in.u32();
    in.opaque(max_auth_bytes);
    if (!in.ok() || rpc_version != 2 || wraps_arguments(flavor, credential))
        return Kind::unreadable;
    if (procedure == null_procedure)
        return Kind::null;
    if (program == nfs_program && (version == 2 || version == 3))
        return version == 2 ? Kind::v2 : Kind::v3;
    return program == nfs_program && version == 4 && procedure == compound_procedure ? Kind::v4 : Kind::unreadable;
}

Plan plan_call(ConstBytes call)
{
    XdrReader in{call};
    Plan plan;
    uint32_t procedure = 0;
    const Kind kind = read_call_header(in, procedure);
    if (kind == Kind::v2)
        plan_v2(procedure, in, plan);
    else if (kind == Kind::v3)
        plan_v3(procedure, in, plan);
    else if (kind == Kind::v4)
        plan_v4(in, plan);
    if (kind == Kind::unreadable || !in.ok())
        return {.max_reply_bytes = RP_NFS_MAX_REPLY_BYTES, .is_repeatable = false};
    return plan;
}

// Calls `take(in)` with the reader at the length word of each of the reply's items. It steps over the item and returns
// true, or ends the search.
void find_results(ConstBytes call, ConstBytes reply, auto take)
{
    XdrReader call_in{call};
    uint32_t procedure = 0;
    const Kind kind = read_call_header(call_in, procedure);

    XdrReader in{reply};
    in.fixed(rpc::min_rpc_bytes);
    const bool is_accepted = in.u32() == 0;
    in.u32();
    in.opaque(max_auth_bytes);
    if (!is_accepted || in.u32() != 0)
        return;
    if (kind == Kind::v4) {
        for (CompoundResults results{in}; results.find_next() && take(in);) {
        }
    } else if (kind == Kind::v3 ? find_result_v3(procedure, in) : kind == Kind::v2 && find_result_v2(procedure, in)) {
        take(in);
    }
}

uint32_t locate(const rp_rpc_call* call, const void* reply, uint32_t bytes)
{
    uint32_t item_at = 0;
    find_results(rpc::bytes_at(call->message.head, call->message.head_bytes), rpc::bytes_at(reply, bytes),
                 [&](XdrReader& in) {
                     in.u32();
                     item_at = in.ok() ? static_cast<uint32_t>(in.position()) : 0;
                     return false;
                 });
    return item_at;
}

// Flat if `item_at` is 0, or the message does not hold the whole item.
rp_rpc_message split(ConstBytes flat, uint32_t item_at)
{
    if (item_at != 0) {
        XdrReader in{flat.subspan(item_at - 4)};
        const ConstBytes item = in.opaque();
        if (in.ok()) {
            return {.head = flat.data(),
                    .item = item.data(),
                    .tail = in.rest().data(),
                    .head_bytes = item_at,
                    .item_bytes = static_cast<uint32_t>(item.size()),
                    .tail_bytes = static_cast<uint32_t>(in.rest().size())};
        }
    }
    return {.head = flat.data(), .head_bytes = static_cast<uint32_t>(flat.size())};
}

} // namespace
} // namespace rp::nfs

using namespace rp;

void rp_nfs_prepare(rp_rpc_call* call, const void* flat, uint32_t bytes)
{
    if (call == nullptr)
        return;
    const ConstBytes message = rpc::bytes_at(flat, flat != nullptr ? bytes : 0);
    const nfs::Plan plan = nfs::plan_call(message);
    call->message = nfs::split(message, plan.item_at);
    call->max_reply_bytes = static_cast<uint32_t>(
        std::min<uint64_t>(nfs::max_reply_header_bytes + plan.max_reply_bytes, RP_RPC_MAX_MESSAGE_BYTES));
    call->max_result_bytes = plan.max_result_bytes;
    call->locate = nfs::locate;
}

rp_status rp_nfs_reply(rp_rpc_request* request, const void* flat, uint32_t bytes)
{
    RP_TRY(rpc::check_request(request));
    const ConstBytes reply = rpc::bytes_at(flat, flat != nullptr ? bytes : 0);
    rp_rpc_paged_message message{
        .size = sizeof message, .head_bytes = static_cast<uint32_t>(reply.size()), .head = flat};
    nfs::find_results(rpc::bytes_at(request->call, request->bytes), reply, [&](XdrReader& in) {
        const ConstBytes item = in.opaque();
        if (in.ok()) {
            message.items[message.item_count++] = {static_cast<uint32_t>(item.data() - reply.data()),
                                                   static_cast<uint32_t>(item.size())};
        }
        return in.ok() && message.item_count < RP_RPC_MAX_ITEMS;
    });
    return rp_rpc_reply_pages(request, &message);
}

bool rp_nfs_is_cacheable(const void* call, uint32_t bytes)
{
    return !nfs::plan_call(rpc::bytes_at(call, call != nullptr ? bytes : 0)).is_repeatable;
}
