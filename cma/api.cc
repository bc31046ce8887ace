// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdmaport/cm.h, rdmaport/datagram.h and rp_post.
#include "cma/id.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"
#include "core/util/sized.h"

static rp_status check_id(const rp_cm_id* id, const char* call = __builtin_FUNCTION())
{
    if (id == nullptr)
        return RP_E_INVALID;
    return id->loop()->is_on_thread() ? RP_OK : rp::check_context(id->loop(), call); // the first saves rp_post a call
}

static rp_status create_id(rp_loop* loop, rp_cm_handler* handler, void* context, bool is_datagram, rp_cm_id** id)
{
    if (handler == nullptr || id == nullptr)
        return rp::fail(loop, RP_E_INVALID, "the handler, or the place for the id, is null");
    *id = rp::create<rp_cm_id>(loop, loop, handler, context, is_datagram);
    return *id != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

rp_status rp_cm_create(rp_loop* loop, rp_cm_handler* handler, void* context, rp_cm_id** id)
{
    RP_TRY(rp::check_context(loop));
    return create_id(loop, handler, context, false, id);
}

rp_status rp_cm_create_datagram(rp_loop* loop, rp_cm_handler* handler, void* context, rp_cm_id** id)
{
    RP_TRY(rp::check_context(loop));
    return create_id(loop, handler, context, true, id);
}

void rp_cm_destroy(rp_cm_id* id)
{
    if (check_id(id) == RP_OK)
        id->destroy();
}

void rp_cm_set_handler(rp_cm_id* id, rp_cm_handler* handler, void* context)
{
    if (check_id(id) != RP_OK)
        return;
    if (handler == nullptr)
        return rp_loop_report(id->loop(), "refused a null handler in rp_cm_set_handler", nullptr);
    id->set_handler(handler, context);
}

rp_status rp_cm_set_type_of_service(rp_cm_id* id, uint8_t type_of_service)
{
    RP_TRY(check_id(id));
    return id->set_type_of_service(type_of_service);
}

rp_status rp_cm_set_ipv6_only(rp_cm_id* id)
{
    RP_TRY(check_id(id));
    return id->set_ipv6_only();
}

rp_status rp_cm_set_service_id(rp_cm_id* id, uint64_t service_id)
{
    RP_TRY(check_id(id));
    return id->set_service_id(service_id);
}

rp_status rp_cm_bind(rp_cm_id* id, const rp_addr* local)
{
    RP_TRY(check_id(id));
    return id->bind(local);
}

rp_status rp_cm_listen(rp_cm_id* id, uint32_t backlog)
{
    RP_TRY(check_id(id));
    return id->listen(backlog);
}

rp_status rp_cm_resolve_addr(rp_cm_id* id, const rp_addr* peer, uint64_t timeout_ns)
{
    RP_TRY(check_id(id));
    return id->resolve_addr(peer, timeout_ns);
}

rp_status rp_cm_resolve_route(rp_cm_id* id, uint64_t timeout_ns)
{
    RP_TRY(check_id(id));
    return id->resolve_route(timeout_ns);
}

rp_status rp_cm_connect(rp_cm_id* id, const rp_cm_params* params)
{
    RP_TRY(check_id(id));
    return id->connect(params);
}

rp_status rp_cm_hand_over(rp_cm_id* id, rp_loop* loop, rp_cm_handler* handler, void* context)
{
    RP_TRY(check_id(id));
    return id->hand_over(loop, handler, context);
}

rp_status rp_cm_accept(rp_cm_id* id, const rp_cm_params* params)
{
    RP_TRY(check_id(id));
    return id->accept(params);
}

rp_status rp_cm_reject(rp_cm_id* id, const void* private_data, uint32_t bytes)
{
    RP_TRY(check_id(id));
    return id->reject(private_data, bytes);
}

void rp_cm_disconnect(rp_cm_id* id)
{
    if (check_id(id) == RP_OK)
        id->stop(RP_OK);
}

rp_device* rp_cm_device(const rp_cm_id* id)
{
    return check_id(id) == RP_OK ? id->device() : nullptr;
}

rp_status rp_cm_query(const rp_cm_id* id, rp_cm_info* info)
{
    RP_TRY(check_id(id));
    return rp::store_sized(id->query(), info);
}

rp_status rp_cm_query_path(const rp_cm_id* id, uint32_t index, rp_cm_path* path)
{
    RP_TRY(check_id(id));
    rp_cm_path found;
    RP_TRY(id->query_path(index, found));
    return rp::store_sized(found, path);
}

rp_status rp_cm_open(rp_cm_id* id, const rp_cm_params* params)
{
    RP_TRY(check_id(id));
    return id->open(params);
}

rp_status rp_cm_join(rp_cm_id* id, const rp_addr* group)
{
    RP_TRY(check_id(id));
    return id->join(group);
}

rp_status rp_cm_leave(rp_cm_id* id, const rp_addr* group)
{
    RP_TRY(check_id(id));
    return id->leave(group);
}

rp_status rp_post(rp_cm_id* id, rp_wr* wr)
{
    RP_TRY(check_id(id));
    return wr != nullptr ? id->post(*wr) : RP_E_INVALID;
}
