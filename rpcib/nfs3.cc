// SPDX-License-Identifier: MIT OR GPL-2.0-only
// NFS version 3 (RFC 1813), as far as RFC 8267 needs it.
#include "rpcib/nfs.h"

namespace rp::nfs {
namespace {

enum Procedure : uint32_t {
    v3_setattr = 2,
    v3_readlink = 5,
    v3_read = 6,
    v3_write = 7,
    v3_symlink = 10,
    v3_link = 15,
    v3_readdir = 16,
    v3_readdirplus = 17,
};

constexpr uint32_t max_handle_bytes = 64;
constexpr uint32_t attribute_bytes = 84;
// CREATE's is the largest: a status, a handle, its attributes, and the directory's before and after.
constexpr uint32_t max_fixed_result_bytes = 4 + (8 + max_handle_bytes) + 2 * (4 + attribute_bytes) + (4 + 24);

void skip_new_attributes(XdrReader& in)
{
    constexpr uint32_t set_to_client_time = 2;

    for (const uint32_t bytes : {4U, 4U, 4U, 8U}) { // mode, uid, gid, size
        if (in.boolean())
            in.fixed(bytes);
    }
    for (int times = 0; times < 2; ++times) {
        if (in.u32() == set_to_client_time)
            in.u64();
    }
}

} // namespace

void plan_v3(uint32_t procedure, XdrReader& in, Plan& plan)
{
    plan.is_repeatable = procedure != v3_setattr && (procedure < v3_write || procedure > v3_link);
    plan.max_reply_bytes = max_fixed_result_bytes;
    in.opaque(max_handle_bytes);
    switch (procedure) {
    case v3_readlink:
        plan.max_reply_bytes += max_link_bytes;
        break;
    case v3_read:
        in.u64(); // offset
        plan.max_result_bytes = read_count(in);
        break;
    case v3_write:
        in.fixed(16); // offset, count, stability
        plan.take_item(in);
        break;
    case v3_symlink:
        in.opaque(); // name
        skip_new_attributes(in);
        plan.take_item(in);
        break;
    case v3_readdir:
    case v3_readdirplus:
        in.fixed(procedure == v3_readdir ? 16 : 20); // cookie, verifier, and a count of names alone
        plan.max_reply_bytes += read_count(in);
        break;
    default:
        break;
    }
}

bool find_result_v3(uint32_t procedure, XdrReader& in)
{
    if ((procedure != v3_read && procedure != v3_readlink) || in.u32() != 0)
        return false;
    if (in.boolean())
        in.fixed(attribute_bytes);
    if (procedure == v3_read)
        in.fixed(8); // count, end of file
    return true;
}

} // namespace rp::nfs
