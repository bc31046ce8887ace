// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The subnet administrator's MADs. A table goes by RMPP, one segment for each acknowledgement, and is never resent:
// the asker repeats its query.
#include "lab/illumos/hca/sa.h"

// Offsets in a MAD.
enum {
    CLASS = 1,
    METHOD = 3,
    STATUS = 4,
    TRANSACTION = 8,
    ATTRIBUTE = 16,
    RMPP_VERSION = 24,
    RMPP_TYPE = 25,
    RMPP_FLAGS = 26,
    RMPP_SEGMENT = 28,
    RMPP_LENGTH = 32, // in an acknowledgement, the window's end
    SA_HEADER = 36,
    RECORD_WORDS = 44,
    MASK = 48,
    DATA = 56,
};
enum { SA_CLASS = 3, RESPONSE = 0x80, GSI_QPN = 1, TRANSFERS = 32 };
enum { RMPP_DATA = 1, RMPP_ACK = 2 };
enum { RMPP_ACTIVE = 1, RMPP_FIRST = 2, RMPP_LAST = 4, RMPP_NO_TIME = 0xf8 };

struct transfer {
    ib_lid_t lid;
    ib_qpn_t qpn;
    ib_qkey_t qkey;
    uint8_t header[DATA]; // of the query
    struct sa_answer answer;
};

// The latest, which is enough: an asker acknowledges at once.
static struct transfer transfers[TRANSFERS];
static unsigned transfers_begun;

static struct packet* reply_to(const struct transfer* transfer)
{
    struct packet* packet = fabric_packet(DATAGRAM, MAD_BYTES);
    packet->from_lid = SM_LID;
    packet->from_qpn = GSI_QPN;
    packet->to_lid = transfer->lid;
    packet->to_qpn = transfer->qpn;
    packet->key = transfer->qkey;
    uint8_t* mad = packet->payload;
    bzero(mad, MAD_BYTES);
    bcopy(transfer->header, mad, RMPP_VERSION);
    bcopy(transfer->header + MASK, mad + MASK, DATA - MASK);
    mad[METHOD] = RESPONSE | (mad[METHOD] == SA_SET ? SA_GET : mad[METHOD]);
    return packet;
}

static void store_rmpp(uint8_t* mad, uint8_t type, uint8_t flags, uint32_t segment, uint32_t length)
{
    mad[RMPP_VERSION] = 1;
    mad[RMPP_TYPE] = type;
    mad[RMPP_FLAGS] = RMPP_NO_TIME | RMPP_ACTIVE | flags;
    store(mad + RMPP_SEGMENT, 4, segment);
    store(mad + RMPP_LENGTH, 4, length);
}

// Segments count from 1. The first one's length is that of them all, and each counts its own SA header.
static void send_segment(const struct transfer* transfer, unsigned segment)
{
    const struct sa_answer* answer = &transfer->answer;
    const unsigned last = MAX(howmany(answer->bytes, SA_DATA_BYTES), 1), offset = (segment - 1) * SA_DATA_BYTES;
    if (segment > last)
        return;
    struct packet* packet = reply_to(transfer);
    uint8_t* mad = packet->payload;
    store(mad + STATUS, 2, answer->status);
    store(mad + ATTRIBUTE, 2, answer->attribute);
    store(mad + RECORD_WORDS, 2, answer->record_bytes / 8);
    bcopy(answer->table + offset, mad + DATA, SA_DATA_BYTES);
    if (transfer->header[METHOD] == SA_GET_TABLE || transfer->header[METHOD] == SA_GET_MULTI) {
        const uint8_t flags = (segment == 1 ? RMPP_FIRST : 0) | (segment == last ? RMPP_LAST : 0);
        const uint32_t length = answer->bytes - offset + (last - segment + 1) * (DATA - SA_HEADER);
        store_rmpp(mad, RMPP_DATA, flags, segment, flags != 0 ? length : 0);
    }
    fabric_send(packet);
}

static void take_acknowledgement(const struct packet* packet)
{
    for (unsigned age = 1; age <= MIN(transfers_begun, TRANSFERS); ++age) {
        const struct transfer* transfer = &transfers[(transfers_begun - age) % TRANSFERS];
        if (transfer->lid == packet->from_lid &&
            load(transfer->header + TRANSACTION, 8) == load(packet->payload + TRANSACTION, 8)) {
            send_segment(transfer, load(packet->payload + RMPP_SEGMENT, 4) + 1);
            return;
        }
    }
}

static void take_query(const struct packet* packet)
{
    const uint8_t* mad = packet->payload;
    const struct sa_query query = {mad[METHOD], load(mad + ATTRIBUTE, 2), load(mad + MASK, 8), mad + DATA};
    struct transfer* transfer = &transfers[transfers_begun++ % TRANSFERS];
    ibc_qp_hdl_t asker = qp_find(packet->from_lid, packet->from_qpn);
    bzero(transfer, sizeof *transfer);
    transfer->lid = packet->from_lid;
    transfer->qpn = packet->from_qpn;
    transfer->qkey = asker != NULL ? asker->info.qp_transport.ud.ud_qkey : IB_GSI_QKEY;
    bcopy(mad, transfer->header, DATA);
    transfer->answer.attribute = query.attribute;
    sa_look_up(&query, &transfer->answer);
    if (query.method != SA_GET_MULTI) {
        send_segment(transfer, 1);
        return;
    }
    // This query came by RMPP itself. The asker turns the transfer round by acknowledging segment 0.
    struct packet* acknowledgement = reply_to(transfer);
    store_rmpp(acknowledgement->payload, RMPP_ACK, 0, 1, 2);
    fabric_send(acknowledgement);
}

void sa_receive(const struct packet* packet)
{
    const uint8_t* mad = packet->payload;
    if (packet->to_qpn != GSI_QPN || packet->bytes != MAD_BYTES || mad[CLASS] != SA_CLASS)
        return;
    const uint8_t type = (mad[RMPP_FLAGS] & RMPP_ACTIVE) ? mad[RMPP_TYPE] : RMPP_DATA;
    if (type == RMPP_ACK)
        take_acknowledgement(packet);
    else if (type == RMPP_DATA && !(mad[METHOD] & RESPONSE))
        take_query(packet);
}
