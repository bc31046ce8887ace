// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Binding and listening.
//
// IBTF knows a service id, which is a port number for the whole host, and no IP address. So the endpoints bound to one
// port share a service, and a request goes to the listener that matches the address in its IP CM header. Registering
// the service reserves the port; binding it to the GID of each active HCA port makes it reachable. Neither talks to the
// subnet, so both are done on the loop.
#include "illumos/ibtf/ibtf.h"

enum { PORT_ATTEMPTS = 1024 };

struct binding {
    list_node_t link;
    const struct ibtf_hca* hca;
    ib_gid_t gid;
    ibt_sbind_hdl_t handle;
};

static kmutex_t service_lock;
static list_t services;

void ibtf_services_init(void)
{
    mutex_init(&service_lock, NULL, MUTEX_DRIVER, NULL);
    list_create(&services, sizeof(struct ibtf_service), offsetof(struct ibtf_service, link));
}

void ibtf_services_fini(void)
{
    list_destroy(&services);
    mutex_destroy(&service_lock);
}

static ibt_status_t bind_gid(struct ibtf_service* service, const struct ibtf_hca* hca, ib_gid_t gid)
{
    struct binding* binding = list_head(&service->bindings);
    for (; binding != NULL; binding = list_next(&service->bindings, binding)) {
        if (binding->gid.gid_prefix == gid.gid_prefix && binding->gid.gid_guid == gid.gid_guid)
            return IBT_SUCCESS;
    }
    binding = kmem_zalloc(sizeof *binding, KM_NOSLEEP);
    if (binding == NULL)
        return IBT_INSUFF_KERNEL_RESOURCE;
    const ibt_status_t status = ibt_bind_service(service->handle, gid, NULL, service, &binding->handle);
    if (status != IBT_SUCCESS) {
        kmem_free(binding, sizeof *binding);
        // Any other refusal means that the port has just gone. It is bound when it comes back.
        return status == IBT_INSUFF_KERNEL_RESOURCE || status == IBT_INSUFF_RESOURCE ? status : IBT_SUCCESS;
    }
    binding->hca = hca;
    binding->gid = gid;
    list_insert_tail(&service->bindings, binding);
    return IBT_SUCCESS;
}

static ibt_status_t bind_hca(struct ibtf_service* service, const struct ibtf_hca* hca)
{
    ibt_status_t status = IBT_SUCCESS;
    for (int index = 0; index < IBTF_MAX_PORTS && status == IBT_SUCCESS; ++index) {
        if (hca->ports[index].gid.gid_guid != 0)
            status = bind_gid(service, hca, hca->ports[index].gid);
    }
    return status;
}

// From every HCA if `hca` is null.
static void unbind_hca(struct ibtf_service* service, const struct ibtf_hca* hca)
{
    struct binding* next;
    for (struct binding* binding = list_head(&service->bindings); binding != NULL; binding = next) {
        next = list_next(&service->bindings, binding);
        if (hca != NULL && binding->hca != hca)
            continue;
        ibt_status_t status;
        IBTF_RETRY(status, ibt_unbind_service(service->handle, binding->handle));
        list_remove(&service->bindings, binding);
        kmem_free(binding, sizeof *binding);
    }
}

void ibtf_publish_hca(struct ibtf_hca* hca, const struct ibtf_port ports[IBTF_MAX_PORTS])
{
    mutex_enter(&service_lock);
    mutex_enter(&ibtf_lock);
    bcopy(ports, hca->ports, sizeof hca->ports);
    if (!list_link_active(&hca->link))
        list_insert_tail(&ibtf_hcas, hca);
    ibtf_tell_watches();
    mutex_exit(&ibtf_lock);
    for (struct ibtf_service* service = list_head(&services); service; service = list_next(&services, service)) {
        ibt_status_t status;
        if (service->listeners != 0)
            IBTF_RETRY(status, bind_hca(service, hca));
    }
    mutex_exit(&service_lock);
}

void ibtf_withdraw_hca(struct ibtf_hca* hca)
{
    mutex_enter(&service_lock);
    for (struct ibtf_service* service = list_head(&services); service; service = list_next(&services, service))
        unbind_hca(service, hca);
    mutex_enter(&ibtf_lock);
    list_remove(&ibtf_hcas, hca);
    mutex_exit(&ibtf_lock);
    mutex_exit(&service_lock);
}

static ibt_status_t create_service(const struct os_ep* ep, uint16_t port, struct ibtf_service** result)
{
    const bool is_datagram = ep->is_datagram;
    const ib_svc_id_t id = port != 0 ? ibtf_service_id(port, is_datagram) : ep->service_id;
    struct ibtf_service* service = kmem_zalloc(sizeof *service, KM_NOSLEEP);
    if (service == NULL)
        return IBT_INSUFF_KERNEL_RESOURCE;
    ibt_srv_desc_t description = {.sd_handler = is_datagram ? NULL : ibtf_cm_handler,
                                  .sd_ud_handler = is_datagram ? ibtf_query_arrived : NULL,
                                  .sd_flags = IBT_SRV_NO_FLAGS};
    const ibt_status_t status = ibt_register_service(ibtf_client, &description, id, 1, &service->handle, NULL);
    if (status != IBT_SUCCESS) {
        kmem_free(service, sizeof *service);
        return status;
    }
    service->id = id;
    service->port = port;
    list_create(&service->members, sizeof(struct ibtf_ep), offsetof(struct ibtf_ep, link));
    list_create(&service->bindings, sizeof(struct binding), offsetof(struct binding, link));
    list_insert_tail(&services, service);
    *result = service;
    return IBT_SUCCESS;
}

// Deregistering waits for the handlers of requests, the only ones that follow the pointer to the service.
static void destroy_service(struct ibtf_service* service)
{
    list_remove(&services, service);
    ibt_status_t status;
    IBTF_RETRY(status, ibt_deregister_service(ibtf_client, service->handle));
    list_destroy(&service->bindings);
    list_destroy(&service->members);
    kmem_free(service, sizeof *service);
}

static ibt_status_t claim_port(const struct ibtf_ep* state, struct ibtf_service** result)
{
    const uint16_t port = state->address.port;
    struct ibtf_service* service = list_head(&services);
    while (service != NULL &&
           (service->port != port || service->id != ibtf_service_id(port, state->owner->is_datagram)))
        service = list_next(&services, service);
    if (service == NULL)
        return create_service(state->owner, port, result);
    for (struct ibtf_ep* other = list_head(&service->members); other; other = list_next(&service->members, other)) {
        if (ibtf_covers(other, &state->address) || ibtf_covers(state, &other->address))
            return IBT_CM_SERVICE_EXISTS;
    }
    *result = service;
    return IBT_SUCCESS;
}

static ibt_status_t claim(const struct ibtf_ep* state, struct ibtf_service** result)
{
    if (state->owner->service_id != 0)
        return create_service(state->owner, 0, result);
    if (state->address.port != 0)
        return claim_port(state, result);
    ibt_status_t status = IBT_CM_SERVICE_EXISTS;
    for (int attempt = 0; attempt < PORT_ATTEMPTS && status == IBT_CM_SERVICE_EXISTS; ++attempt)
        status = create_service(state->owner, ibtf_next_port(), result);
    return status;
}

static rp_status join_service(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    state->owner = ep;
    state->address = ep->local;
    mutex_enter(&service_lock);
    const ibt_status_t status = claim(state, &state->service);
    if (status == IBT_SUCCESS) {
        ep->local.port = state->address.port = state->service->port;
        mutex_enter(&ibtf_lock);
        list_insert_tail(&state->service->members, state);
        mutex_exit(&ibtf_lock);
    }
    mutex_exit(&service_lock);
    return status == IBT_CM_SERVICE_EXISTS ? RP_E_ADDRESS_IN_USE
                                           : ibtf_status(ep->instance, "ibt_register_service", status);
}

// A service id may be the peer's, so it is claimed only by listening.
rp_status ibtf_bind(struct os_ep* ep)
{
    const rp_status verdict = ibtf_check_local(ep);
    return verdict != RP_OK || ep->service_id != 0 ? verdict : join_service(ep);
}

static void set_listening(struct ibtf_ep* state, bool listening)
{
    if (state->listening == listening)
        return;
    mutex_enter(&ibtf_lock);
    state->listening = listening;
    mutex_exit(&ibtf_lock);
    if (listening)
        ++state->service->listeners;
    else if (--state->service->listeners == 0)
        unbind_hca(state->service, NULL);
}

// The core keeps the backlog.
rp_status ibtf_listen(struct os_ep* ep, uint32_t backlog)
{
    struct ibtf_ep* state = ep->state;
    const rp_status joined = state->service != NULL ? RP_OK : join_service(ep);
    if (state->service == NULL)
        return joined;
    ibt_status_t status = IBT_SUCCESS;
    mutex_enter(&service_lock);
    set_listening(state, true);
    for (struct ibtf_hca* hca = list_head(&ibtf_hcas); hca && status == IBT_SUCCESS; hca = list_next(&ibtf_hcas, hca))
        status = bind_hca(state->service, hca);
    if (status != IBT_SUCCESS)
        set_listening(state, false);
    mutex_exit(&service_lock);
    return ibtf_status(ep->instance, "ibt_bind_service", status);
}

void ibtf_unbind(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    struct ibtf_service* service = state->service;
    if (service == NULL)
        return;
    mutex_enter(&service_lock);
    set_listening(state, false);
    mutex_enter(&ibtf_lock);
    list_remove(&service->members, state);
    mutex_exit(&ibtf_lock);
    if (list_is_empty(&service->members))
        destroy_service(service);
    mutex_exit(&service_lock);
    state->service = NULL;
}
