// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The client of plain Sends (send.h). It sends straight from the job's text.
#include "echo/dial_client.h"
#include "echo/send.h"

namespace rp::echo {
namespace {

class SendClient : public DialClient<SendClient> {
public:
    using DialClient::DialClient;

    ~SendClient()
    {
        for (const Slot& slot : slots_)
            rp_buffer_put(slot.sink);
        rp_mem_unmap(text_mem_);
    }

private:
    friend DialClient;

    struct Slot {
        rp_wr send{};
        rp_wr receive{};
        Echo echo{};
        const rp_buffer* sink = nullptr;
    };

    rp_status proceed()
    {
        const SendShape shape{job().bytes, job().depth};
        if (!shape.fits(*rp_device_query(rp_cm_device(id_)))) {
            end(RP_E_TOO_BIG, "the device cannot carry Sends of that size, or that many at once");
            return RP_OK;
        }
        uint8_t private_data[SendShape::wire_bytes];
        shape.write(private_data);
        rp_cm_params params = shape.params();
        params.private_data = private_data;
        params.private_data_bytes = sizeof private_data;
        RP_TRY(slots_.allocate(loop(), shape.slots()));
        return rp_dial_proceed(dial_, &params);
    }

    rp_status begin()
    {
        rp_device* device = rp_cm_device(id_);
        if (!connected(ECHO_MAX_BYTES))
            return RP_OK;
        RP_TRY(rp_mem_map(device, text().data(), text().size(), RP_MEM_SOURCE, &text_mem_));
        for (Slot& slot : slots_) {
            RP_TRY(rp_buffer_get(device, std::max(job().bytes, 1U), &slot.sink));
            spoil({.bytes = job().bytes}, slot.sink->addr);
            slot.send = {.done = wr_method<&SendClient::on_sent>, .context = this};
            slot.receive = {.done = wr_method<&SendClient::on_received>, .context = this};
            set_message(slot.receive, RP_OP_RECEIVE, {slot.sink->mem, slot.sink->addr, job().bytes});
        }
        next_send_ = next_receive_ = next_echo_ = slots_.begin();
        for (uint32_t left = job().depth; left != 0; --left)
            post(take(next_receive_).receive);
        send_more();
        return RP_OK;
    }

    Slot& take(Slot*& next) { return *std::exchange(next, next + 1 != slots_.end() ? next + 1 : slots_.begin()); }

    void send_more()
    {
        while (sending_ < job().depth && wants_more() && load(next_send_->echo, nullptr)) {
            Slot& slot = take(next_send_);
            set_message(slot.send, RP_OP_SEND, {text_mem_, const_cast<void*>(slot.echo.payload), slot.echo.bytes});
            ++sending_;
            post(slot.send);
        }
    }

    RP_HOT_PATH void on_sent(rp_wr& wr)
    {
        if (wr.status != RP_OK)
            return check(wr.status);
        --sending_;
        post(take(next_receive_).receive);
        send_more();
    }

    RP_HOT_PATH void on_received(rp_wr& wr)
    {
        if (wr.status != RP_OK)
            return check(wr.status);
        if (next_echo_ == next_send_)
            return end(RP_E_PROTOCOL, "the peer sent a message that is no echo");
        const Slot& slot = take(next_echo_);
        verify(slot.echo, {static_cast<const uint8_t*>(slot.sink->addr), wr.bytes});
        send_more();
    }

    void post(rp_wr& wr) { check(rp_post(id_, &wr)); }

    rp_mem* text_mem_ = nullptr;
    Array<Slot> slots_;
    Slot* next_send_ = nullptr;
    Slot* next_receive_ = nullptr; // to post
    Slot* next_echo_ = nullptr;    // to come back
    uint32_t sending_ = 0;
};

} // namespace

rp_status connect_send(const Order& order, echo_client** client)
{
    return order.job.timer != nullptr ? echo_client::start<SendClient>(order, client) : RP_E_INVALID;
}

} // namespace rp::echo
