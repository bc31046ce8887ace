// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/cm/cm.h"

#include "linux/run/abi.h"
#include "linux/run/cm/id.h"

#include <endian.h>
#include <unistd.h>

#include <cstddef>
#include <cstring>

namespace rp::run {
namespace {

CmHandles* process_handles = nullptr; // never freed

class CmFile final : public CmEvents {
public:
    explicit CmFile(CmHandles& handles) : handles_{handles} {}
    ~CmFile() override;

    int write(ConstBytes command) override;

private:
    enum class Needs : uint8_t { nothing, life, device };

    // Decodes the command, and calls its handler. Old libraries leave out what follows `min_bytes`.
    template <class Command>
    int run(int (CmFile::*handler)(const Command&), size_t min_bytes = sizeof(Command));
    // The same, for a command that names an id.
    template <class Command>
    int run(int (CmFile::*handler)(CmId&, const Command&), Needs needs, size_t min_bytes = sizeof(Command));
    template <class Command>
    int decode(Command& command, size_t min_bytes) const;
    int find_id(uint32_t handle, Needs needs, CmId*& id) const;
    // As much of it as the program has room for.
    template <class Response>
    int respond(uint64_t to, const Response& response, size_t min_bytes = sizeof(Response)) const;

    int create_id(const rdma_ucm_create_id& command);
    int get_event(const rdma_ucm_get_event& command);
    int leave(const rdma_ucm_destroy_id& command);
    int migrate(const rdma_ucm_migrate_id& command);

    int destroy_id(CmId& id, const rdma_ucm_destroy_id& command);
    int bind_ip(CmId& id, const rdma_ucm_bind_ip& command);
    int bind(CmId& id, const rdma_ucm_bind& command);
    int resolve_ip(CmId& id, const rdma_ucm_resolve_ip& command);
    int resolve_address(CmId& id, const rdma_ucm_resolve_addr& command);
    int resolve_route(CmId& id, const rdma_ucm_resolve_route&) { return id.resolve_route(); }
    int listen(CmId& id, const rdma_ucm_listen& command) { return id.listen(command.backlog); }
    int connect(CmId& id, const rdma_ucm_connect& command);
    int accept(CmId& id, const rdma_ucm_accept& command);
    int reject(CmId& id, const rdma_ucm_reject& command);
    int disconnect(CmId& id, const rdma_ucm_disconnect&) { return id.disconnect(); }
    int notify(CmId& id, const rdma_ucm_notify& command) { return id.notify(command.event); }
    int qp_attributes(CmId& id, const rdma_ucm_init_qp_attr& command);
    int set_option(CmId& id, const rdma_ucm_set_option& command);
    int set_path(CmId& id, const rdma_ucm_set_option& command);
    int query_route(CmId& id, const rdma_ucm_query& command);
    int query(CmId& id, const rdma_ucm_query& command);
    int query_addresses(const CmId& id, const CmAddress& local, const CmAddress& peer, uint64_t to);
    int query_path(const CmId& id, uint64_t to);
    int join_ip(CmId& id, const rdma_ucm_join_ip_mcast& command);
    int join(CmId& id, const rdma_ucm_join_mcast& command);
    int join_group(CmId& id, const CmAddress& address, uint64_t uid, uint64_t to);

    CmHandles& handles_;
    // Of the command in hand.
    rdma_ucm_cmd_hdr header_{};
    ConstBytes body_;
};

template <class Address>
CmAddress address_in(const Address& field)
{
    return {&field, sizeof field};
}

// A listener takes children with it, so the search starts anew after each.
CmFile::~CmFile()
{
    for (auto next = handles_.ids.begin(); next != handles_.ids.end();) {
        auto& id = static_cast<CmId&>(*next);
        const uint32_t handle = id.handle;
        if (&id.events() == this)
            delete &id;
        next = handles_.ids.upper_bound(handle);
    }
}

int CmFile::write(ConstBytes command)
{
    if (command.size() < sizeof header_)
        return EINVAL;
    std::memcpy(&header_, command.data(), sizeof header_);
    if (command.size() - sizeof header_ < header_.in)
        return EINVAL;
    body_ = command.subspan(sizeof header_, header_.in);

    switch (header_.cmd) {
    case RDMA_USER_CM_CMD_CREATE_ID:
        return run(&CmFile::create_id);
    case RDMA_USER_CM_CMD_DESTROY_ID:
        return run(&CmFile::destroy_id, Needs::nothing);
    case RDMA_USER_CM_CMD_BIND_IP:
        return run(&CmFile::bind_ip, Needs::life);
    case RDMA_USER_CM_CMD_RESOLVE_IP:
        return run(&CmFile::resolve_ip, Needs::life);
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
        return run(&CmFile::resolve_route, Needs::device);
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
        return run(&CmFile::query_route, Needs::life);
    case RDMA_USER_CM_CMD_CONNECT:
        return run(&CmFile::connect, Needs::device, offsetof(rdma_ucm_connect, ece));
    case RDMA_USER_CM_CMD_LISTEN:
        return run(&CmFile::listen, Needs::life);
    case RDMA_USER_CM_CMD_ACCEPT:
        return run(&CmFile::accept, Needs::device, offsetof(rdma_ucm_accept, ece));
    case RDMA_USER_CM_CMD_REJECT:
        return run(&CmFile::reject, Needs::device);
    case RDMA_USER_CM_CMD_DISCONNECT:
        return run(&CmFile::disconnect, Needs::device);
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
        return run(&CmFile::qp_attributes, Needs::device);
    case RDMA_USER_CM_CMD_GET_EVENT:
        return run(&CmFile::get_event);
    case RDMA_USER_CM_CMD_GET_OPTION:
        return ENOSYS;
    case RDMA_USER_CM_CMD_SET_OPTION:
        return run(&CmFile::set_option, Needs::life);
    case RDMA_USER_CM_CMD_NOTIFY:
        return run(&CmFile::notify, Needs::device);
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
        return run(&CmFile::join_ip, Needs::device);
    case RDMA_USER_CM_CMD_LEAVE_MCAST:
        return run(&CmFile::leave);
    case RDMA_USER_CM_CMD_MIGRATE_ID:
        return run(&CmFile::migrate);
    case RDMA_USER_CM_CMD_QUERY:
        return run(&CmFile::query, Needs::life);
    case RDMA_USER_CM_CMD_BIND:
        return run(&CmFile::bind, Needs::life);
    case RDMA_USER_CM_CMD_RESOLVE_ADDR:
        return run(&CmFile::resolve_address, Needs::life);
    case RDMA_USER_CM_CMD_JOIN_MCAST:
        return run(&CmFile::join, Needs::device);
    default:
        return EINVAL;
    }
}

template <class Command>
int CmFile::decode(Command& command, size_t min_bytes) const
{
    if (body_.size() < min_bytes)
        return EINVAL;
    std::memcpy(&command, body_.data(), std::min(body_.size(), sizeof command));
    return 0;
}

template <class Command>
int CmFile::run(int (CmFile::*handler)(const Command&), size_t min_bytes)
{
    Command command{};
    SHM_TRY(decode(command, min_bytes));
    return (this->*handler)(command);
}

template <class Command>
int CmFile::run(int (CmFile::*handler)(CmId&, const Command&), Needs needs, size_t min_bytes)
{
    Command command{};
    CmId* id = nullptr;
    SHM_TRY(decode(command, min_bytes));
    SHM_TRY(find_id(command.id, needs, id));
    const int error = (this->*handler)(*id, command);
    return error != EAGAIN ? error : ENOMEM; // only get_event waits
}

int CmFile::find_id(uint32_t handle, Needs needs, CmId*& id) const
{
    id = static_cast<CmId*>(find(handles_.ids, handle));
    if (id == nullptr)
        return ENOENT;
    if (&id->events() != this || (needs == Needs::device && !id->has_device()))
        return EINVAL;
    return needs != Needs::nothing && id->has_lost_device() ? ENXIO : 0;
}

template <class Response>
int CmFile::respond(uint64_t to, const Response& response, size_t min_bytes) const
{
    if (header_.out < min_bytes)
        return ENOSPC;
    return copy_to_program(to, &response, std::min<size_t>(header_.out, sizeof response));
}

int CmFile::create_id(const rdma_ucm_create_id& command)
{
    const bool is_for_datagrams = command.ps == RDMA_PS_UDP || command.ps == RDMA_PS_IPOIB;
    if (!is_for_datagrams && command.ps != RDMA_PS_TCP && command.ps != RDMA_PS_IB)
        return EINVAL;
    const uint8_t implied = is_for_datagrams ? CmId::ud : CmId::rc;
    std::unique_ptr<CmId> id{new (std::nothrow) CmId{handles_, *this, static_cast<shm::PortSpace>(command.ps),
                                                     command.ps == RDMA_PS_IB ? command.qp_type : implied}};
    if (id == nullptr)
        return ENOMEM;
    SHM_TRY(respond(command.response, rdma_ucm_create_id_resp{id->handle}));
    id.release()->uid = command.uid;
    return 0;
}

int CmFile::destroy_id(CmId& id, const rdma_ucm_destroy_id& command)
{
    SHM_TRY(respond(command.response, rdma_ucm_destroy_id_resp{id.events_taken}));
    delete &id;
    return 0;
}

int CmFile::get_event(const rdma_ucm_get_event& command)
{
    constexpr size_t min_bytes = offsetof(rdma_ucm_event_resp, reserved);
    CmEvent* next = front();
    absent_waiter = next != nullptr ? gettid() : 0;
    if (next == nullptr)
        return header_.out < min_bytes ? ENOSPC : EAGAIN;
    SHM_TRY(respond(command.response, next->body, min_bytes));
    const std::unique_ptr<CmEvent> event = take(*next);
    event->owner->on_event_taken(*event);
    return 0;
}

int CmFile::migrate(const rdma_ucm_migrate_id& command)
{
    const std::shared_ptr<File> from = file_of(static_cast<int>(command.fd));
    auto* id = static_cast<CmId*>(find(handles_.ids, command.id));
    if (id == nullptr)
        return ENOENT;
    if (&id->events() != from.get())
        return EINVAL;
    if (id->has_lost_device())
        return ENXIO;
    SHM_TRY(respond(command.response, rdma_ucm_migrate_resp{id->events_taken}));
    id->move_to(*this);
    return 0;
}

int CmFile::bind_ip(CmId& id, const rdma_ucm_bind_ip& command)
{
    const CmAddress local = address_in(command.addr);
    return local.size() != 0 ? id.bind(local) : EINVAL;
}

int CmFile::bind(CmId& id, const rdma_ucm_bind& command)
{
    const CmAddress local = address_in(command.addr);
    return command.reserved == 0 && local.size() != 0 && local.size() == command.addr_size ? id.bind(local) : EINVAL;
}

int CmFile::resolve_ip(CmId& id, const rdma_ucm_resolve_ip& command)
{
    const CmAddress local = address_in(command.src_addr), peer = address_in(command.dst_addr);
    if ((command.src_addr.sin6_family != 0 && local.size() == 0) || peer.size() == 0)
        return EINVAL;
    return id.resolve_address(local, peer);
}

int CmFile::resolve_address(CmId& id, const rdma_ucm_resolve_addr& command)
{
    const CmAddress local = address_in(command.src_addr), peer = address_in(command.dst_addr);
    if (command.reserved != 0 || (command.src_size != 0 && command.src_size != local.size()) || peer.size() == 0 ||
        peer.size() != command.dst_size)
        return EINVAL;
    return id.resolve_address(local, peer);
}

int CmFile::connect(CmId& id, const rdma_ucm_connect& command)
{
    return command.conn_param.valid != 0 ? id.connect(command.conn_param, command.ece) : EINVAL;
}

int CmFile::accept(CmId& id, const rdma_ucm_accept& command)
{
    return id.accept(command.conn_param, command.ece, command.uid);
}

int CmFile::reject(CmId& id, const rdma_ucm_reject& command)
{
    return id.reject(command.reason, {command.private_data, command.private_data_len});
}

int CmFile::qp_attributes(CmId& id, const rdma_ucm_init_qp_attr& command)
{
    ib_uverbs_qp_attr attributes{};
    SHM_TRY(id.qp_attributes(command.qp_state, attributes));
    return respond(command.response, attributes);
}

int CmFile::set_option(CmId& id, const rdma_ucm_set_option& command)
{
    if (command.level == RDMA_OPTION_IB && command.optname == RDMA_OPTION_IB_PATH)
        return set_path(id, command);
    if (command.level != RDMA_OPTION_ID)
        return ENOSYS;
    uint8_t value[2 * sizeof(int)]; // more than any takes
    const size_t bytes = std::min<size_t>(command.optlen, sizeof value);
    SHM_TRY(copy_from_program(value, command.optval, bytes));
    return id.set_option(command.optname, {value, bytes});
}

// There is one path to anywhere, so the program's record only stands in for resolving the route.
int CmFile::set_path(CmId& id, const rdma_ucm_set_option& command)
{
    ib_path_rec_data data;
    for (uint32_t offset = 0; command.optlen % sizeof data == 0 && offset < command.optlen; offset += sizeof data) {
        SHM_TRY(copy_from_program(&data, command.optval + offset, sizeof data));
        if (data.flags == (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL))
            return id.resolve_route();
    }
    return EINVAL;
}

int CmFile::query_route(CmId& id, const rdma_ucm_query& command)
{
    rdma_ucm_query_route_resp response{};
    id.local().copy_to(&response.src_addr, sizeof response.src_addr);
    id.peer().copy_to(&response.dst_addr, sizeof response.dst_addr);
    if (id.has_device()) {
        response.node_guid = htobe64(node_guid);
        response.port_num = only_port;
        response.num_paths = id.has_path() ? 1 : 0;
        response.ib_route[0] = id.path();
    }
    return respond(command.response, response, offsetof(rdma_ucm_query_route_resp, ibdev_index));
}

int CmFile::query(CmId& id, const rdma_ucm_query& command)
{
    switch (command.option) {
    case RDMA_USER_CM_QUERY_ADDR:
        return query_addresses(id, id.local(), id.peer(), command.response);
    case RDMA_USER_CM_QUERY_GID:
        return query_addresses(id, id.as_native(id.local()), id.as_native(id.peer()), command.response);
    case RDMA_USER_CM_QUERY_PATH:
        return query_path(id, command.response);
    default:
        return ENOSYS;
    }
}

int CmFile::query_addresses(const CmId& id, const CmAddress& local, const CmAddress& peer, uint64_t to)
{
    rdma_ucm_query_addr_resp response{.src_size = local.size(), .dst_size = peer.size()};
    local.copy_to(&response.src_addr, sizeof response.src_addr);
    peer.copy_to(&response.dst_addr, sizeof response.dst_addr);
    if (id.has_device()) {
        response.node_guid = htobe64(node_guid);
        response.port_num = only_port;
        response.pkey = id.path().pkey;
    }
    return respond(to, response, offsetof(rdma_ucm_query_addr_resp, ibdev_index));
}

int CmFile::query_path(const CmId& id, uint64_t to)
{
    const rdma_ucm_query_path_resp head{.num_paths = id.has_path() ? 1U : 0U};
    SHM_TRY(respond(to, head));
    const ib_path_rec_data data = id.packed_path();
    const bool fits = header_.out >= sizeof head + sizeof data;
    return id.has_path() && fits ? copy_to_program(to + sizeof head, &data, sizeof data) : 0;
}

int CmFile::join_ip(CmId& id, const rdma_ucm_join_ip_mcast& command)
{
    return join_group(id, address_in(command.addr), command.uid, command.response);
}

int CmFile::join(CmId& id, const rdma_ucm_join_mcast& command)
{
    const CmAddress address = address_in(command.addr);
    if (address.size() != command.addr_size || command.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
        return EINVAL;
    return join_group(id, address, command.uid, command.response);
}

int CmFile::join_group(CmId& id, const CmAddress& address, uint64_t uid, uint64_t to)
{
    CmGroup* group = nullptr;
    SHM_TRY(id.join(address, uid, group));
    const int error = respond(to, rdma_ucm_create_id_resp{group->handle});
    if (error != 0)
        id.leave(*group);
    return error;
}

int CmFile::leave(const rdma_ucm_destroy_id& command)
{
    auto* group = static_cast<CmGroup*>(find(handles_.groups, command.id));
    if (group == nullptr)
        return ENOENT;
    CmId* id = nullptr;
    SHM_TRY(find_id(group->member->handle, Needs::life, id));
    SHM_TRY(respond(command.response, rdma_ucm_destroy_id_resp{group->events_taken}));
    id->leave(*group);
    return 0;
}

} // namespace

std::shared_ptr<EventFile> make_cm_file()
{
    if (process_handles == nullptr)
        process_handles = new CmHandles;
    return std::make_shared<CmFile>(*process_handles);
}

void cm_remove_device()
{
    if (process_handles == nullptr)
        return;
    for (CmHandle& id : process_handles->ids)
        static_cast<CmId&>(id).on_device_removed();
}

void cm_forget()
{
    process_handles = nullptr;
}

} // namespace rp::run
