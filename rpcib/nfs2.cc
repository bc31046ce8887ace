// SPDX-License-Identifier: MIT OR GPL-2.0-only
// NFS version 2 (RFC 1094), as far as RFC 8267 needs it.
#include "rpcib/nfs.h"

namespace rp::nfs {
namespace {

enum V2Procedure : uint32_t {
    v2_setattr = 2,
    v2_readlink = 5,
    v2_read = 6,
    v2_write = 8,
    v2_symlink = 13,
    v2_rmdir = 15,
    v2_readdir = 16,
};

constexpr uint32_t v2_handle_bytes = 32;
constexpr uint32_t v2_attribute_bytes = 68;

} // namespace

void plan_v2(uint32_t procedure, XdrReader& in, Plan& plan)
{
    plan.is_repeatable = procedure != v2_setattr && (procedure < v2_write || procedure > v2_rmdir);
    plan.max_reply_bytes = 4 + v2_handle_bytes + v2_attribute_bytes; // LOOKUP's and CREATE's
    in.fixed(v2_handle_bytes);
    switch (procedure) {
    case v2_readlink:
        plan.max_reply_bytes += max_link_bytes;
        break;
    case v2_read:
        in.u32(); // offset
        plan.max_result_bytes = read_count(in);
        break;
    case v2_write:
        in.fixed(12); // offsets, count
        plan.take_item(in);
        break;
    case v2_symlink:
        in.opaque(); // name
        plan.take_item(in);
        break;
    case v2_readdir:
        in.u32(); // cookie
        plan.max_reply_bytes += read_count(in);
        break;
    default:
        break;
    }
}

bool find_result_v2(uint32_t procedure, XdrReader& in)
{
    if ((procedure != v2_read && procedure != v2_readlink) || in.u32() != 0)
        return false;
    if (procedure == v2_read)
        in.fixed(v2_attribute_bytes);
    return true;
}

} // namespace rp::nfs
