// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The two ONC RPC calls that a bridge cannot pass on as they are, since each would agree on something that
// RPC-over-RDMA cannot carry.
#pragma once

#include "tools/bridge/framing.h"

namespace rp::cli {

// RFC 9289's request to start TLS, after which the stream would hold no messages that a bridge could find.
bool is_tls_probe(std::span<const uint8_t> call);
// What a server that does not know AUTH_TLS answers.
Message tls_refusal(uint32_t xid);

// If `call` is an NFSv4.1 CREATE_SESSION that offers larger callbacks or replies to them, lowers the offer.
// A call under RPCSEC_GSS integrity or privacy stays as it is.
void lower_backchannel_offer(std::span<uint8_t> call, uint32_t max_call_bytes, uint32_t max_reply_bytes);

} // namespace rp::cli
