// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The COMPOUND of NFS versions 4.0 to 4.2 (RFC 7531, 5662, 7863, 8276, 9754), as far as RFC 8267 needs it.
// An operation that the table lacks ends the walk: what came before it still counts, and the reply is unbounded.
#include "rpcib/nfs.h"

namespace rp::nfs {
namespace {

enum Opcode : uint32_t { create = 6, getattr = 9, read = 25, readdir, readlink, write = 38, read_plus = 68 };

// A shape has a letter for each field: 4 and 8 for that many bytes, s for the 16 of a state, session or device id, o
// for an opaque or string, b for a bitmap. [...] is a counted array, (...) a linked list, and {...|...} a union whose
// arms are in the order of their discriminants, the last serving all higher ones. ! is an arm that does not exist.
// Attributes are "bo", and a directory's change is "488".
struct Operation {
    uint8_t opcode;
    bool is_repeatable;
    uint16_t max_result_bytes; // of any outcome, beyond what its arguments add; or unbounded
    const char* arguments;     // up to the first field of interest
    const char* results;       // on success, up to the item if there is one
};

#define DELEGATION "{|s4444o|s448444o|{|4|4|}|s4444o|s448444o|!}"
#define CHANNEL "444444b"
#define CALLBACK_SECURITY "[{|4o44b|||||4oo|!}]"

constexpr uint16_t unbounded = UINT16_MAX;
constexpr uint32_t max_name_bytes = 4 + 1024; // an owner, as NFS4_OPAQUE_LIMIT bounds it
constexpr uint32_t max_bitmap_bytes = 36;

constexpr Operation operations[] = {
    {53, true, 36, "s4444", "s44444"}, // SEQUENCE
    {22, true, 0, "o", ""},            // PUTFH
    {getattr, true, 4 + max_bitmap_bytes, "", "bo"},
    {read, true, 8, "s8", "4"},
    {write, false, 16, "s84", "448"},
    {3, true, 8, "4", "44"},   // ACCESS
    {4, false, 16, "4s", "s"}, // CLOSE
    {5, true, 8, "84", "8"},   // COMMIT
    {create, false, 20 + max_bitmap_bytes, "", "488b"},
    {7, false, 0, "8", ""},                                                                              // DELEGPURGE
    {8, false, 0, "s", ""},                                                                              // DELEGRETURN
    {10, true, 132, "", "o"},                                                                            // GETFH
    {11, false, 20, "o", "488"},                                                                         // LINK
    {12, false, 28 + max_name_bytes, "4488{s4|4s48o|!}", "s"},                                           // LOCK
    {13, true, 28 + max_name_bytes, "4888o", ""},                                                        // LOCKT
    {14, false, 16, "44s88", "s"},                                                                       // LOCKU
    {15, true, 0, "o", ""},                                                                              // LOOKUP
    {16, true, 0, "", ""},                                                                               // LOOKUPP
    {17, true, 0, "bo", ""},                                                                             // NVERIFY
    {18, false, 124 + max_name_bytes, "4448o{|{bo|bo|8|8bo|!}|!}{o|4|so|o||s||!}", "s4884b" DELEGATION}, // OPEN
    {19, false, 0, "4", ""},                                                                             // OPENATTR
    {20, false, 16, "s4", "s"},                                                                          // OPEN_CONFIRM
    {21, false, 16, "s444", "s"}, // OPEN_DOWNGRADE
    {23, true, 0, "", ""},        // PUTPUBFH
    {24, true, 0, "", ""},        // PUTROOTFH
    {readdir, true, 16, "884", "8(8obo)4"},
    {readlink, true, 4 + max_link_bytes, "", ""},
    {28, false, 20, "o", "488"},                                                            // REMOVE
    {29, false, 40, "oo", "488488"},                                                        // RENAME
    {30, true, 0, "8", ""},                                                                 // RENEW
    {31, true, 0, "", ""},                                                                  // RESTOREFH
    {32, true, 0, "", ""},                                                                  // SAVEFH
    {33, true, 8192, "o", "[{||||||o44|}]"},                                                // SECINFO
    {34, false, max_bitmap_bytes, "sbo", "b"},                                              // SETATTR
    {35, false, 2 * max_name_bytes, "8o4oo4", "88"},                                        // SETCLIENTID
    {36, false, 0, "88", ""},                                                               // SETCLIENTID_CONFIRM
    {37, true, 0, "bo", ""},                                                                // VERIFY
    {39, false, 0, "8o", ""},                                                               // RELEASE_LOCKOWNER
    {41, true, 24, "s44", "s44"},                                                           // BIND_CONN_TO_SESSION
    {44, false, 0, "s", ""},                                                                // DESTROY_SESSION
    {45, false, 0, "s", ""},                                                                // FREE_STATEID
    {52, true, 8192, "4", "[{||||||o44|}]"},                                                // SECINFO_NO_NAME
    {57, false, 0, "8", ""},                                                                // DESTROY_CLIENTID
    {58, false, 0, "4", ""},                                                                // RECLAIM_COMPLETE
    {59, false, 0, "s88", ""},                                                              // ALLOCATE
    {62, false, 0, "s88", ""},                                                              // DEALLOCATE
    {69, true, 12, "s84", "48"},                                                            // SEEK
    {71, false, 0, "ss888", ""},                                                            // CLONE
    {40, false, 0, "4" CALLBACK_SECURITY, ""},                                              // BACKCHANNEL_CTL
    {42, false, unbounded, "8o4{|bb|bb[o][o]44|!}[oo84]", "844{|bb|bb4444[o]|!}8oo[oo84]"}, // EXCHANGE_ID
    {43, false, 88, "844" CHANNEL CHANNEL "4" CALLBACK_SECURITY, "s44" CHANNEL CHANNEL},    // CREATE_SESSION
    {46, false, 28 + 3 * max_bitmap_bytes, "4b8484bb", "{8sbbb|4|!}"},                      // GET_DIR_DELEGATION
    {47, true, unbounded, "s44b", "4ob"},                                                   // GETDEVICEINFO
    {48, true, unbounded, "4488", "88[s]4"},                                                // GETDEVICELIST
    {49, false, 12, "884s{|8}{|84}4o", "{|8}"},                                             // LAYOUTCOMMIT
    {50, false, unbounded, "444888s4", "4s[8844o]"},                                        // LAYOUTGET
    {51, false, 20, "444{|88so|}", "{|s}"},                                                 // LAYOUTRETURN
    {54, false, unbounded, "oo", "o"},                                                      // SET_SSV
    {55, true, unbounded, "[s]", "b"},                                                      // TEST_STATEID
    {56, false, 124 + max_name_bytes, "4{|4|}", DELEGATION},                                // WANT_DELEGATION
    {60, false, 48, "ss88844[{!|o|o|oo|!}]", "[s]84844"},                                   // COPY
    {61, false, unbounded, "s{!|o|o|oo|!}", "84s[{!|o|o|oo|!}]"},                           // COPY_NOTIFY
    {63, true, max_bitmap_bytes, "s88b", "b"},                                              // IO_ADVISE
    {64, false, 0, "88s[s44]", ""},                                                         // LAYOUTERROR
    {65, false, 0, "88s8888s4o", ""},                                                       // LAYOUTSTATS
    {66, false, 0, "s", ""},                                                                // OFFLOAD_CANCEL
    {67, true, 16, "s", "8b"},                                                              // OFFLOAD_STATUS
    {read_plus, true, 16 << 10, "s8", "4[{8o|88|}]"},
    {70, false, 40, "s4888848o", "[s]848"}, // WRITE_SAME
    {72, true, unbounded, "o", "o"},        // GETXATTR
    {73, false, 20, "4oo", "488"},          // SETXATTR
    {74, true, unbounded, "84", "8[o]4"},   // LISTXATTRS
    {75, false, 20, "o", "488"},            // REMOVEXATTR
};

#undef DELEGATION
#undef CHANNEL
#undef CALLBACK_SECURITY

const Operation* find_operation(uint32_t opcode)
{
    const auto* found = std::ranges::find(operations, opcode, &Operation::opcode);
    return found != std::end(operations) ? found : nullptr;
}

bool ends_fields(char letter)
{
    return letter == '\0' || letter == '|' || letter == '}' || letter == ']' || letter == ')';
}

// The letter that ends the run of fields at `shape`.
const char* end_of_fields(const char* shape)
{
    for (int depth = 0; depth != 0 || !ends_fields(*shape); ++shape) {
        if (*shape == '{' || *shape == '[' || *shape == '(')
            ++depth;
        else if (ends_fields(*shape) && *shape != '|')
            --depth;
    }
    return shape;
}

// Steps over a run of fields. It recurses only as deep as the table's brackets, and every round of a loop takes bytes.
// NOLINTNEXTLINE(misc-no-recursion)
void skip(XdrReader& in, const char* shape)
{
    for (; !ends_fields(*shape); ++shape) {
        if (*shape == 'o') {
            in.opaque();
        } else if (*shape == 'b') {
            in.fixed(size_t{in.u32()} * 4);
        } else if (*shape == '!') {
            in.fail();
        } else if (*shape == '[') {
            for (uint32_t left = in.u32(); left != 0 && in.ok(); --left)
                skip(in, shape + 1);
            shape = end_of_fields(shape + 1);
        } else if (*shape == '(') {
            while (in.boolean())
                skip(in, shape + 1);
            shape = end_of_fields(shape + 1);
        } else if (*shape == '{') {
            const char* arm = nullptr;
            for (uint32_t wanted = in.u32(), index = 0; *shape != '}'; shape = end_of_fields(shape + 1), ++index)
                arm = index <= wanted ? shape + 1 : arm;
            skip(in, arm);
        } else {
            in.fixed(*shape == 's' ? 16 : static_cast<size_t>(*shape - '0'));
        }
    }
}

bool has_item(const Operation& operation)
{
    return operation.opcode == read || operation.opcode == readlink;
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

// A Write chunk belongs to the first READ or READLINK. The data of READ_PLUS is not eligible for one.
void read_arguments(XdrReader& in, const Operation& operation, bool may_place_result, Plan& plan)
{
    skip(in, operation.arguments);
    switch (operation.opcode) {
    case create:
        return read_create(in, plan);
    case getattr:
        plan.max_reply_bytes += read_attribute_request(in);
        return;
    case read:
        if (may_place_result)
            plan.max_result_bytes = read_count(in);
        else
            plan.max_reply_bytes += round_up(read_count(in), 4U);
        return;
    case readdir:
        plan.max_reply_bytes += read_count(in);
        return skip(in, "b");
    case read_plus:
        plan.max_reply_bytes += read_count(in);
        return;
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
        plan.max_reply_bytes += 8 + (operation->max_result_bytes != unbounded ? operation->max_result_bytes
                                                                              : uint32_t{RP_NFS_MAX_REPLY_BYTES});
        plan.is_repeatable = plan.is_repeatable && (operation->is_repeatable || has_sessions);
        may_place_result = may_place_result && !has_item(*operation);
    }
}

// The compound's own status is no guide: an operation after the READ may have failed.
CompoundResults::CompoundResults(XdrReader& in) : in_{in}
{
    skip(in_, "4o");
    left_ = in_.u32();
}

bool CompoundResults::find_next()
{
    while (left_ != 0 && in_.ok()) {
        --left_;
        const Operation* operation = find_operation(in_.u32());
        if (operation == nullptr || in_.u32() != 0)
            return false;
        skip(in_, operation->results);
        if (has_item(*operation))
            return true;
    }
    return false;
}

} // namespace rp::nfs
