// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the subnet administrator knows: nodes, paths and multicast groups, all in the default partition.
// Each guest keeps its own groups. A group's LID follows from its GID, so one that both have joined spans the cable.
#include "lab/illumos/hca/sa.h"

enum {
    CLASS_PORT_INFO = 0x01,
    INFORM_INFO = 0x03,
    NODE = 0x11,
    SERVICE = 0x31,
    PATH = 0x35,
    MEMBER = 0x38,
    MULTIPATH = 0x3a
};
enum { UNSUPPORTED = 0x0c, NO_RESOURCES = 0x100, INVALID = 0x200, NO_RECORDS = 0x300, TOO_FEW_COMPONENTS = 0x600 };
enum { GID_BYTES = 16, MAX_GROUPS = 256, EXACTLY = 0x80, PACKET_LIFE = 14 /* 67 ms */ };

// Offsets in the records, and the bits of their component masks.
enum {
    NODE_LID = 0,
    NODE_INFO = 4,
    NODE_SYSTEM = 8,
    NODE_GUID = 16,
    NODE_PORT_GUID = 24,
    NODE_PARTITIONS = 32,
    NODE_PORT = 40,
    NODE_BYTES = 112
};
enum { BY_LID = 1 << 0, BY_SYSTEM = 1 << 6, BY_GUID = 1 << 7, BY_PORT_GUID = 1 << 8 };
enum {
    PATH_TO = 8,
    PATH_FROM = 24,
    PATH_TO_LID = 40,
    PATH_FROM_LID = 42,
    PATH_CLASS = 48,
    PATH_REVERSIBLE = 49,
    PATH_PKEY = 50,
    PATH_MTU = 54,
    PATH_RATE = 55,
    PATH_LIFE = 56,
    PATH_BYTES = 64
};
enum { BY_BOTH_GIDS = 3 << 2, BY_CLASS = 1 << 10 };
enum { MULTIPATH_CLASS = 4, MULTIPATH_SOURCES = 15, MULTIPATH_DESTINATIONS = 16, MULTIPATH_GIDS = 24 };
enum {
    MEMBER_PORT = 16,
    MEMBER_QKEY = 32,
    MEMBER_LID = 36,
    MEMBER_MTU = 38,
    MEMBER_PKEY = 40,
    MEMBER_RATE = 42,
    MEMBER_LIFE = 43,
    MEMBER_STATE = 48,
    MEMBER_BYTES = 56
};
enum { BY_MGID = 1 << 0, BY_QKEY = 1 << 2, NEEDED_TO_CREATE = 0x30c4 };

struct group {
    uint8_t record[MEMBER_BYTES]; // starts with 0xff unless the slot is free
    uint8_t join_states[HCAS][PORTS];
};

static struct group groups[MAX_GROUPS];

// Null if the table is full.
static uint8_t* add_record(struct sa_answer* answer, unsigned bytes)
{
    if (answer->bytes + bytes > SA_TABLE_BYTES) {
        answer->status = NO_RESOURCES;
        return NULL;
    }
    answer->record_bytes = bytes;
    answer->bytes += bytes;
    return answer->table + answer->bytes - bytes;
}

// 0 unless the port is up.
static ib_lid_t port_with(const uint8_t* gid)
{
    const uint64_t offset = load(gid + 8, 8) - guid_of(0, 0), node = offset >> 8, port = offset & 0xff;
    if (load(gid, 8) != IB_GID_DEFAULT_PREFIX || node >= GUESTS * HCAS || !is_port(port))
        return 0;
    return hca_port_is_up(lid_of(node, port)) ? lid_of(node, port) : 0;
}

static struct group* group_with(const uint8_t* mgid)
{
    for (struct group* group = groups; group < groups + MAX_GROUPS && mgid[0] == 0xff; ++group) {
        if (bcmp(group->record, mgid, GID_BYTES) == 0)
            return group;
    }
    return NULL;
}

static uint8_t* join_state(struct group* group, ib_lid_t lid)
{
    return &group->join_states[node_at(lid) % HCAS][port_at(lid) - 1];
}

bool sa_is_member(const uint8_t mgid[16], ib_lid_t lid)
{
    struct group* group = group_with(mgid);
    return group != NULL && (*join_state(group, lid) & (IB_MC_JSTATE_FULL | IB_MC_JSTATE_NON));
}

// A group lasts while it has a full member.
static void leave(struct group* group, ib_lid_t lid, uint8_t states)
{
    *join_state(group, lid) &= ~states;
    for (unsigned index = 0; index < HCAS * PORTS; ++index) {
        if (group->join_states[index / PORTS][index % PORTS] & IB_MC_JSTATE_FULL)
            return;
    }
    bzero(group, sizeof *group);
}

void sa_forget_port(ib_lid_t lid)
{
    for (struct group* group = groups; group < groups + MAX_GROUPS; ++group)
        leave(group, lid, 0xff);
}

static void add_path(struct sa_answer* answer, const uint8_t* from, const uint8_t* to, uint8_t traffic_class)
{
    const struct group* group = group_with(to);
    const ib_lid_t from_lid = port_with(from),
                   to_lid = group != NULL ? load(group->record + MEMBER_LID, 2) : port_with(to);
    uint8_t* path = from_lid != 0 && to_lid != 0 ? add_record(answer, PATH_BYTES) : NULL;
    if (path == NULL)
        return;
    bcopy(to, path + PATH_TO, GID_BYTES);
    bcopy(from, path + PATH_FROM, GID_BYTES);
    store(path + PATH_TO_LID, 2, to_lid);
    store(path + PATH_FROM_LID, 2, from_lid);
    store(path + PATH_PKEY, 2, IB_PKEY_DEFAULT_FULL);
    path[PATH_CLASS] = traffic_class;
    path[PATH_REVERSIBLE] = 0x80;
    path[PATH_MTU] = EXACTLY | IB_MTU_2K;
    path[PATH_RATE] = EXACTLY | IBT_SRATE_10;
    path[PATH_LIFE] = EXACTLY | PACKET_LIFE;
}

// The paths that have neither end in common come first, as an alternate should be one of those.
static void find_multipath(const uint8_t* wanted, struct sa_answer* answer)
{
    const unsigned sources = wanted[MULTIPATH_SOURCES], destinations = wanted[MULTIPATH_DESTINATIONS];
    const uint8_t* gids = wanted + MULTIPATH_GIDS;
    answer->attribute = PATH;
    if (MULTIPATH_GIDS + (sources + destinations) * GID_BYTES > SA_DATA_BYTES) {
        answer->status = NO_RESOURCES;
        return;
    }
    for (unsigned shift = 0; shift < destinations; ++shift) {
        for (unsigned source = 0; source < sources; ++source) {
            add_path(answer, gids + source * GID_BYTES, gids + (sources + (source + shift) % destinations) * GID_BYTES,
                     wanted[MULTIPATH_CLASS]);
        }
    }
}

static bool differs(const struct sa_query* query, uint64_t component, unsigned offset, int bytes, uint64_t value)
{
    return (query->mask & component) && load(query->record + offset, bytes) != value;
}

static void find_node(const struct sa_query* query, unsigned node, unsigned port, struct sa_answer* answer)
{
    const ib_guid_t guid = guid_of(node, 0);
    if (!hca_port_is_up(lid_of(node, port)) || differs(query, BY_LID, NODE_LID, 2, lid_of(node, port)) ||
        differs(query, BY_SYSTEM, NODE_SYSTEM, 8, guid) || differs(query, BY_GUID, NODE_GUID, 8, guid) ||
        differs(query, BY_PORT_GUID, NODE_PORT_GUID, 8, guid_of(node, port)))
        return;
    uint8_t* record = add_record(answer, NODE_BYTES);
    store(record + NODE_LID, 2, lid_of(node, port));
    store(record + NODE_INFO, 4, 0x01010100 | PORTS); // both versions are 1, and it is a channel adapter
    store(record + NODE_SYSTEM, 8, guid);
    store(record + NODE_GUID, 8, guid);
    store(record + NODE_PORT_GUID, 8, guid_of(node, port));
    store(record + NODE_PARTITIONS, 2, 1);
    record[NODE_PORT] = port;
}

static uint16_t create_group(const struct sa_query* query, struct group** created)
{
    const uint8_t* wanted = query->record;
    if (wanted[0] != 0xff || !(wanted[MEMBER_STATE] & IB_MC_JSTATE_FULL) ||
        (load(wanted + MEMBER_PKEY, 2) | 0x8000) != IB_PKEY_DEFAULT_FULL)
        return INVALID;
    if ((query->mask & NEEDED_TO_CREATE) != NEEDED_TO_CREATE)
        return TOO_FEW_COMPONENTS;
    struct group* group = groups;
    while (group->record[0] != 0) {
        if (++group == groups + MAX_GROUPS)
            return NO_RESOURCES;
    }
    uint8_t* record = group->record;
    bcopy(wanted, record, MEMBER_BYTES);
    bzero(record + MEMBER_PORT, GID_BYTES);
    store(record + MEMBER_LID, 2, IB_LID_MC_FIRST + (load(wanted, 8) ^ load(wanted + 8, 8)) % 1021);
    record[MEMBER_MTU] = EXACTLY | IB_MTU_2K;
    record[MEMBER_RATE] = EXACTLY | IBT_SRATE_10;
    record[MEMBER_LIFE] = EXACTLY | PACKET_LIFE;
    record[MEMBER_STATE] = wanted[1] << 4; // the scope
    *created = group;
    return 0;
}

// A port's membership is a set of states and not a count, so the first leave ends it.
static uint16_t change_membership(const struct sa_query* query, struct sa_answer* answer)
{
    const ib_lid_t lid = port_with(query->record + MEMBER_PORT);
    const uint8_t states = query->record[MEMBER_STATE] & 0x0f;
    struct group* group = group_with(query->record);
    if (lid == 0 || !is_in_this_guest(lid) || states == 0)
        return INVALID;
    if (query->method == SA_DELETE && (group == NULL || !(*join_state(group, lid) & states)))
        return INVALID;
    const uint16_t status = group == NULL ? create_group(query, &group) : 0;
    if (status != 0)
        return status;
    if (differs(query, BY_QKEY, MEMBER_QKEY, 4, load(group->record + MEMBER_QKEY, 4)))
        return INVALID;

    uint8_t* record = add_record(answer, MEMBER_BYTES);
    bcopy(group->record, record, MEMBER_BYTES);
    bcopy(query->record + MEMBER_PORT, record + MEMBER_PORT, GID_BYTES);
    if (query->method == SA_DELETE)
        leave(group, lid, states);
    else
        record[MEMBER_STATE] |= *join_state(group, lid) |= states;
    return 0;
}

static void find_groups(const struct sa_query* query, struct sa_answer* answer)
{
    for (const struct group* group = groups; group < groups + MAX_GROUPS; ++group) {
        const bool matches = !(query->mask & BY_MGID) || bcmp(group->record, query->record, GID_BYTES) == 0;
        uint8_t* record = group->record[0] != 0 && matches ? add_record(answer, MEMBER_BYTES) : NULL;
        if (record != NULL)
            bcopy(group->record, record, MEMBER_BYTES);
    }
}

static void find(const struct sa_query* query, struct sa_answer* answer)
{
    const uint8_t* wanted = query->record;
    switch (query->attribute) {
    case CLASS_PORT_INFO:
        // Versions 1 and 2, with multicast and multipath; answers within a second.
        store(add_record(answer, 72), 8, 0x0102060000000012);
        break;
    case NODE:
        for (unsigned index = 0; index < GUESTS * HCAS * PORTS; ++index)
            find_node(query, index / PORTS, index % PORTS + 1, answer);
        break;
    case PATH:
        if ((query->mask & BY_BOTH_GIDS) == BY_BOTH_GIDS)
            add_path(answer, wanted + PATH_FROM, wanted + PATH_TO, (query->mask & BY_CLASS) ? wanted[PATH_CLASS] : 0);
        break;
    case MULTIPATH:
        find_multipath(wanted, answer);
        break;
    case MEMBER:
        find_groups(query, answer);
        break;
    default:
        break;
    }
    if (query->method == SA_GET && answer->bytes == 0)
        answer->status = NO_RECORDS;
}

// Subscriptions and service records are acknowledged and forgotten: nothing is ever reported, or looked up by service.
void sa_look_up(const struct sa_query* query, struct sa_answer* answer)
{
    if (query->method != SA_SET && query->method != SA_DELETE)
        find(query, answer);
    else if (query->attribute == MEMBER)
        answer->status = change_membership(query, answer);
    else if (query->attribute == INFORM_INFO || query->attribute == SERVICE)
        bcopy(query->record, add_record(answer, SA_DATA_BYTES), SA_DATA_BYTES);
    else
        answer->status = UNSUPPORTED;
}
