// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The initiator. A command waits in a queue until there is a connection with a free slot, whose number is its tag:
//
//   block_submit -> queue -> start -> exposure and Send -> on_reply -> [revoke] -> finish -> done
//                     ^-------------------- on_down ---------------------------'
//
// There is one way to handle a fault, whoever's it is: end the connection. RP_DIAL_DOWN then comes when every request
// has completed and every key is dead, so on_down can simply put the commands back. The dial does the rest.
#include "wire.h"

#include <rdmaport/os.h>
#include <rdmaport/protocol.h>

#define DEFAULT_PATIENCE_NS (600 * RP_SECOND)

struct slot {
    struct block_initiator* initiator;
    struct block_command* command; // null while the slot is free
    struct slot* next_free;
    struct rp_mem* mem;    // the command's pages, as this connection's device knows them
    struct rp_wr exposure; // opens them to the target, and closes them if the reply has not
    struct transfer send;
    uint32_t posted; // requests that have yet to complete
    bool is_answered;
    bool is_exposed;
};

struct block_initiator {
    struct rp_loop* loop;
    struct block_initiator_options options;
    block_ready_handler* on_ready; // null once it has run
    void* context;
    uint64_t serial, disk_bytes; // from the first connection
    struct rp_dial* dial;
    struct rp_task close;
    bool is_closing;
    struct block_command *queue, **queue_end;

    // The current connection.
    struct rp_cm_id* id;
    struct slot* free_slots; // none unless it is up
    struct slot slots[BLOCK_DEPTH];
    struct transfer receives[BLOCK_DEPTH];
};

static void check(struct block_initiator* initiator, rp_status status)
{
    if (status != RP_OK)
        rp_dial_disconnect(initiator->dial, status);
}

static void complete(struct block_command* command, rp_status status)
{
    command->status = status;
    command->done(command);
}

// ---- The queue

static void push_back(struct block_initiator* initiator, struct block_command* command)
{
    command->next = NULL;
    *initiator->queue_end = command;
    initiator->queue_end = &command->next;
}

static struct block_command* pop_front(struct block_initiator* initiator)
{
    struct block_command* command = initiator->queue;

    initiator->queue = command->next;
    if (initiator->queue == NULL)
        initiator->queue_end = &initiator->queue;
    return command;
}

static struct block_command* take_all(struct block_initiator* initiator)
{
    struct block_command* all = initiator->queue;

    initiator->queue = NULL;
    initiator->queue_end = &initiator->queue;
    return all;
}

// ---- One command

static void on_request_done(struct rp_wr* wr);

static struct block_command* take_command(struct slot* slot)
{
    struct block_command* command = slot->command;

    rp_mem_unmap(slot->mem);
    slot->mem = NULL;
    slot->command = NULL;
    return command;
}

static void free_slot(struct slot* slot)
{
    slot->next_free = slot->initiator->free_slots;
    slot->initiator->free_slots = slot;
}

static void finish(struct slot* slot, rp_status status)
{
    free_slot(slot);
    complete(take_command(slot), status);
}

static rp_status count_if_posted(struct slot* slot, rp_status status)
{
    if (status == RP_OK)
        ++slot->posted;
    return status;
}

// The key does not exist yet. We say where in the message it belongs, and the library writes it there, so the Send
// need not wait for the exposure.
static rp_status expose_and_send(struct slot* slot)
{
    const struct block_command* command = slot->command;
    const uint32_t access = command->op == BLOCK_READ ? RP_WR_REMOTE_WRITE : RP_WR_REMOTE_READ;
    struct rp_cm_id* id = slot->initiator->id;
    struct rp_mem* message_mem = slot->send.buffer->mem;
    struct wire_command* message = slot->send.buffer->addr;
    rp_status status;

    message->op = (uint8_t)command->op;
    message->tag = (uint8_t)(slot - slot->initiator->slots);
    PUT(message->offset, command->offset);
    PUT(message->bytes, command->data.bytes);
    slot->exposure = (struct rp_wr){.done = on_request_done,
                                    .context = slot,
                                    .op = RP_OP_EXPOSE,
                                    .flags = access | RP_WR_KEY_BIG_ENDIAN,
                                    .segment_count = 3,
                                    .segments = {rp_mem_segment(slot->mem, 0, (uint32_t)command->data.bytes),
                                                 {message_mem, message->key, sizeof message->key},
                                                 {message_mem, message->addr, sizeof message->addr}}};
    slot->is_exposed = true;
    status = count_if_posted(slot, rp_post(id, &slot->exposure));
    if (status != RP_OK)
        return status;
    return count_if_posted(slot, transfer_post(&slot->send, id, RP_OP_SEND, 0, sizeof *message));
}

static void start(struct slot* slot, struct block_command* command)
{
    const uint32_t access = RP_MEM_EXPOSE_ONLY | (command->op == BLOCK_READ ? RP_MEM_SINK : RP_MEM_SOURCE);
    const rp_status status = rp_mem_map_pages(rp_cm_device(slot->initiator->id), &command->data, access, &slot->mem);

    slot->command = command;
    slot->is_answered = false;
    if (status == RP_E_INVALID) // its pages are at fault, so another connection would not help
        finish(slot, status);
    else
        check(slot->initiator, status == RP_OK ? expose_and_send(slot) : status);
}

static void start_queued(struct block_initiator* initiator)
{
    while (initiator->queue != NULL && initiator->free_slots != NULL) {
        struct slot* slot = initiator->free_slots;

        initiator->free_slots = slot->next_free;
        start(slot, pop_front(initiator));
    }
}

static rp_status revoke_key(struct slot* slot)
{
    const uint32_t key = slot->exposure.remote_key;
    rp_status status;

    slot->exposure = (struct rp_wr){.done = on_request_done, .context = slot, .op = RP_OP_REVOKE, .remote_key = key};
    status = count_if_posted(slot, rp_post(slot->initiator->id, &slot->exposure));
    slot->is_exposed = status != RP_OK;
    return status;
}

// The reply may overtake the completions of the exposure and the Send, so whichever is last carries on from here.
// The owner gets its pages back only when the target can no longer reach them.
static void advance(struct slot* slot)
{
    if (!slot->is_answered || slot->posted != 0)
        return;
    if (slot->is_exposed) {
        check(slot->initiator, revoke_key(slot));
    } else {
        finish(slot, slot->command->status);
        start_queued(slot->initiator);
    }
}

static void on_request_done(struct rp_wr* wr)
{
    struct slot* slot = wr->context;

    --slot->posted;
    check(slot->initiator, wr->status);
    advance(slot);
}

// The slot that a reply answers, or null if the target has broken the protocol.
static struct slot* slot_answered_by(struct block_initiator* initiator, const struct rp_wr* wr)
{
    const struct wire_reply* reply = wr->segments[0].addr;
    struct slot* slot;

    if (wr->bytes != sizeof *reply || reply->tag >= BLOCK_DEPTH)
        return NULL;
    slot = &initiator->slots[reply->tag];
    if (slot->command == NULL || slot->is_answered || slot->mem == NULL)
        return NULL;
    if ((wr->flags & RP_WR_INVALIDATE) != 0 && wr->remote_key != slot->exposure.remote_key)
        return NULL;
    return slot;
}

static void on_reply(struct rp_wr* wr)
{
    struct block_initiator* initiator = wr->context;
    const struct wire_reply* reply = wr->segments[0].addr;
    struct slot* slot = wr->status == RP_OK ? slot_answered_by(initiator, wr) : NULL;

    if (slot == NULL) {
        check(initiator, wr->status == RP_OK ? RP_E_PROTOCOL : wr->status);
        return;
    }
    slot->is_answered = true;
    slot->is_exposed = (wr->flags & RP_WR_INVALIDATE) == 0;
    slot->command->status = reply->succeeded ? RP_OK : RP_E_REMOTE_FAULT;
    rp_dial_confirm(initiator->dial);
    wr->flags = 0;
    check(initiator, rp_post(initiator->id, wr));
    advance(slot);
}

// ---- Connections

static rp_status prepare_slot(struct block_initiator* initiator, struct slot* slot, struct transfer* receive)
{
    rp_status status = transfer_open(&slot->send, initiator->id, sizeof(struct wire_command), on_request_done, slot);

    slot->initiator = initiator;
    if (status == RP_OK)
        status = transfer_open(receive, initiator->id, sizeof(struct wire_reply), on_reply, initiator);
    if (status == RP_OK)
        status = transfer_post(receive, initiator->id, RP_OP_RECEIVE, 0, sizeof(struct wire_reply));
    return status;
}

// Each connection may be on another device, so buffers and mappings last only as long as it does.
static rp_status on_device_known(struct block_initiator* initiator, struct rp_cm_id* id)
{
    struct wire_hello hello = {.takes_invalidation = device_can(id, RP_CAN_BE_INVALIDATED)};
    const struct rp_cm_params params = {.size = sizeof params,
                                        .private_data = &hello,
                                        .private_data_bytes = sizeof hello,
                                        .recv_depth = BLOCK_DEPTH,
                                        .dead_peer_ns = initiator->options.dead_peer_ns,
                                        .regions = BLOCK_DEPTH};
    rp_status status = RP_OK;

    if (rp_device_query(rp_cm_device(id))->max_rdma_bytes < BLOCK_MAX_BYTES)
        return rp_loop_note(initiator->loop, RP_E_UNSUPPORTED, "the device cannot expose BLOCK_MAX_BYTES at once");
    initiator->id = id;
    for (uint32_t tag = 0; tag < BLOCK_DEPTH && status == RP_OK; ++tag)
        status = prepare_slot(initiator, &initiator->slots[tag], &initiator->receives[tag]);
    PUT(hello.magic, WIRE_MAGIC);
    PUT(hello.initiator, initiator->options.name);
    return status == RP_OK ? rp_dial_proceed(initiator->dial, &params) : status;
}

static rp_status on_up(struct block_initiator* initiator, const struct wire_welcome* welcome)
{
    block_ready_handler* on_ready = initiator->on_ready;

    if (welcome == NULL)
        return rp_loop_note(initiator->loop, RP_E_PROTOCOL, "the peer is not a block target");
    if (on_ready != NULL) {
        initiator->serial = GET(welcome->serial);
        initiator->disk_bytes = GET(welcome->disk_bytes);
        initiator->on_ready = NULL;
        on_ready(initiator->context, RP_OK);
    } else if (GET(welcome->serial) != initiator->serial || GET(welcome->disk_bytes) != initiator->disk_bytes) {
        rp_loop_report(initiator->loop, "block: the target has come back with another disk, which is refused", NULL);
        return RP_E_STATE;
    } else {
        rp_log(RP_LOG_INFO, "block: connected again");
    }
    for (uint32_t tag = BLOCK_DEPTH; tag-- != 0;)
        free_slot(&initiator->slots[tag]);
    start_queued(initiator);
    return RP_OK;
}

static void wait_or_give_up(struct block_initiator* initiator, struct block_command* command, rp_status cause)
{
    if (initiator->is_closing)
        complete(command, RP_E_CANCELED);
    else if (rp_now_ns(initiator->loop) - command->submitted_ns >= initiator->options.patience_ns)
        complete(command, cause);
    else
        push_back(initiator, command);
}

// This also runs after each attempt that fails, so commands need no timer.
static void on_down(struct block_initiator* initiator, rp_status cause)
{
    struct block_command* queued = take_all(initiator);

    initiator->id = NULL;
    initiator->free_slots = NULL;
    for (uint32_t tag = 0; tag < BLOCK_DEPTH; ++tag) {
        struct slot* slot = &initiator->slots[tag];

        transfer_close(&slot->send);
        transfer_close(&initiator->receives[tag]);
        if (slot->command != NULL)
            wait_or_give_up(initiator, take_command(slot), cause);
    }
    while (queued != NULL) {
        struct block_command* command = queued;

        queued = command->next;
        wait_or_give_up(initiator, command, cause);
    }
}

static void destroy(struct block_initiator* initiator, rp_status cause)
{
    struct rp_loop* loop = initiator->loop;

    rp_dial_close(initiator->dial);
    if (initiator->is_closing)
        rp_loop_release(loop, false);
    else
        initiator->on_ready(initiator->context, cause);
    rp_free(loop, initiator, sizeof *initiator);
}

static rp_status on_event(void* context, const struct rp_dial_event* event)
{
    struct block_initiator* initiator = context;

    if (event->type == RP_DIAL_READY)
        return on_device_known(initiator, event->id);
    if (event->type == RP_DIAL_UP)
        return on_up(initiator, greeting_in(event->cm, sizeof(struct wire_welcome)));
    if (event->type == RP_DIAL_DOWN) {
        on_down(initiator, event->status);
        if (initiator->is_closing || initiator->on_ready != NULL)
            destroy(initiator, event->status);
        else if (event->status != RP_E_STATE) // on_up has said why
            rp_loop_report(initiator->loop, "block: no connection to the target; dialing again",
                           rp_status_message(event->status));
    }
    return RP_OK;
}

// ---- The interface. Submitting and closing go by tasks, so `done` may do either.

static void on_submitted(void* context)
{
    struct block_command* command = context;
    struct block_initiator* initiator = command->initiator;

    if (!is_valid_io(command->op, command->offset, command->data.bytes, initiator->disk_bytes)) {
        complete(command, RP_E_INVALID);
        return;
    }
    command->submitted_ns = rp_now_ns(initiator->loop);
    push_back(initiator, command);
    start_queued(initiator);
}

static void on_close(void* context)
{
    struct block_initiator* initiator = context;

    initiator->is_closing = true;
    rp_loop_hold(initiator->loop);
    rp_dial_disconnect(initiator->dial, RP_OK); // RP_DIAL_DOWN follows, even between attempts
}

rp_status block_initiator_open(struct rp_loop* loop, const struct block_initiator_options* options,
                               block_ready_handler* on_ready, void* context, struct block_initiator** opened)
{
    struct block_initiator* initiator = rp_alloc(loop, sizeof *initiator);
    const struct rp_dial_options dialing = {
        .size = sizeof dialing, .flags = RP_DIAL_RECONNECT, .handler = on_event, .context = initiator, .name = "block"};
    rp_status status;

    if (initiator == NULL)
        return RP_E_NO_MEMORY;
    initiator->loop = loop;
    initiator->options = *options;
    if (options->patience_ns == 0)
        initiator->options.patience_ns = DEFAULT_PATIENCE_NS;
    initiator->on_ready = on_ready;
    initiator->context = context;
    initiator->queue_end = &initiator->queue;
    rp_task_init(&initiator->close, on_close, initiator);

    status = rp_dial_connect(loop, &options->target, &dialing, &initiator->dial);
    if (status == RP_OK)
        *opened = initiator;
    else
        rp_free(loop, initiator, sizeof *initiator);
    return status;
}

uint64_t block_disk_bytes(const struct block_initiator* initiator)
{
    return initiator->disk_bytes;
}

void block_submit(struct block_initiator* initiator, struct block_command* command)
{
    command->initiator = initiator;
    rp_task_init(&command->arrival, on_submitted, command);
    rp_loop_post(initiator->loop, &command->arrival);
}

void block_initiator_close(struct block_initiator* initiator)
{
    rp_loop_post(initiator->loop, &initiator->close);
}
