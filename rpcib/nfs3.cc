// SPDX-License-Identifier: MIT OR GPL-2.0-only
// NFS version 3 (RFC 1813), as far as RFC 8267 needs it.
#include "rpcib/nfs.h"

namespace rp::nfs {
namespace {

enum Procedure : uint32_t {
    setattr = 2,
    readlink = 5,
    read = 6,
    write = 7,
    symlink = 10,
    link = 15,
    readdir = 16,
    readdirplus = 17,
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
    plan.is_repeatable = procedure != setattr && (procedure < write || procedure > link);
    plan.max_reply_bytes = max_fixed_result_bytes;
    in.opaque(max_handle_bytes);
    switch (procedure) {
    case readlink:
        plan.max_reply_bytes += max_link_bytes;
        break;
    case read:
        in.u64(); // offset
        plan.max_result_bytes = read_count(in);
        break;
    case write:
        in.fixed(16); // offset, count, stability
        plan.take_item(in);
        break;
    case symlink:
        in.opaque(); // name
        skip_new_attributes(in);
        plan.take_item(in);
        break;
    case readdir:
    case readdirplus:
        in.fixed(procedure == readdir ? 16 : 20); // cookie, verifier, and a count of names alone
        plan.max_reply_bytes += read_count(in);
        break;
    default:
        break;
    }
}

bool find_result_v3(uint32_t procedure, XdrReader& in)
{
    if ((procedure != read && procedure != readlink) || in.u32() != 0)
        return false;
    if (in.boolean())
        in.fixed(attribute_bytes);
    if (procedure == read)
        in.fixed(8); // count, end of file
    return true;
}

} // namespace rp::nfs
