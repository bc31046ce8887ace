// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The model's connection manager: two sessions that exchange messages, each handled on a model thread.
#ifndef RDMAPORT_MODEL_CM_H
#define RDMAPORT_MODEL_CM_H

#include "tests/illumos/model/fabric.h"

struct message {
    list_node_t link;
    // The first six cross the wire; the others are a session's notes to itself.
    enum { REQ, REP, RTU, REJ, DREQ, DREP, PROCEED, ABORT, TIMEOUT, EXPIRE } kind;
    ibt_cm_status_t verdict; // of PROCEED
    ibt_cm_reason_t reason;  // of REJ
    ibt_cm_ret_rep_t offer;  // of REQ, REP and PROCEED, from the sender's side
    uint8_t data[IBT_REP_PRIV_DATA_SZ];
};

struct session {
    struct connection* connection;
    struct session* peer;
    enum { DEAD, REQ_SENT, REQ_RCVD, REP_SENT, REP_RCVD, ABORTING, ESTABLISHED, DREQ_SENT, DREQ_RCVD, TIMEWAIT } state;
    enum { UNASKED, DECIDING, DEFERRED, ANSWERED } answer;
    ibt_hca_hdl_t hca;
    ibt_channel_hdl_t channel;
    ibt_cm_handler_t handler;
    void* private;
    ibt_cm_ret_rep_t request; // what the active side offered
    bool announcing, announced, abort, close_done, close_was_lost;
    list_t inbox;
    struct job job;
};

struct connection {
    list_node_t link;
    struct session active, passive;
    ib_svc_id_t service_id;
    ibt_path_info_t path;
    int holds; // threads inside a call or a handler
};

struct message* cm_message(int kind, const void* data, size_t bytes);
void cm_send(struct session* to, struct message* message, uint64_t delay_ns);
void cm_release(struct connection* connection);
// The session's job: handles one message.
void cm_step(void* session);

#endif
