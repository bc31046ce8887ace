// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The uverbs commands: those that rxe has.
#include "linux/run/context.h"
#include "linux/run/descriptors.h"
#include "linux/run/qp.h"
#include "linux/run/report.h"

namespace rp::run {
namespace {

constexpr uint32_t completion_vectors = 16;

// `answer` tells the program of the descriptor.
template <class Answer>
int open_events(const std::shared_ptr<EventQueue>& events, Answer answer)
{
    int fd = -1;
    SHM_TRY(events->open(fd));
    int error = give_role(fd, Role::file, events);
    if (error == 0)
        error = answer(static_cast<uint32_t>(fd));
    if (error != 0)
        close_file(fd);
    return error;
}

template <class T, class... Answer>
int answer_and_keep(Context& context, std::unique_ptr<T> object, const Command& command, const Answer&... answer)
{
    SHM_TRY(command.answer(answer...));
    context.keep(std::move(object));
    return 0;
}

template <class T, class Answer>
int destroy_object(Context& context, uint32_t handle, Answer answer)
{
    const T* object = context.find<T>(handle);
    if (object == nullptr)
        return EINVAL;
    if (object->users != 0)
        return EBUSY;
    SHM_TRY(answer(*object));
    context.destroy(handle);
    return 0;
}

// For the commands that are only a handle.
template <class T>
int destroy_silently(Context& context, const uint32_t& handle, const Command&)
{
    return destroy_object<T>(context, handle, [](const T&) { return 0; });
}

int get_context(Context& context, const ib_uverbs_get_context&, const Command& command)
{
    const auto events = std::make_shared<EventQueue>(sizeof(ib_uverbs_async_event_desc));
    SHM_TRY(open_events(events, [&](uint32_t fd) {
        return command.answer(ib_uverbs_get_context_resp{fd, completion_vectors});
    }));
    context.begin(events);
    return 0;
}

int query_device(Context&, const ib_uverbs_query_device&, const Command& command)
{
    return command.answer(describe_device());
}

int query_device_extended(Context&, const ib_uverbs_ex_query_device& request, const Command& command)
{
    if (request.comp_mask != 0 || request.reserved != 0)
        return EINVAL;
    ib_uverbs_ex_query_device_resp answer{.base = describe_device()};
    constexpr uint64_t atomic_write_flag = uint64_t{1} << 40;
    answer.device_cap_flags_ex = answer.base.device_cap_flags | (settings().can(RP_CAN_ATOMIC) ? atomic_write_flag : 0);
    constexpr uint64_t flush_flags = uint64_t{3} << 38;
    answer.device_cap_flags_ex |= settings().can(RP_CAN_ATOMIC) ? flush_flags : 0;
    answer.response_length =
        std::clamp(command.room, offsetof(ib_uverbs_ex_query_device_resp, odp_caps), sizeof answer);
    return command.write_answer(&answer, answer.response_length, nullptr, 0);
}

int query_port(Context&, const ib_uverbs_query_port& request, const Command& command)
{
    return request.port_num == only_port ? command.answer(describe_port()) : EINVAL;
}

int create_domain(Context& context, const ib_uverbs_alloc_pd&, const Command& command)
{
    return answer_and_keep(context, std::make_unique<Domain>(++device().last_domain), command, context.next_handle());
}

int create_address(Context& context, const ib_uverbs_create_ah& request, const Command& command)
{
    auto* domain = context.find<Domain>(request.pd_handle);
    if (domain == nullptr)
        return EINVAL;
    const ib_uverbs_global_route& route = request.attr.grh;
    ib_uverbs_qp_dest path{.flow_label = route.flow_label,
                           .sgid_index = route.sgid_index,
                           .hop_limit = route.hop_limit,
                           .traffic_class = route.traffic_class,
                           .is_global = request.attr.is_global,
                           .port_num = request.attr.port_num};
    std::ranges::copy(route.dgid, path.dgid);
    shm::Destination destination{};
    SHM_TRY(resolve_path(path, destination));
    // A request names it by its handle plus 1, since 0 would ask for the format of older kernels.
    const uint32_t handle = context.next_handle();
    return answer_and_keep(context, std::make_unique<AddressHandle>(*domain, destination), command, handle,
                           rxe_create_ah_resp{handle + 1});
}

int create_region(Context& context, const ib_uverbs_reg_mr& request, const Command& command)
{
    auto* domain = context.find<Domain>(request.pd_handle);
    if (domain == nullptr)
        return EINVAL;
    auto region = std::make_unique<Region>(*domain);
    SHM_TRY(region->create(request));
    if (device().faults.strikes(FaultKind::fail_registration))
        return ENOMEM;
    const ib_uverbs_reg_mr_resp answer{context.next_handle(), region->value(), region->value()};
    SHM_TRY(answer_and_keep(context, std::move(region), command, answer));
    count(Counter::registrations);
    return 0;
}

int create_window(Context& context, const ib_uverbs_alloc_mw& request, const Command& command)
{
    auto* domain = context.find<Domain>(request.pd_handle);
    if (domain == nullptr || (request.mw_type != 1 && request.mw_type != 2))
        return EINVAL;
    auto window = std::make_unique<Window>(*domain, request.mw_type == 2);
    SHM_TRY(window->create());
    const ib_uverbs_alloc_mw_resp answer{context.next_handle(), window->value()};
    return answer_and_keep(context, std::move(window), command, answer);
}

int create_channel(Context& context, const ib_uverbs_create_comp_channel&, const Command& command)
{
    const auto channel = std::make_shared<EventQueue>(sizeof(ib_uverbs_comp_event_desc));
    SHM_TRY(open_events(channel, [&](uint32_t fd) { return command.answer(fd); }));
    context.add_channel(channel);
    return 0;
}

// An extended command's answer is the ordinary one, then a mask and its own length.
template <class Extended, class T, class Driver>
int answer_either_way(Context& context, std::unique_ptr<T> object, const Command& command, const Extended& answer,
                      const Driver& driver)
{
    return command.is_extended ? answer_and_keep(context, std::move(object), command, answer, driver)
                               : answer_and_keep(context, std::move(object), command, answer.base, driver);
}

int create_cq_extended(Context& context, const ib_uverbs_ex_create_cq& request, const Command& command)
{
    if (request.comp_mask != 0 || request.reserved != 0 || request.comp_vector >= completion_vectors ||
        request.cqe == 0)
        return EINVAL;
    SHM_TRY(check_limit("cqe", request.cqe, max_cq_entries()));
    if (request.flags != 0)
        return EOPNOTSUPP;
    std::shared_ptr<EventQueue> channel = context.find_channel(request.comp_channel);
    if (request.comp_channel >= 0 && channel == nullptr)
        return EBADF;
    if (device().faults.strikes(FaultKind::fail_queue))
        return ENOMEM;
    auto queue = std::make_unique<CompletionQueue>(std::move(channel), context.async_events(), request.user_handle);
    SHM_TRY(queue->create(request.cqe));
    const ib_uverbs_ex_create_cq_resp answer{.base = {context.next_handle(), queue->ring().capacity()},
                                             .response_length = sizeof answer};
    const mminfo place = queue->ring().place();
    return answer_either_way(context, std::move(queue), command, answer, place);
}

int create_cq(Context& context, const ib_uverbs_create_cq& request, const Command& command)
{
    return create_cq_extended(context, {request.user_handle, request.cqe, request.comp_vector, request.comp_channel},
                              command);
}

int resize_cq(Context& context, const ib_uverbs_resize_cq& request, const Command& command)
{
    auto* queue = context.find<CompletionQueue>(request.cq_handle);
    if (queue == nullptr || request.cqe == 0)
        return EINVAL;
    SHM_TRY(check_limit("cqe", request.cqe, max_cq_entries()));
    const Arena::Alone alone{device().arena};
    Ring successor{device().arena};
    SHM_TRY(queue->prepare(request.cqe, successor));
    SHM_TRY(command.answer(ib_uverbs_resize_cq_resp{successor.capacity()}, successor.place()));
    queue->move_to(successor);
    return 0;
}

int arm_cq(Context& context, const ib_uverbs_req_notify_cq& request, const Command&)
{
    auto* queue = context.find<CompletionQueue>(request.cq_handle);
    if (queue == nullptr)
        return EINVAL;
    queue->arm(request.solicited_only != 0);
    return 0;
}

int destroy_cq(Context& context, const ib_uverbs_destroy_cq& request, const Command& command)
{
    return destroy_object<CompletionQueue>(context, request.cq_handle, [&](const CompletionQueue& queue) {
        return command.answer(ib_uverbs_destroy_cq_resp{queue.notices.reported(), queue.events.reported()});
    });
}

int create_srq(Context& context, const ib_uverbs_create_srq& request, const Command& command)
{
    if (!settings().can(RP_CAN_SHARE_RECEIVES))
        return refuse_feature("shared receive queues");
    auto* domain = context.find<Domain>(request.pd_handle);
    if (domain == nullptr || request.max_wr == 0)
        return EINVAL;
    SHM_TRY(check_limit("max_wr", request.max_wr, settings().limits.queue_depth));
    SHM_TRY(check_limit("max_sge", request.max_sge, max_segments));
    if (device().faults.strikes(FaultKind::fail_queue))
        return ENOMEM;
    auto queue = std::make_unique<SharedReceiveQueue>(*domain, context.async_events(), request.user_handle);
    SHM_TRY(queue->create(request.max_wr, std::max(request.max_sge, 1U)));
    const ib_uverbs_create_srq_resp answer{context.next_handle(), queue->ring().capacity(), queue->segments()};
    const rxe_create_srq_resp driver{queue->ring().place(), queue->place()};
    return answer_and_keep(context, std::move(queue), command, answer, driver);
}

int create_typed_srq(Context& context, const ib_uverbs_create_xsrq& request, const Command& command)
{
    if (request.srq_type != IB_UVERBS_SRQT_BASIC)
        return EOPNOTSUPP;
    return create_srq(context, {0, request.user_handle, request.pd_handle, request.max_wr, request.max_sge}, command);
}

int modify_srq(Context& context, const ib_uverbs_modify_srq& request, const Command& command)
{
    constexpr uint32_t size_bit = 1, limit_bit = 2;
    auto* queue = context.find<SharedReceiveQueue>(request.srq_handle);
    if (queue == nullptr)
        return EINVAL;
    const bool resizes = (request.attr_mask & size_bit) != 0;
    const uint32_t limit = (request.attr_mask & limit_bit) != 0 ? request.srq_limit : queue->limit();
    if (limit > (resizes ? request.max_wr : queue->ring().capacity()))
        return EINVAL;
    if (resizes) {
        rxe_modify_srq_cmd driver{};
        if (request.max_wr == 0 || command.driver_request.size() < sizeof driver)
            return EINVAL;
        SHM_TRY(check_limit("max_wr", request.max_wr, settings().limits.queue_depth));
        copy_bytes(&driver, command.driver_request.data(), sizeof driver);
        Ring successor{device().arena};
        SHM_TRY(queue->prepare(request.max_wr, successor));
        const mminfo place = successor.place();
        SHM_TRY(copy_to_program(driver.mmap_info_addr, &place, sizeof place));
        queue->move_to(successor);
    }
    queue->set_limit(limit);
    return 0;
}

int query_srq(Context& context, const ib_uverbs_query_srq& request, const Command& command)
{
    const auto* queue = context.find<SharedReceiveQueue>(request.srq_handle);
    if (queue == nullptr)
        return EINVAL;
    return command.answer(ib_uverbs_query_srq_resp{queue->ring().capacity(), queue->segments(), queue->limit()});
}

int destroy_srq(Context& context, const ib_uverbs_destroy_srq& request, const Command& command)
{
    return destroy_object<SharedReceiveQueue>(context, request.srq_handle, [&](const SharedReceiveQueue& queue) {
        return command.answer(queue.events.reported());
    });
}

std::optional<Qp::Type> qp_type_of(uint8_t code)
{
    if (code == IB_UVERBS_QPT_RC)
        return Qp::Type::rc;
    if (code == IB_UVERBS_QPT_UC && !settings().limits.is_iwarp())
        return Qp::Type::uc;
    if (code == IB_UVERBS_QPT_UD && settings().can(RP_CAN_DATAGRAM))
        return Qp::Type::ud;
    return std::nullopt;
}

int create_qp_extended(Context& context, const ib_uverbs_ex_create_qp& request, const Command& command)
{
    const std::optional<Qp::Type> type = qp_type_of(request.qp_type);
    if (request.qp_type == IB_UVERBS_QPT_UC && !type.has_value())
        return refuse_feature("UC queue pairs");
    if (request.qp_type == IB_UVERBS_QPT_UD && !type.has_value())
        return refuse_feature("UD queue pairs");
    if (!type.has_value() || request.comp_mask != 0 || request.create_flags != 0)
        return EOPNOTSUPP;
    auto* domain = context.find<Domain>(request.pd_handle);
    auto* send_cq = context.find<CompletionQueue>(request.send_cq_handle);
    auto* receive_cq = context.find<CompletionQueue>(request.recv_cq_handle);
    auto* shared = request.is_srq != 0 ? context.find<SharedReceiveQueue>(request.srq_handle) : nullptr;
    if (domain == nullptr || send_cq == nullptr || receive_cq == nullptr || (request.is_srq != 0 && shared == nullptr))
        return EINVAL;
    if (device().faults.strikes(FaultKind::fail_queue))
        return ENOMEM;
    auto qp =
        std::make_unique<Qp>(Qp::Parts{context, *domain, *send_cq, *receive_cq, shared}, *type, request.user_handle);
    SHM_TRY(qp->create(request));
    const QpValues values = qp->query();
    const ib_uverbs_ex_create_qp_resp answer{.base = {context.next_handle(), qp->number(), values.max_send_wr,
                                                      values.max_recv_wr, values.max_send_sge, values.max_recv_sge,
                                                      values.max_inline_data},
                                             .response_length = sizeof answer};
    const rxe_create_qp_resp places = qp->ring_places();
    SHM_TRY(answer_either_way(context, std::move(qp), command, answer, places));
    count(Counter::queue_pairs);
    return 0;
}

int create_qp(Context& context, const ib_uverbs_create_qp& request, const Command& command)
{
    return create_qp_extended(context,
                              {request.user_handle, request.pd_handle, request.send_cq_handle, request.recv_cq_handle,
                               request.srq_handle, request.max_send_wr, request.max_recv_wr, request.max_send_sge,
                               request.max_recv_sge, request.max_inline_data, request.sq_sig_all, request.qp_type,
                               request.is_srq},
                              command);
}

// The extended one adds only a rate limit, whose bit in the mask is refused.
int modify_qp(Context& context, const ib_uverbs_modify_qp& request, const Command&)
{
    auto* qp = context.find<Qp>(request.qp_handle);
    return qp != nullptr ? qp->modify(request) : EINVAL;
}

int query_qp(Context& context, const ib_uverbs_query_qp& request, const Command& command)
{
    const auto* qp = context.find<Qp>(request.qp_handle);
    return qp != nullptr ? command.answer(qp->query()) : EINVAL;
}

int destroy_qp(Context& context, const ib_uverbs_destroy_qp& request, const Command& command)
{
    return destroy_object<Qp>(context, request.qp_handle,
                              [&](const Qp& qp) { return command.answer(qp.events.reported()); });
}

// The requests are in the ring, so the command brings none. Its answer would only say which of those was refused.
int ring_doorbell(Context& context, const ib_uverbs_post_send& request, const Command&)
{
    auto* qp = context.find<Qp>(request.qp_handle);
    return qp != nullptr && request.wr_count == 0 ? qp->ring_doorbell() : EINVAL;
}

// Both commands have one layout.
template <int (Qp::*change)(const shm::Gid&)>
int change_membership(Context& context, const ib_uverbs_attach_mcast& request, const Command&)
{
    auto* qp = context.find<Qp>(request.qp_handle);
    return qp != nullptr ? (qp->*change)(std::to_array(request.gid)) : EINVAL;
}

// An extended request may be shorter than we know it, or longer if the rest is zeros.
template <class Request>
int call_with_request(int (*function)(Context&, const Request&, const Command&), Context& context,
                      const Command& command)
{
    Request request{};
    const size_t known = std::min(command.request.size(), sizeof request);
    copy_bytes(&request, command.request.data(), known);
    if (std::ranges::any_of(command.request.subspan(known), [](uint8_t byte) { return byte != 0; }))
        return EOPNOTSUPP;
    return function(context, request, command);
}

template <class Request>
constexpr size_t request_bytes(int (*)(Context&, const Request&, const Command&))
{
    return sizeof(Request);
}

template <auto function>
constexpr Handler handler_of(uint32_t number, size_t least_request_bytes = request_bytes(function))
{
    return {number, least_request_bytes,
            [](Context& context, const Command& command) { return call_with_request(function, context, command); }};
}

constexpr uint32_t extended(uint32_t number)
{
    return number | IB_USER_VERBS_CMD_FLAG_EXTENDED;
}

// The frequent ones first.
constexpr Handler handlers[] = {
    handler_of<ring_doorbell>(IB_USER_VERBS_CMD_POST_SEND),
    handler_of<arm_cq>(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ),
    handler_of<get_context>(IB_USER_VERBS_CMD_GET_CONTEXT),
    handler_of<query_device>(IB_USER_VERBS_CMD_QUERY_DEVICE),
    handler_of<query_device_extended>(extended(IB_USER_VERBS_CMD_QUERY_DEVICE)),
    handler_of<query_port>(IB_USER_VERBS_CMD_QUERY_PORT),
    handler_of<create_domain>(IB_USER_VERBS_CMD_ALLOC_PD),
    handler_of<destroy_silently<Domain>>(IB_USER_VERBS_CMD_DEALLOC_PD),
    handler_of<create_address>(IB_USER_VERBS_CMD_CREATE_AH),
    handler_of<destroy_silently<AddressHandle>>(IB_USER_VERBS_CMD_DESTROY_AH),
    handler_of<create_region>(IB_USER_VERBS_CMD_REG_MR),
    handler_of<destroy_silently<Region>>(IB_USER_VERBS_CMD_DEREG_MR),
    handler_of<create_window>(IB_USER_VERBS_CMD_ALLOC_MW),
    handler_of<destroy_silently<Window>>(IB_USER_VERBS_CMD_DEALLOC_MW),
    handler_of<create_channel>(IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL),
    handler_of<create_cq>(IB_USER_VERBS_CMD_CREATE_CQ),
    handler_of<create_cq_extended>(extended(IB_USER_VERBS_CMD_CREATE_CQ), offsetof(ib_uverbs_ex_create_cq, flags)),
    handler_of<resize_cq>(IB_USER_VERBS_CMD_RESIZE_CQ),
    handler_of<destroy_cq>(IB_USER_VERBS_CMD_DESTROY_CQ),
    handler_of<create_srq>(IB_USER_VERBS_CMD_CREATE_SRQ),
    handler_of<create_typed_srq>(IB_USER_VERBS_CMD_CREATE_XSRQ),
    handler_of<modify_srq>(IB_USER_VERBS_CMD_MODIFY_SRQ),
    handler_of<query_srq>(IB_USER_VERBS_CMD_QUERY_SRQ),
    handler_of<destroy_srq>(IB_USER_VERBS_CMD_DESTROY_SRQ),
    handler_of<create_qp>(IB_USER_VERBS_CMD_CREATE_QP),
    handler_of<create_qp_extended>(extended(IB_USER_VERBS_CMD_CREATE_QP),
                                   offsetof(ib_uverbs_ex_create_qp, create_flags)),
    handler_of<modify_qp>(IB_USER_VERBS_CMD_MODIFY_QP),
    handler_of<modify_qp>(extended(IB_USER_VERBS_CMD_MODIFY_QP)),
    handler_of<query_qp>(IB_USER_VERBS_CMD_QUERY_QP),
    handler_of<destroy_qp>(IB_USER_VERBS_CMD_DESTROY_QP),
    handler_of<change_membership<&Qp::attach>>(IB_USER_VERBS_CMD_ATTACH_MCAST),
    handler_of<change_membership<&Qp::detach>>(IB_USER_VERBS_CMD_DETACH_MCAST),
};

} // namespace

const Handler* find_handler(uint32_t number)
{
    const Handler* found = std::ranges::find(handlers, number, &Handler::number);
    return found != std::end(handlers) ? found : nullptr;
}

} // namespace rp::run
