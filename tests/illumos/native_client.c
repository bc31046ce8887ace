// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The model takes one IBTF client, so the example borrows the module's attachment.
#include "illumos/ibtf/ibtf.h"

#include "examples/adder_ibtf.h"
#include "tests/illumos/native_client.h"

int native_client_ask(const struct rp_addr* server, const uint64_t* numbers, size_t bytes, uint64_t* sum)
{
    ibt_ip_addr_t ip;
    ibtf_to_ip(server, &ip);
    mutex_enter(&ibtf_lock);
    const struct ibtf_hca* first = list_head(&ibtf_hcas);
    mutex_exit(&ibtf_lock);
    return adder_ibtf_ask(ibtf_client, first->handle, &ip, server->port, numbers, bytes, sum);
}
