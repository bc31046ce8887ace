// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our connection manager. A connection carries one message each way.
#include "lab/illumos/peers/ours.h"

#include "rdmaport/cm.h"

static struct rp_cm_id *listener, *connection;
static char greeting[PEER_TEXT_BYTES];

struct message {
    struct rp_wr wr;
    const struct rp_buffer* buffer;
};

static struct message received, sent;

static void on_done(struct rp_wr* wr)
{
    struct message* message = wr->context;
    if (message == &received && wr->status == RP_OK && wr->bytes == PEER_TEXT_BYTES)
        peer_cm_saw(CM_MESSAGE, message->buffer->addr);
    rp_buffer_put(message->buffer);
}

// With no text, a receive.
static rp_status post(struct message* message, const char* text)
{
    rp_status status = rp_buffer_get(rp_cm_device(connection), PEER_TEXT_BYTES, &message->buffer);
    if (status != RP_OK)
        return status;
    if (text != NULL)
        bcopy(text, message->buffer->addr, PEER_TEXT_BYTES);
    message->wr = (struct rp_wr){.done = on_done,
                                 .context = message,
                                 .op = text != NULL ? RP_OP_SEND : RP_OP_RECEIVE,
                                 .segment_count = 1,
                                 .segments = {{message->buffer->mem, message->buffer->addr, PEER_TEXT_BYTES}}};
    status = rp_post(connection, &message->wr);
    if (status != RP_OK)
        rp_buffer_put(message->buffer);
    return status;
}

static rp_status shake_hands(rp_status (*step)(struct rp_cm_id*, const struct rp_cm_params*), const char* text)
{
    const struct rp_cm_params params = {
        .size = sizeof params, .private_data = text, .private_data_bytes = PEER_TEXT_BYTES};
    const rp_status status = post(&received, NULL);
    return status != RP_OK ? status : step(connection, &params);
}

static void on_event(void* unused, const struct rp_cm_event* event)
{
    const char* text = event->private_data_bytes >= PEER_TEXT_BYTES ? event->private_data : NULL;
    rp_status status = RP_OK;
    switch (event->type) {
    case RP_CM_ADDR_RESOLVED:
        status = rp_cm_resolve_route(connection, 0);
        break;
    case RP_CM_ROUTE_RESOLVED:
        status = shake_hands(rp_cm_connect, greeting);
        break;
    case RP_CM_CONNECT_REQUEST:
        connection = event->id;
        peer_cm_saw(CM_REQUEST, text);
        break;
    case RP_CM_ESTABLISHED:
        peer_cm_saw(CM_ESTABLISHED, text);
        break;
    case RP_CM_REJECTED:
        peer_cm_saw(event->status == RP_E_REFUSED ? CM_REFUSED : CM_REJECTED, text);
        break;
    case RP_CM_DISCONNECTED:
        status = event->status == RP_E_PEER_CLOSED ? RP_OK : event->status;
        peer_cm_saw(CM_DISCONNECTED, NULL);
        break;
    default:
        status = event->status;
    }
    if (status != RP_OK)
        cmn_err(CE_WARN, "lab: %s at event %u", rp_status_name(status), event->type);
}

static rp_status start_listening(void* address)
{
    rp_status status = rp_cm_create(ours_loop, on_event, NULL, &listener);
    if (status == RP_OK)
        status = rp_cm_bind(listener, address);
    return status != RP_OK ? status : rp_cm_listen(listener, 0);
}

static rp_status start_connecting(void* address)
{
    const rp_status status = rp_cm_create(ours_loop, on_event, NULL, &connection);
    return status != RP_OK ? status : rp_cm_resolve_addr(connection, address, 0);
}

static rp_status accept_request(void* text)
{
    return shake_hands(rp_cm_accept, text);
}

static rp_status reject_request(void* text)
{
    return rp_cm_reject(connection, text, PEER_TEXT_BYTES);
}

static rp_status send_text(void* text)
{
    return post(&sent, text);
}

static rp_status disconnect(void* unused)
{
    rp_cm_disconnect(connection);
    return RP_OK;
}

static rp_status destroy(void* context)
{
    struct rp_cm_id** id = context;
    rp_cm_destroy(*id);
    *id = NULL;
    return RP_OK;
}

int peer_cm_listen(const char* local, uint16_t port)
{
    const struct rp_addr address = ours_address(local, port);
    return ours_call(start_listening, &address);
}

int peer_cm_connect(const char* local, const char* server, uint16_t port, const char* text)
{
    const struct rp_addr address = ours_address(server, port);
    bcopy(text, greeting, sizeof greeting);
    return ours_call(start_connecting, &address);
}

int peer_cm_accept(const char* text)
{
    return ours_call(accept_request, text);
}

int peer_cm_reject(const char* text)
{
    return ours_call(reject_request, text);
}

int peer_cm_send(const char* text)
{
    return ours_call(send_text, text);
}

int peer_cm_disconnect(void)
{
    return ours_call(disconnect, NULL);
}

int peer_cm_forget(void)
{
    return ours_call(destroy, &connection);
}

void ours_cm_stop(void)
{
    (void)ours_call(destroy, &connection);
    (void)ours_call(destroy, &listener);
}
