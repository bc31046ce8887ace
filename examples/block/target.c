// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The target. A session serves one connection, and has a slot for each command that may be in flight on it:
//
//   RECEIVING -> a write: FETCHING -> STORING -> reply -> RECEIVING
//             -> a read:              STORING -> data and reply -> RECEIVING
//
// The fence. A store may take long over a write, and the initiator may meanwhile lose the connection, repeat the write
// on a new one, and follow it with newer data. The first write would then undo the last. So a new connection ends the
// initiator's earlier sessions, and is accepted only when they have gone, which they do after their last I/O.
//
// The initiator is not trusted. A command that makes no sense ends its connection, and so does one too many, which
// finds no receive.
#include "wire.h"

#include <rdmaport/protocol.h>

enum {
    MAX_SESSIONS = 16, // each holds BLOCK_DEPTH x BLOCK_MAX_BYTES
    READ_DEPTH = 16,
};

enum slot_state { RECEIVING, FETCHING, STORING };

struct slot {
    struct block_io io; // first, for block_io_finish
    struct session* session;
    enum slot_state state;
    uint32_t posted; // requests that have yet to complete; the last one ends the state
    struct transfer receive, data, reply;
    struct rp_task stored;
    bool succeeded;
};

enum session_state {
    FENCED, // not accepted yet
    SERVING,
    ENDING, // RP_DIAL_DOWN is on its way
    DOWN,   // only its store I/O keeps it
};

struct session {
    struct block_target* target;
    struct session* older;
    enum session_state state;
    uint64_t initiator;
    bool invalidates;
    struct rp_dial* dial;
    struct rp_cm_id* id;
    uint32_t storing; // slots in that state
    struct slot slots[BLOCK_DEPTH];
};

struct block_target {
    struct rp_loop* loop;
    struct block_store* store;
    struct rp_listener* listener; // null once closed
    struct session* newest;
    struct rp_task close;
};

static void end_session(struct session* session, rp_status cause)
{
    if (session->state == FENCED || session->state == SERVING) {
        session->state = ENDING;
        rp_dial_disconnect(session->dial, cause);
    }
}

// ---- One command

static void post(struct slot* slot, struct transfer* transfer, enum rp_op op, uint32_t flags, uint32_t bytes)
{
    struct session* session = slot->session;
    const rp_status status = session->state == SERVING ? transfer_post(transfer, session->id, op, flags, bytes) : RP_OK;

    if (status != RP_OK)
        end_session(session, status);
    if (session->state == SERVING)
        ++slot->posted;
}

static void await_command(struct slot* slot)
{
    slot->state = RECEIVING;
    post(slot, &slot->receive, RP_OP_RECEIVE, 0, sizeof(struct wire_command));
}

static void start_store(struct slot* slot)
{
    struct block_store* store = slot->session->target->store;

    slot->state = STORING;
    ++slot->session->storing;
    store->start(store, &slot->io);
}

static void take_command(struct slot* slot)
{
    struct session* session = slot->session;
    const struct wire_command* command = slot->receive.buffer->addr;
    struct wire_reply* reply = slot->reply.buffer->addr;

    if (slot->receive.wr.bytes != sizeof *command ||
        !is_valid_io(command->op, GET(command->offset), GET(command->bytes), session->target->store->bytes)) {
        end_session(session, RP_E_PROTOCOL);
        return;
    }
    slot->io = (struct block_io){.op = command->op,
                                 .offset = GET(command->offset),
                                 .data = slot->data.buffer->addr,
                                 .bytes = (uint32_t)GET(command->bytes)};
    slot->data.wr.remote_addr = GET(command->addr);
    slot->data.wr.remote_key = slot->reply.wr.remote_key = (uint32_t)GET(command->key);
    reply->tag = command->tag;

    if (slot->io.op == BLOCK_WRITE) {
        slot->state = FETCHING;
        post(slot, &slot->data, RP_OP_READ, 0, slot->io.bytes);
    } else {
        start_store(slot);
    }
}

// The reply lets the initiator send another command, so the receive goes first. A Send arrives after the Write that
// was posted before it, so that need not wait either.
static void answer(struct slot* slot)
{
    struct wire_reply* reply = slot->reply.buffer->addr;

    reply->succeeded = slot->succeeded;
    await_command(slot);
    if (slot->io.op == BLOCK_READ && slot->succeeded)
        post(slot, &slot->data, RP_OP_WRITE, 0, slot->io.bytes);
    post(slot, &slot->reply, RP_OP_SEND, slot->session->invalidates ? RP_WR_INVALIDATE : 0, sizeof *reply);
}

// The next command may arrive before the last answer's requests have completed. It then waits here for its buffers.
static void on_request_done(struct rp_wr* wr)
{
    struct slot* slot = wr->context;

    if (wr->status != RP_OK)
        end_session(slot->session, wr->status);
    if (--slot->posted != 0 || slot->session->state != SERVING)
        return;
    if (slot->state == RECEIVING)
        take_command(slot);
    else
        start_store(slot);
}

static void reap(struct session* session);

static void on_stored(void* context)
{
    struct slot* slot = context;

    --slot->session->storing;
    answer(slot);
    reap(slot->session);
}

void block_io_finish(struct block_io* io, bool succeeded)
{
    struct slot* slot = (struct slot*)io;

    slot->succeeded = succeeded;
    rp_loop_post(slot->session->target->loop, &slot->stored);
}

// ---- Sessions

static rp_status open_slot(struct slot* slot, struct session* session)
{
    rp_status status = transfer_open(&slot->data, session->id, BLOCK_MAX_BYTES, on_request_done, slot);

    if (status == RP_OK)
        status = transfer_open(&slot->receive, session->id, sizeof(struct wire_command), on_request_done, slot);
    if (status == RP_OK)
        status = transfer_open(&slot->reply, session->id, sizeof(struct wire_reply), on_request_done, slot);
    slot->session = session;
    rp_task_init(&slot->stored, on_stored, slot);
    if (status == RP_OK)
        await_command(slot);
    return status;
}

static void accept_session(struct session* session)
{
    struct wire_welcome welcome;
    const struct rp_cm_params params = {.size = sizeof params,
                                        .private_data = &welcome,
                                        .private_data_bytes = sizeof welcome,
                                        .initiator_depth = READ_DEPTH,
                                        .recv_depth = BLOCK_DEPTH,
                                        .regions = READ_DEPTH}; // on iWARP a Read takes one
    rp_status status = RP_OK;

    PUT(welcome.magic, WIRE_MAGIC);
    PUT(welcome.serial, session->target->store->serial);
    PUT(welcome.disk_bytes, session->target->store->bytes);
    session->state = SERVING;
    for (uint32_t index = 0; index < BLOCK_DEPTH && status == RP_OK; ++index)
        status = open_slot(&session->slots[index], session);
    if (status == RP_OK)
        status = rp_dial_proceed(session->dial, &params);
    if (status != RP_OK)
        end_session(session, status);
}

static bool has_predecessor(const struct session* session)
{
    for (const struct session* other = session->older; other != NULL; other = other->older) {
        if (other->initiator == session->initiator)
            return true;
    }
    return false;
}

static void lift_fences(struct block_target* target)
{
    for (struct session* session = target->newest; session != NULL; session = session->older) {
        if (session->state == FENCED && !has_predecessor(session))
            accept_session(session);
    }
}

static void destroy_if_done(struct block_target* target)
{
    struct rp_loop* loop = target->loop;

    if (target->listener != NULL || target->newest != NULL)
        return;
    target->store->release(target->store);
    rp_free(loop, target, sizeof *target);
    rp_loop_release(loop, false);
}

// Frees the session, if neither the device nor the store can touch it any more.
static void reap(struct session* session)
{
    struct block_target* target = session->target;
    struct session** link = &target->newest;

    if (session->state != DOWN || session->storing != 0)
        return;
    for (struct slot* slot = session->slots; slot != session->slots + BLOCK_DEPTH; ++slot) {
        transfer_close(&slot->receive);
        transfer_close(&slot->data);
        transfer_close(&slot->reply);
    }
    while (*link != session)
        link = &(*link)->older;
    *link = session->older;
    rp_free(target->loop, session, sizeof *session);
    lift_fences(target);
    destroy_if_done(target);
}

static rp_status on_session_event(void* context, const struct rp_dial_event* event)
{
    struct session* session = context;

    if (event->type == RP_DIAL_READY) {
        lift_fences(session->target);
    } else if (event->type == RP_DIAL_DOWN) {
        rp_dial_close(session->dial);
        session->state = DOWN;
        reap(session);
    }
    return RP_OK;
}

// ---- Listening

static rp_status open_session(struct block_target* target, const struct rp_dial_event* request)
{
    const struct wire_hello* hello = greeting_in(request->cm, sizeof *hello);
    struct session* session;
    uint32_t sessions = 0;

    if (hello == NULL)
        return RP_E_PROTOCOL;
    // The initiator has given up on its earlier connections, which we may not have heard yet.
    for (session = target->newest; session != NULL; session = session->older, ++sessions) {
        if (session->initiator == GET(hello->initiator))
            end_session(session, RP_E_CONNECTION_LOST);
    }
    if (sessions >= MAX_SESSIONS) {
        rp_loop_report(target->loop, "block: turned an initiator away, as the target has all its sessions", NULL);
        return RP_E_NO_RESOURCES;
    }
    session = rp_alloc(target->loop, sizeof *session);
    if (session == NULL)
        return RP_E_NO_MEMORY;
    session->target = target;
    session->state = FENCED;
    session->initiator = GET(hello->initiator);
    session->invalidates = hello->takes_invalidation && device_can(request->id, RP_CAN_SEND_INVALIDATE);
    session->dial = request->dial;
    session->id = request->id;
    session->older = target->newest;
    target->newest = session;
    rp_dial_set_handler(request->dial, on_session_event, session);
    return RP_OK;
}

static rp_status on_listener_event(void* context, const struct rp_dial_event* event)
{
    return event->type == RP_DIAL_REQUEST ? open_session(context, event) : RP_OK;
}

static void on_close(void* context)
{
    struct block_target* target = context;

    rp_loop_hold(target->loop);
    rp_listener_close(target->listener);
    target->listener = NULL;
    for (struct session* session = target->newest; session != NULL; session = session->older)
        end_session(session, RP_OK);
    destroy_if_done(target);
}

rp_status block_target_open(struct rp_loop* loop, struct rp_addr* local, struct block_store* store,
                            struct block_target** opened)
{
    struct block_target* target = rp_alloc(loop, sizeof *target);
    const struct rp_dial_options listening = {.size = sizeof listening,
                                              .flags = RP_DIAL_RECONNECT, // listens again if the device comes back
                                              .handler = on_listener_event,
                                              .context = target,
                                              .name = "block"};
    struct rp_listener_info info = {.size = sizeof info};
    rp_status status;

    if (target == NULL)
        return RP_E_NO_MEMORY;
    status = rp_listen(loop, local, &listening, &target->listener);
    if (status != RP_OK) {
        rp_free(loop, target, sizeof *target);
        return status;
    }
    rp_listener_query(target->listener, &info);
    local->port = info.local.port;
    target->loop = loop;
    target->store = store;
    rp_task_init(&target->close, on_close, target);
    *opened = target;
    return RP_OK;
}

void block_target_close(struct block_target* target)
{
    rp_loop_post(target->loop, &target->close);
}
