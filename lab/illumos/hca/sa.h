// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The subnet administrator: sa.c takes and answers MADs, and records.c knows the subnet.
#ifndef RDMAPORT_LAB_ILLUMOS_HCA_SA_H
#define RDMAPORT_LAB_ILLUMOS_HCA_SA_H

#include "lab/illumos/hca/hca.h"

enum { SA_DATA_BYTES = 200, SA_TABLE_BYTES = 10 * SA_DATA_BYTES };
enum sa_method { SA_GET = 0x01, SA_SET = 0x02, SA_GET_TABLE = 0x12, SA_GET_MULTI = 0x14, SA_DELETE = 0x15 };

struct sa_query {
    enum sa_method method;
    uint16_t attribute;
    uint64_t mask; // which of the record's components count
    const uint8_t* record;
};

// It starts zeroed, but for the query's attribute.
struct sa_answer {
    uint16_t status, attribute;
    unsigned record_bytes, bytes;
    uint8_t table[SA_TABLE_BYTES];
};

void sa_look_up(const struct sa_query* query, struct sa_answer* answer);

#endif
