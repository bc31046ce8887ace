// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The steps that provider cases are made of.
#pragma once

#include "tests/contract/rig.h"

namespace rp::contract {

struct Link {
    rp_cm_params connect{.size = sizeof connect, .responder_resources = 4, .initiator_depth = 4};
    rp_cm_params accept = connect;
    End* listener = nullptr; // made on the local address, unless given
    End* client = nullptr;
    End* server = nullptr;
    bool datagram = false;
};

rp_cm_info query(Rig& t, const End& end);
bool same_host(const rp_addr& left, const rp_addr& right);
End& listen(Rig& t, const rp_addr& local, bool datagram = false);
// InfiniBand pads private data with zeros.
void expect_private_data(Rig& t, const End& end, uint32_t bytes, uint32_t seed, Place place = {});

// Each goes one stage further, and first takes those that are still missing.
Script resolve(Rig& t, End& client, const rp_addr& peer);
Script route(Rig& t, Link& link);
Script request(Rig& t, Link& link);
Script establish(Rig& t, Link& link);
// Also carries a first message, after which either side may send on any device.
Script open(Rig& t, Link& link);

// Sends a verified message. Once it has arrived, so have the Writes before it.
Script exchange(Rig& t, End& from, End& to, uint32_t bytes = 16);
Script succeed(Rig& t, Request& request, Place place = {});
Script both_end(Rig& t, Link& link);

Request& receive(Rig& t, End& end, rp_segment sink, Place place = {});
Request& send(Rig& t, End& end, rp_segment source, Place place = {});
Request& expose(Rig& t, End& end, rp_segment segment, uint32_t flags, Place place = {});
Request& revoke(Rig& t, End& end, const Request& exposure, Place place = {});
// A Read or Write, not yet posted, at `offset` in an exposure.
Request& aim(Rig& t, rp_op op, rp_segment local, const Request& exposure, uint32_t offset = 0);

// Empty if it does not fit, as after a failed allocation.
rp_segment part(rp_segment whole, uint32_t offset, uint32_t bytes);
Bytes bytes_of(rp_segment segment);
// The pattern of `seed`, from its byte `offset` on. Seed 0 is all zeros.
void fill(Bytes bytes, uint32_t seed, uint32_t offset = 0);
bool holds(ConstBytes bytes, uint32_t seed, uint32_t offset = 0);
rp_segment filled(rp_segment segment, uint32_t seed, uint32_t offset = 0);
bool holds(rp_segment segment, uint32_t seed, uint32_t offset = 0);

} // namespace rp::contract
