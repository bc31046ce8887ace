// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The COMPOUND of NFS versions 4.0 to 4.2 (RFC 7531, 5662, 7863), as far as RFC 8267 needs it.
// An operation that the table lacks ends the walk: what came before it still counts, and the reply is unbounded.
#include "rpcib/nfs.h"

namespace rp::nfs {
namespace {

enum Opcode : uint32_t { create = 6, getattr = 9, lock = 12, open = 18, read = 25, readdir, readlink, write = 38 };

// A shape has a letter for each field: 4 and 8 for that many bytes, s for the 16 of a state or session id, o for an
// opaque or string, b for a bitmap. Attributes are "bo", and a directory's change is "488".
struct Operation {
    uint8_t opcode;
    bool is_repeatable;
    uint16_t max_result_bytes; // of any outcome, beyond what its arguments add
    const char* arguments;     // up to the first union or field of interest
    const char* results;       // on success; null if we cannot step over them
};

constexpr uint32_t max_name_bytes = 4 + 1024; // an owner, as NFS4_OPAQUE_LIMIT bounds it
constexpr uint32_t max_bitmap_bytes = 36;

constexpr Operation operations[] = {
    {53, true, 36, "s4444", "s44444"}, // SEQUENCE
    {22, true, 0, "o", ""},            // PUTFH
    {getattr, true, 4 + max_bitmap_bytes, "", "bo"},
    {read, true, 8, "s8", nullptr},
    {write, false, 16, "s84", "448"},
    {3, true, 8, "4", "44"},   // ACCESS
    {4, false, 16, "4s", "s"}, // CLOSE
    {5, true, 8, "84", "8"},   // COMMIT
    {create, false, 20 + max_bitmap_bytes, "", "488b"},
    {7, false, 0, "8", ""},      // DELEGPURGE
    {8, false, 0, "s", ""},      // DELEGRETURN
    {10, true, 132, "", "o"},    // GETFH
    {11, false, 20, "o", "488"}, // LINK
    {lock, false, 28 + max_name_bytes, "4488", "s"},
    {13, true, 28 + max_name_bytes, "4888o", ""}, // LOCKT
    {14, false, 16, "44s88", "s"},                // LOCKU
    {15, true, 0, "o", ""},                       // LOOKUP
    {16, true, 0, "", ""},                        // LOOKUPP
    {17, true, 0, "bo", ""},                      // NVERIFY
    {open, false, 124 + max_name_bytes, "4448o", "s4884b"},
    {19, false, 0, "4", ""},      // OPENATTR
    {20, false, 16, "s4", "s"},   // OPEN_CONFIRM
    {21, false, 16, "s444", "s"}, // OPEN_DOWNGRADE
    {23, true, 0, "", ""},        // PUTPUBFH
    {24, true, 0, "", ""},        // PUTROOTFH
    {readdir, true, 16, "884", nullptr},
    {readlink, true, 4 + max_link_bytes, "", nullptr},
    {28, false, 20, "o", "488"},                     // REMOVE
    {29, false, 40, "oo", "488488"},                 // RENAME
    {30, true, 0, "8", ""},                          // RENEW
    {31, true, 0, "", ""},                           // RESTOREFH
    {32, true, 0, "", ""},                           // SAVEFH
    {33, true, 8192, "o", nullptr},                  // SECINFO
    {34, false, max_bitmap_bytes, "sbo", "b"},       // SETATTR
    {35, false, 2 * max_name_bytes, "8o4oo4", "88"}, // SETCLIENTID
    {36, false, 0, "88", ""},                        // SETCLIENTID_CONFIRM
    {37, true, 0, "bo", ""},                         // VERIFY
    {39, false, 0, "8o", ""},                        // RELEASE_LOCKOWNER
    {41, true, 24, "s44", "s44"},                    // BIND_CONN_TO_SESSION
    {44, false, 0, "s", ""},                         // DESTROY_SESSION
    {45, false, 0, "s", ""},                         // FREE_STATEID
    {52, true, 8192, "4", nullptr},                  // SECINFO_NO_NAME
    {57, false, 0, "8", ""},                         // DESTROY_CLIENTID
    {58, false, 0, "4", ""},                         // RECLAIM_COMPLETE
    {59, false, 0, "s88", ""},                       // ALLOCATE
    {62, false, 0, "s88", ""},                       // DEALLOCATE
    {69, true, 12, "s84", "48"},                     // SEEK
    {71, false, 0, "ss888", ""},                     // CLONE
};

const Operation* find_operation(uint32_t opcode)
{
    const auto* found = std::ranges::find(operations, opcode, &Operation::opcode);
    return found != std::end(operations) ? found : nullptr;
}

void skip(XdrReader& in, const char* shape)
{
    for (; *shape != '\0'; ++shape) {
        if (*shape == 'o')
            in.opaque();
        else if (*shape == 'b')
            in.fixed(size_t{in.u32()} * 4);
        else
            in.fixed(*shape == 's' ? 16 : static_cast<size_t>(*shape - '0'));
    }
}

// Steps over a union, given the shapes of its arms in the order of their discriminants.
void skip_union(XdrReader& in, std::span<const char* const> arms)
{
    if (const uint32_t arm = in.u32(); arm < arms.size())
        skip(in, arms[arm]);
    else
        in.fail();
}

uint32_t max_attribute_bytes(uint32_t attribute)
{
    switch (attribute) {
    case 12: // acl
    case 24: // fs_locations
    case 58: // dacl
    case 59: // sacl
    case 61: // fs_status
    case 67: // fs_locations_info
        return RP_NFS_MAX_REPLY_BYTES;
    case 19: // filehandle
    case 68: // mdsthreshold
        return 256;
    case 32: // mimetype
    case 36: // owner
    case 37: // owner_group
        return 512;
    case 80: // sec_label
        return 4096;
    default:
        return attribute <= 82 ? max_bitmap_bytes : 256;
    }
}

uint64_t read_attribute_request(XdrReader& in)
{
    uint64_t bytes = 0;
    const uint32_t words = in.u32();
    if (words > max_bitmap_bytes / 4 - 1)
        in.fail();
    for (uint32_t word = 0; word < words && in.ok(); ++word) {
        uint32_t attribute = word * 32;
        for (uint32_t bits = in.u32(); bits != 0; bits >>= 1, ++attribute)
            bytes += (bits & 1) != 0 ? max_attribute_bytes(attribute) : 0;
    }
    return std::min<uint64_t>(bytes, RP_NFS_MAX_REPLY_BYTES);
}

void read_create(XdrReader& in, Plan& plan)
{
    enum Type : uint32_t { block_device = 3, character_device, symbolic_link };

    const uint32_t type = in.u32();
    if (type == symbolic_link)
        plan.take_item(in);
    else if (type == block_device || type == character_device)
        skip(in, "44");
    skip(in, "obo");
}

void read_open(XdrReader& in)
{
    static constexpr const char* creation_modes[] = {"bo", "bo", "8", "8bo"};
    static constexpr const char* claims[] = {"o", "4", "so", "o", "", "s", ""};

    if (in.boolean())
        skip_union(in, creation_modes);
    skip_union(in, claims);
}

void skip_delegation(XdrReader& in)
{
    enum Type : uint32_t { none, for_reading, for_writing, none_with_reason };
    enum Reason : uint32_t { contention = 1, resource };

    const uint32_t type = in.u32();
    if (type == none_with_reason) {
        if (const uint32_t reason = in.u32(); reason == contention || reason == resource)
            in.u32();
    } else if (type == for_reading || type == for_writing) {
        skip(in, type == for_reading ? "s4444o" : "s448444o");
    } else if (type != none) {
        in.fail();
    }
}

// A Write chunk belongs to the first READ or READLINK, and we must be able to find that in the reply.
void read_arguments(XdrReader& in, const Operation& operation, bool may_place_result, Plan& plan)
{
    skip(in, operation.arguments);
    switch (operation.opcode) {
    case create:
        return read_create(in, plan);
    case getattr:
        plan.max_reply_bytes += read_attribute_request(in);
        return;
    case lock:
        return skip(in, in.boolean() ? "4s48o" : "s4");
    case open:
        return read_open(in);
    case read:
        if (may_place_result)
            plan.max_result_bytes = read_count(in);
        else
            plan.max_reply_bytes += round_up(read_count(in), 4U);
        return;
    case readdir:
        plan.max_reply_bytes += read_count(in);
        return skip(in, "b");
    case write:
        return plan.take_item(in);
    default:
        return;
    }
}

} // namespace

void plan_v4(XdrReader& in, Plan& plan)
{
    plan.max_reply_bytes = 12 + round_up<uint64_t>(in.opaque().size(), 4); // the tag is echoed
    const bool has_sessions = in.u32() != 0;
    bool may_place_result = true;
    for (uint32_t left = in.u32(); left != 0 && in.ok(); --left) {
        const Operation* operation = find_operation(in.u32());
        if (operation == nullptr) {
            plan.max_reply_bytes += RP_NFS_MAX_REPLY_BYTES;
            plan.is_repeatable = has_sessions;
            return;
        }
        read_arguments(in, *operation, may_place_result, plan);
        plan.max_reply_bytes += 8 + operation->max_result_bytes;
        plan.is_repeatable = plan.is_repeatable && (operation->is_repeatable || has_sessions);
        may_place_result = may_place_result && operation->results != nullptr;
    }
}

// The compound's own status is no guide: an operation after the READ may have failed.
bool find_result_v4(XdrReader& in)
{
    skip(in, "4o");
    for (uint32_t left = in.u32(); left != 0 && in.ok(); --left) {
        const Operation* operation = find_operation(in.u32());
        if (operation == nullptr || in.u32() != 0)
            return false;
        if (operation->opcode == read)
            in.u32(); // end of file
        if (operation->results == nullptr)
            return operation->opcode == read || operation->opcode == readlink;
        skip(in, operation->results);
        if (operation->opcode == open)
            skip_delegation(in);
    }
    return false;
}

} // namespace rp::nfs
