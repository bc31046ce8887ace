// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rp_submit. The request travels to its loop as a task that lies in the part which only a provider uses. So it needs
// no memory and no lock, and keeps its place among the submitter's other tasks.
#include "cma/id.h"
#include "core/queues/request.h"
#include "core/util/assert.h"

using namespace rp;

namespace {

static_assert(sizeof(rp_task) <= sizeof(os_wr));

rp_task* task_of(rp_wr& wr)
{
    return reinterpret_cast<rp_task*>(os_wr_of(&wr));
}

} // namespace

rp_status rp_cm_id::submit(rp_wr& wr)
{
    RP_TRY(loop_->check_process());
    Request& request = Request::of(wr);
    if (request.holder != Request::Holder::owner)
        return RP_E_BUSY;
    if (!submissions_.add())
        return RP_E_CLOSED;
    request.holder = Request::Holder::core;
    wr.id = this;
    const auto arrive = [](void* self) { static_cast<rp_wr*>(self)->id->post_submitted(*static_cast<rp_wr*>(self)); };
    rp_task_init(task_of(wr), arrive, &wr);
    rp_loop_post(loop_, task_of(wr)); // from here on both the request and the id may be gone
    return RP_OK;
}

void rp_cm_id::post_submitted(rp_wr& wr)
{
    *os_wr_of(&wr) = {};
    Request::of(wr).holder = Request::Holder::owner;
    if (submissions_.remove())
        loop_->defer(conclude_);
    const rp_status status = post(wr);
    if (status == RP_OK)
        return;
    wr.status = status != RP_E_CLOSED ? status : wr.op == RP_OP_REVOKE ? RP_OK : RP_E_FLUSHED;
    wr.bytes = 0;
    wr.id = handler_ != nullptr ? this : nullptr;
    if (wr.status != RP_OK)
        loop_->count(Counter::wr_failures);
    wr.done(&wr);
}

rp_status rp_submit(rp_cm_id* id, rp_wr* wr)
{
    return id != nullptr && wr != nullptr && wr->done != nullptr ? id->submit(*wr) : RP_E_INVALID;
}
