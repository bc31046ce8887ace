// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The server of contract_target_start. Context: its loop, but for start and stop.
#include "core/util/assert.h"
#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "rdmaport/cm.h"
#include "tests/contract/contract.h"

#include <boost/endian/conversion.hpp>

namespace rp::contract {

// One connection. It frees itself at its final event.
class TargetVisit : public ListHook<> {
public:
    TargetVisit(contract_target& target, rp_cm_id* id) : target_{target}, id_{id} {}

    void accept();
    void disconnect() { rp_cm_disconnect(id_); }

private:
    static constexpr uint32_t window_bytes = sizeof(uint32_t) + sizeof(uint64_t);

    void on_event(const rp_cm_event* event);
    void on_exposed(rp_wr&);
    void on_received(rp_wr& wr);
    void on_sent(rp_wr&) {}
    void post(rp_wr& wr, void (*done)(rp_wr*), rp_op op, Bytes bytes, uint32_t flags = 0);

    contract_target& target_;
    rp_cm_id* id_;
    rp_mem* mem_ = nullptr;
    rp_wr receive_{}, greeting_{}, exposures_[2]{};
    uint32_t exposed_ = 0;
    struct {
        uint8_t message[CONTRACT_TARGET_BYTES];
        uint8_t exposed[2][CONTRACT_TARGET_BYTES];
        uint8_t windows[2 * window_bytes];
    } memory_{};
};

} // namespace rp::contract

struct contract_target {
    contract_target(rp_loop* its_loop, const rp_addr& address) : loop{its_loop}, local{address} {}

    rp_status listen();
    void on_event(const rp_cm_event* event);
    void stop(rp_waiter* waiter);
    void finish_if_stopped();

    rp_loop* loop;
    rp_addr local;
    rp_cm_id* listener = nullptr;
    rp::List<rp::contract::TargetVisit> visits;
    rp_waiter* stopper = nullptr;
};

namespace rp::contract {

void TargetVisit::post(rp_wr& wr, void (*done)(rp_wr*), rp_op op, Bytes bytes, uint32_t flags)
{
    wr = {.done = done, .context = this, .op = static_cast<uint16_t>(op), .segment_count = 1, .flags = flags};
    wr.segments[0] = {mem_, bytes.data(), static_cast<uint32_t>(bytes.size())};
    if (rp_post(id_, &wr) != RP_OK)
        disconnect();
}

void TargetVisit::accept()
{
    const rp_cm_params params{.size = sizeof params, .responder_resources = 2, .initiator_depth = 2};
    rp_cm_set_handler(id_, method<&TargetVisit::on_event>, this);
    if (rp_mem_map(rp_cm_device(id_), &memory_, sizeof memory_, RP_MEM_SOURCE | RP_MEM_SINK, &mem_) != RP_OK)
        return disconnect();
    post(receive_, wr_method<&TargetVisit::on_received>, RP_OP_RECEIVE, memory_.message);
    if (rp_cm_accept(id_, &params) != RP_OK)
        disconnect();
}

void TargetVisit::on_event(const rp_cm_event* event)
{
    if (event->type == RP_CM_ESTABLISHED) {
        constexpr auto done = wr_method<&TargetVisit::on_exposed>;
        post(exposures_[0], done, RP_OP_EXPOSE, memory_.exposed[0], RP_WR_REMOTE_WRITE);
        post(exposures_[1], done, RP_OP_EXPOSE, memory_.exposed[1], RP_WR_REMOTE_READ);
    } else if (event->is_final) {
        contract_target& target = target_;
        rp_mem_unmap(mem_);
        rp_cm_destroy(id_);
        erase(target.visits, *this);
        destroy(target.loop, this);
        target.finish_if_stopped();
    }
}

void TargetVisit::on_exposed(rp_wr& wr)
{
    if (wr.status != RP_OK)
        return disconnect();
    uint8_t* window = memory_.windows + (&wr - exposures_) * window_bytes;
    boost::endian::store_big_u32(window, wr.remote_key);
    boost::endian::store_big_u64(window + sizeof(uint32_t), wr.remote_addr);
    if (++exposed_ == std::size(exposures_))
        post(greeting_, wr_method<&TargetVisit::on_sent>, RP_OP_SEND, memory_.windows);
}

void TargetVisit::on_received(rp_wr& wr)
{
    if (wr.status == RP_OK && wr.bytes == CONTRACT_TARGET_BYTES)
        post(wr, wr_method<&TargetVisit::on_sent>, RP_OP_SEND, memory_.message);
}

} // namespace rp::contract

rp_status contract_target::listen()
{
    rp_cm_info info{.size = sizeof info};
    RP_TRY(rp_cm_create(loop, rp::method<&contract_target::on_event>, this, &listener));
    RP_TRY(rp_cm_bind(listener, &local));
    RP_TRY(rp_cm_listen(listener, 0));
    RP_TRY(rp_cm_query(listener, &info));
    local = info.local;
    return RP_OK;
}

void contract_target::on_event(const rp_cm_event* event)
{
    if (event->type != RP_CM_CONNECT_REQUEST)
        return;
    auto* visit = rp::create<rp::contract::TargetVisit>(loop, *this, event->id);
    if (visit == nullptr)
        return rp_cm_destroy(event->id);
    visits.push_back(*visit);
    visit->accept();
}

void contract_target::stop(rp_waiter* waiter)
{
    stopper = waiter;
    rp_cm_destroy(listener);
    for (rp::contract::TargetVisit& visit : visits)
        visit.disconnect();
    finish_if_stopped();
}

void contract_target::finish_if_stopped()
{
    if (stopper != nullptr && visits.empty())
        rp_waiter_finish(stopper, RP_OK);
}

rp_status contract_target_start(rp_loop* loop, rp_addr* local, contract_target** started)
{
    auto* target = rp::create<contract_target>(loop, loop, *local);
    if (target == nullptr)
        return RP_E_NO_MEMORY;
    if (const rp_status status = rp_loop_call(loop, rp::method<&contract_target::listen>, target); status != RP_OK) {
        contract_target_stop(target);
        return status;
    }
    *local = target->local;
    *started = target;
    return RP_OK;
}

void contract_target_stop(contract_target* target)
{
    if (target == nullptr)
        return;
    const auto stop = [](rp_waiter* waiter, void* self) { static_cast<contract_target*>(self)->stop(waiter); };
    if (rp_loop_await(target->loop, stop, target) == RP_OK)
        rp::destroy(target->loop, target);
}
