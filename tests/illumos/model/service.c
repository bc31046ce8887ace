// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Service ids, and the port GIDs that they are bound to.
#include "tests/illumos/model/fabric.h"

ibt_status_t ibt_register_service(ibt_clnt_hdl_t client, ibt_srv_desc_t* description, ib_svc_id_t id, int count,
                                  ibt_srv_hdl_t* handle, ib_svc_id_t* picked)
{
    FALLIBLE(ibt_register_service);
    if (id == 0 || count != 1 || (description->sd_handler == NULL && description->sd_ud_handler == NULL))
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    FOR_EACH(struct ibcm_svc_info_s, other, &fabric.services)
    {
        if (other->id == id)
            return IBT_CM_SERVICE_EXISTS;
    }
    ibt_srv_hdl_t service = *handle = host_alloc(sizeof *service);
    service->id = id;
    service->handler = description->sd_handler;
    service->query_handler = description->sd_ud_handler;
    LIST_OF(&service->bindings, struct ibcm_svc_bind_s);
    list_insert_tail(&fabric.services, service);
    host_count(HOST_IBTF, 1);
    return IBT_SUCCESS;
}

ibt_status_t ibt_deregister_service(ibt_clnt_hdl_t client, ibt_srv_hdl_t service)
{
    SLEEPS_AND_FALLIBLE(ibt_deregister_service);
    if (!list_is_empty(&service->bindings))
        return refuse(RULE_freed_in_use, __func__, IBT_CM_SERVICE_BUSY);
    list_remove(&fabric.services, service);
    while (service->running_handlers != 0)
        fabric_wait();
    host_free(service);
    host_count(HOST_IBTF, -1);
    return IBT_SUCCESS;
}

ibt_sbind_hdl_t service_find(ib_svc_id_t id, ib_gid_t gid, ibt_srv_hdl_t* found)
{
    FOR_EACH(struct ibcm_svc_info_s, service, &fabric.services)
    {
        FOR_EACH(struct ibcm_svc_bind_s, binding, &service->bindings)
        {
            if (service->id == id && binding->gid.gid_guid == gid.gid_guid) {
                *found = service;
                return binding;
            }
        }
    }
    return NULL;
}

// Without a service record, binding involves nobody else and does not wait.
ibt_status_t ibt_bind_service(ibt_srv_hdl_t service, ib_gid_t gid, ibt_srv_bind_t* record, void* private,
                              ibt_sbind_hdl_t* handle)
{
    FALLIBLE(ibt_bind_service);
    uint8_t port;
    ibt_srv_hdl_t same;
    ibt_hca_hdl_t hca = hca_by_gid(gid, &port);
    if (hca == NULL)
        return IBT_INVALID_PARAM;
    if (record != NULL || service_find(service->id, gid, &same) != NULL)
        return refuse(RULE_bad_argument, __func__, IBT_CM_SERVICE_EXISTS);
    ibt_sbind_hdl_t binding = *handle = host_alloc(sizeof *binding);
    *binding = (struct ibcm_svc_bind_s){.hca = hca, .gid = gid, .private = private};
    list_insert_tail(&service->bindings, binding);
    ++hca->bindings;
    return IBT_SUCCESS;
}

ibt_status_t ibt_unbind_service(ibt_srv_hdl_t service, ibt_sbind_hdl_t binding)
{
    FALLIBLE(ibt_unbind_service);
    list_remove(&service->bindings, binding);
    --binding->hca->bindings;
    host_free(binding);
    return IBT_SUCCESS;
}
