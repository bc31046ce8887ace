// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What an id knows of its path, in the forms in which librdmacm asks for it.
#include "linux/run/abi.h"
#include "linux/run/cm/id.h"
#include "linux/run/gids.h"

#include <endian.h>

#include <cerrno>
#include <cstring>

namespace rp::run {
namespace {

constexpr uint16_t default_pkey = 0xffff;
constexpr uint8_t hop_limit = 64;
constexpr uint8_t exactly = 2; // a path record's selector

// InfiniBand's PathRecord. Numbers are big-endian.
struct PathRecord {
    uint64_t service_id;
    shm::Gid destination, source;
    uint16_t destination_lid, source_lid;
    uint32_t flow_label_and_hop_limit;
    uint8_t traffic_class;
    uint8_t reversible_and_count;
    uint16_t pkey;
    uint16_t service_level;
    uint8_t mtu, rate, packet_lifetime; // each below its selector
    uint8_t preference;
    uint8_t reserved[6];
};
static_assert(sizeof(PathRecord) == sizeof ib_path_rec_data::path_rec);

// All of 127.0.0.0/8 is local, and the table has only its first address.
uint8_t source_index(const shm::Gid& gid)
{
    return std::max(gid_index(gid), 0);
}

} // namespace

ib_uverbs_ah_attr CmId::address_vector(const shm::Gid& destination) const
{
    ib_uverbs_ah_attr vector{.grh = {.sgid_index = source_index(local_.gid()),
                                     .hop_limit = hop_limit,
                                     .traffic_class = own_.type_of_service},
                             .is_global = 1,
                             .port_num = only_port};
    std::ranges::copy(destination, vector.grh.dgid);
    return vector;
}

int CmId::qp_attributes(uint32_t qp_state, ib_uverbs_qp_attr& attributes) const
{
    if (qp_state > static_cast<uint32_t>(QpState::error))
        return EINVAL;
    const auto wanted = static_cast<QpState>(qp_state);
    attributes = {.qp_attr_mask = new_state_bit, .qp_state = qp_state};
    const auto locate = [&](uint32_t more) {
        attributes.qp_attr_mask |= pkey_index_bit | port_bit | more;
        attributes.port_num = only_port;
        return 0;
    };
    if (is_datagram()) {
        attributes.qkey = datagram_qkey;
        return locate(qkey_bit);
    }
    if (state_ < State::calling)
        return locate(access_bit);
    if (!is_connecting() || (state_ == State::calling && wanted != QpState::init))
        return EINVAL;

    // The reply has the last word on the depths.
    const bool is_replied_to = !is_passive_ && state_ != State::calling;
    const uint8_t responder_resources = is_replied_to ? theirs_.initiator_depth : own_.responder_resources;
    const uint8_t initiator_depth = is_replied_to ? theirs_.responder_resources : own_.initiator_depth;
    const bool is_reliable = qp_type_ == rc;
    switch (wanted) {
    case QpState::init:
        attributes.qp_access_flags = remote_write | (responder_resources != 0 ? remote_read | remote_atomic : 0);
        return locate(access_bit);
    case QpState::rtr:
        attributes.qp_attr_mask |= path_bit | path_mtu_bit | peer_number_bit | receive_psn_bit |
                                   (is_reliable ? responder_resources_bit | rnr_timer_bit : 0);
        attributes.ah_attr = address_vector(peer_.gid());
        attributes.path_mtu = mtu_code(settings().limits.mtu_bytes);
        attributes.dest_qp_num = theirs_.qp_number & shm::multicast_number;
        attributes.rq_psn = theirs_.psn & shm::psn_mask;
        attributes.max_dest_rd_atomic = responder_resources;
        return 0;
    case QpState::rts:
        attributes.qp_attr_mask |=
            send_psn_bit | (is_reliable ? timeout_bit | retry_count_bit | rnr_retry_bit | initiator_depth_bit : 0);
        attributes.sq_psn = own_.psn;
        attributes.timeout = ack_timeout_;
        attributes.retry_cnt = (is_passive_ ? theirs_ : own_).retry_count & 7;
        attributes.rnr_retry = theirs_.rnr_retry_count & 7;
        attributes.max_rd_atomic = initiator_depth;
        return 0;
    default:
        return EINVAL;
    }
}

ib_user_path_rec CmId::path() const
{
    ib_user_path_rec record{.reversible = 1,
                            .mtu = mtu_code(settings().limits.mtu_bytes),
                            .pkey = default_pkey,
                            .hop_limit = hop_limit,
                            .traffic_class = own_.type_of_service,
                            .mtu_selector = exactly,
                            .rate_selector = exactly,
                            .packet_life_time_selector = exactly,
                            .packet_life_time = static_cast<uint8_t>((std::max<int>(ack_timeout_, 1) - 1) & 0x3f)};
    std::ranges::copy(peer_.gid(), record.dgid);
    std::ranges::copy(local_.gid(), record.sgid);
    return record;
}

ib_path_rec_data CmId::packed_path() const
{
    const auto selected = [](uint32_t value) { return static_cast<uint8_t>(exactly << 6 | value); };
    const ib_user_path_rec plain = path();
    const PathRecord record{.destination = peer_.gid(),
                            .source = local_.gid(),
                            .flow_label_and_hop_limit = htobe32(plain.hop_limit),
                            .traffic_class = plain.traffic_class,
                            .reversible_and_count = 0x80,
                            .pkey = plain.pkey,
                            .mtu = selected(plain.mtu),
                            .rate = selected(plain.rate),
                            .packet_lifetime = selected(plain.packet_life_time)};
    ib_path_rec_data data{.flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL};
    std::memcpy(data.path_rec, &record, sizeof record);
    return data;
}

CmAddress CmId::as_native(const CmAddress& address) const
{
    if (address.is_native())
        return address;
    return CmAddress{NativeAddress{.pkey = has_device_ ? default_pkey : uint16_t{0},
                                   .gid = address.size() != 0 ? address.gid() : shm::Gid{},
                                   .service_id = htobe64(shm::service_of(space_, address.ip().port))}};
}

} // namespace rp::run
