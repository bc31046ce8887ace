// SPDX-License-Identifier: MIT OR GPL-2.0-only
// ibv_modify_qp and ibv_query_qp. The transitions are those of the InfiniBand specification, volume 1, 11.2.4.2.
#include "linux/run/gids.h"
#include "linux/run/qp.h"
#include "linux/run/report.h"

#include <bit>
#include <string>

namespace rp::run {
namespace {

constexpr const char* attribute_names[] = {"STATE",
                                           "CUR_STATE",
                                           "EN_SQD_ASYNC_NOTIFY",
                                           "ACCESS_FLAGS",
                                           "PKEY_INDEX",
                                           "PORT",
                                           "QKEY",
                                           "AV",
                                           "PATH_MTU",
                                           "TIMEOUT",
                                           "RETRY_CNT",
                                           "RNR_RETRY",
                                           "RQ_PSN",
                                           "MAX_QP_RD_ATOMIC",
                                           "ALT_PATH",
                                           "MIN_RNR_TIMER",
                                           "SQ_PSN",
                                           "MAX_DEST_RD_ATOMIC",
                                           "PATH_MIG_STATE",
                                           "CAP",
                                           "DEST_QPN"};

// A transition names the attributes of all types, and each type takes those that it has.
constexpr uint32_t of_all =
    new_state_bit | current_state_bit | drained_event_bit | pkey_index_bit | port_bit | send_psn_bit;
constexpr uint32_t of_connected =
    access_bit | path_bit | path_mtu_bit | receive_psn_bit | other_path_bit | migration_state_bit | peer_number_bit;
constexpr uint32_t of_reliable =
    timeout_bit | retry_count_bit | rnr_retry_bit | initiator_depth_bit | rnr_timer_bit | responder_resources_bit;
// In the order of Type.
constexpr uint32_t attributes_of[] = {of_all | of_connected | of_reliable, of_all | of_connected, of_all | qkey_bit};

struct Transition {
    QpState from, to;
    uint32_t required, optional;
};

constexpr uint32_t at_init = pkey_index_bit | port_bit | qkey_bit | access_bit;
constexpr uint32_t while_sending =
    current_state_bit | qkey_bit | access_bit | other_path_bit | migration_state_bit | rnr_timer_bit;

constexpr Transition transitions[] = {
    {QpState::reset, QpState::init, at_init, 0},
    {QpState::init, QpState::init, 0, at_init},
    {QpState::init, QpState::rtr,
     path_bit | path_mtu_bit | peer_number_bit | receive_psn_bit | responder_resources_bit | rnr_timer_bit,
     pkey_index_bit | qkey_bit | access_bit | other_path_bit},
    {QpState::rtr, QpState::rts, send_psn_bit | timeout_bit | retry_count_bit | rnr_retry_bit | initiator_depth_bit,
     while_sending},
    {QpState::rts, QpState::rts, 0, while_sending},
    {QpState::rts, QpState::sqd, 0, drained_event_bit},
    {QpState::sqd, QpState::sqd, 0, at_init | of_reliable | path_bit | other_path_bit | migration_state_bit},
    {QpState::sqd, QpState::rts, 0, while_sending},
};

std::optional<Transition> find_transition(QpState from, QpState to)
{
    if (to == QpState::reset || (to == QpState::error && from != QpState::reset))
        return Transition{from, to};
    for (const Transition& transition : transitions) {
        if (transition.from == from && transition.to == to)
            return transition;
    }
    return std::nullopt;
}

std::string names_of(uint32_t mask)
{
    std::string names;
    for (; mask != 0; mask &= mask - 1) {
        const auto bit = static_cast<size_t>(std::countr_zero(mask));
        names += names.empty() ? "" : ", ";
        names += bit < std::size(attribute_names) ? std::string{"IBV_QP_"} + attribute_names[bit] : "an unknown bit";
    }
    return names;
}

std::string limits_on(uint32_t mask)
{
    const sim::Profile& limits = settings().limits;
    std::string text;
    if ((mask & path_mtu_bit) != 0)
        text += "; its MTU is " + std::to_string(limits.mtu_bytes);
    if ((mask & (initiator_depth_bit | responder_resources_bit)) != 0)
        text += "; its max_qp_rd_atom is " + std::to_string(limits.read_depth);
    return text;
}

// A timeout of 0 is none.
uint64_t patience_ns(uint8_t exponent, uint8_t retries)
{
    return exponent == 0 ? RP_FOREVER : (uint64_t{4096} << exponent) * (retries % 8 + 1);
}

} // namespace

const char* name_of(QpState state)
{
    constexpr const char* names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return state <= QpState::error ? names[static_cast<size_t>(state)] : "an unknown state";
}

int resolve_path(const ib_uverbs_qp_dest& path, shm::Destination& destination)
{
    if (path.port_num != only_port)
        return EINVAL;
    destination = {.flow_label = path.flow_label, .traffic_class = path.traffic_class, .hop_limit = path.hop_limit};
    std::ranges::copy(path.dgid, destination.gid.begin());
    if (path.is_global == 0 || destination.gid == shm::Gid{}) {
        report_finding("no_gid", 0, "an address was refused (EINVAL): RoCE needs is_global and the peer's GID");
        return EINVAL;
    }
    if (path.sgid_index >= gid_table().size())
        return path.sgid_index < gid_table_length ? ENODATA : EINVAL;
    destination.source = gid_table()[path.sgid_index].gid;
    return 0;
}

int Qp::modify(const ib_uverbs_modify_qp& change)
{
    const uint32_t mask = change.attr_mask;
    const QpState next = (mask & new_state_bit) != 0 ? static_cast<QpState>(change.qp_state) : verbs_state_;
    const auto refuse = [&](const std::string& why) {
        report_finding("bad_transition", number(), "queue pair %#x: the change from %s to %s was refused (EINVAL): %s",
                       number(), name_of(verbs_state_), name_of(next), why.c_str());
        return EINVAL;
    };
    const std::optional<Transition> transition = find_transition(verbs_state_, next);
    // Programs stop a queue pair whatever its state, so that one earns no finding.
    if (!transition.has_value())
        return next == QpState::error ? EINVAL : refuse("there is no such transition");
    const uint32_t own = attributes_of[static_cast<size_t>(type())];
    if (const uint32_t missing = transition->required & own & ~mask; missing != 0)
        return refuse("it lacks " + names_of(missing));
    if (const uint32_t extra = mask & ~((transition->required | transition->optional | new_state_bit) & own);
        extra != 0)
        return refuse("it does not take " + names_of(extra));
    if (const uint32_t wrong = find_bad_values(change); wrong != 0)
        return refuse("the device does not take that value of " + names_of(wrong) + limits_on(wrong));
    if (shm::Destination unused{}; (mask & path_bit) != 0)
        SHM_TRY(resolve_path(change.dest, unused));

    store_values(change);
    enter(next);
    if ((mask & drained_event_bit) != 0 && change.en_sqd_async_notify != 0) {
        owes_drained_event_ = outstanding() != 0;
        if (!owes_drained_event_)
            events.raise(Event::sq_drained);
    }
    return 0;
}

uint32_t Qp::find_bad_values(const ib_uverbs_modify_qp& change) const
{
    const sim::Profile& limits = settings().limits;
    const auto unless = [](bool is_good, Attribute attribute) { return is_good ? 0U : attribute; };
    return change.attr_mask &
           (unless(static_cast<QpState>(change.cur_qp_state) == verbs_state_, current_state_bit) |
            unless((change.qp_access_flags & ~known_access) == 0, access_bit) |
            unless(change.pkey_index == 0, pkey_index_bit) | unless(change.port_num == only_port, port_bit) |
            unless(change.path_mtu >= 1 && change.path_mtu <= mtu_code(limits.mtu_bytes), path_mtu_bit) |
            unless(change.timeout < 32, timeout_bit) |
            unless(change.max_rd_atomic <= limits.read_depth, initiator_depth_bit) |
            unless(change.max_dest_rd_atomic <= limits.read_depth, responder_resources_bit) |
            unless(change.alt_port_num == only_port && change.alt_timeout < 32, other_path_bit) |
            unless(change.dest_qp_num <= shm::multicast_number, peer_number_bit));
}

void Qp::store_values(const ib_uverbs_modify_qp& change)
{
    const auto store = [&](Attribute attribute, auto& value, const auto& given) {
        if ((change.attr_mask & attribute) != 0)
            value = given;
    };
    store(access_bit, values_.qp_access_flags, change.qp_access_flags);
    store(port_bit, values_.port_num, change.port_num);
    store(qkey_bit, values_.qkey, change.qkey);
    store(path_bit, values_.dest, change.dest);
    store(path_mtu_bit, values_.path_mtu, change.path_mtu);
    store(timeout_bit, values_.timeout, change.timeout);
    store(retry_count_bit, values_.retry_cnt, change.retry_cnt);
    store(rnr_retry_bit, values_.rnr_retry, change.rnr_retry);
    store(receive_psn_bit, values_.rq_psn, change.rq_psn & shm::psn_mask);
    store(initiator_depth_bit, values_.max_rd_atomic, change.max_rd_atomic);
    store(other_path_bit, values_.alt_dest, change.alt_dest);
    store(other_path_bit, values_.alt_port_num, change.alt_port_num);
    store(other_path_bit, values_.alt_timeout, change.alt_timeout);
    store(rnr_timer_bit, values_.min_rnr_timer, change.min_rnr_timer);
    store(send_psn_bit, values_.sq_psn, change.sq_psn & shm::psn_mask);
    store(responder_resources_bit, values_.max_dest_rd_atomic, change.max_dest_rd_atomic);
    store(migration_state_bit, values_.path_mig_state, change.path_mig_state);
    store(peer_number_bit, values_.dest_qp_num, change.dest_qp_num);

    attributes.peer_number = values_.dest_qp_num;
    attributes.receive_psn = values_.rq_psn;
    attributes.qkey = values_.qkey;
    // Cards keep these two as powers of 2.
    attributes.responder_resources = std::bit_ceil(values_.max_dest_rd_atomic);
    attributes.initiator_depth = std::bit_ceil(values_.max_rd_atomic);
    attributes.rnr_pause = values_.min_rnr_timer % 32;
    attributes.send_psn = values_.sq_psn;
    attributes.rnr_retries = settings().can(RP_CAN_RNR_RETRY) ? values_.rnr_retry : 0;
    attributes.patience_ns = patience_ns(values_.timeout, values_.retry_cnt);
}

QpValues Qp::query() const
{
    QpValues values = values_;
    values.qp_state = values.cur_qp_state = static_cast<uint8_t>(verbs_state_);
    values.sq_draining = verbs_state_ == QpState::sqd && outstanding() != 0 ? 1 : 0;
    return values;
}

} // namespace rp::run
