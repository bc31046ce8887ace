// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The client of rping's protocol. It moves in steps: each posts some requests, and the next runs when all of them have
// completed. A receive goes with each Send, so no answer can find the queue empty. Memory is exposed for one echo.
#include "core/util/assert.h"
#include "echo/dial_client.h"
#include "echo/rping.h"

namespace rp::echo {
namespace {

class CmClient : public DialClient<CmClient> {
public:
    using DialClient::DialClient;

    ~CmClient()
    {
        rp_buffer_put(source_.buffer);
        rp_buffer_put(sink_.buffer);
    }

private:
    friend DialClient;

    using Step = void (CmClient::*)();

    struct Region {
        const rp_buffer* buffer = nullptr;
        rp_wr wr{};
    };

    rp_status proceed() { return rp_dial_proceed(dial_, &rping_params); }

    rp_status begin()
    {
        rp_device* device = rp_cm_device(id_);
        if (!connected(rp_device_query(device)->max_rdma_bytes))
            return RP_OK;
        RP_TRY(mailbox_.open(device));
        RP_TRY(rp_buffer_get(device, std::max(job().bytes, 1U), &source_.buffer));
        RP_TRY(rp_buffer_get(device, std::max(job().bytes, 1U), &sink_.buffer));
        expose_both();
        return RP_OK;
    }

    void expose_both()
    {
        if (!load(echo_, source_.buffer->addr))
            return;
        if (echo_.bytes == 0)
            return offer_source();
        spoil(echo_, sink_.buffer->addr);
        next_ = &CmClient::offer_source;
        expose(source_, RP_WR_REMOTE_READ);
        expose(sink_, RP_WR_REMOTE_WRITE);
    }

    void offer_source()
    {
        next_ = &CmClient::offer_sink;
        offer(source_);
    }

    void offer_sink()
    {
        next_ = &CmClient::withdraw_sink;
        offer(sink_);
        if (echo_.bytes != 0)
            revoke(source_);
    }

    void withdraw_sink()
    {
        if (echo_.bytes == 0)
            return conclude();
        next_ = &CmClient::conclude;
        revoke(sink_);
    }

    void conclude()
    {
        verify(echo_, returned());
        expose_both();
    }

    Bytes returned() const { return {static_cast<uint8_t*>(sink_.buffer->addr), echo_.bytes}; }

    void expose(Region& region, uint32_t access)
    {
        region.wr.done = wr_method<&CmClient::on_done>;
        region.wr.context = this;
        region.wr.op = RP_OP_EXPOSE;
        region.wr.flags = access;
        region.wr.segment_count = 1;
        region.wr.segments[0] = {region.buffer->mem, region.buffer->addr, echo_.bytes};
        post(region.wr);
    }

    void revoke(Region& region)
    {
        region.wr.op = RP_OP_REVOKE;
        region.wr.flags = 0;
        region.wr.segment_count = 0;
        post(region.wr);
    }

    void offer(const Region& region)
    {
        post(mailbox_.receive());
        post(mailbox_.send({region.wr.remote_addr, region.wr.remote_key, echo_.bytes}));
    }

    // A refused request stays pending, so that no further step runs.
    void post(rp_wr& wr)
    {
        ++pending_;
        check(rp_post(id_, &wr));
    }

    void on_done(rp_wr& wr)
    {
        if (wr.status != RP_OK)
            return check(wr.status);
        if (wr.op == RP_OP_RECEIVE && !mailbox_.received_whole())
            return end(RP_E_PROTOCOL, "the peer does not speak rping's protocol");
        if (--pending_ == 0 && !ended())
            (this->*next_)();
    }

    Mailbox mailbox_{wr_method<&CmClient::on_done>, this};
    Region source_;
    Region sink_;
    Echo echo_{};
    Step next_ = nullptr;
    uint32_t pending_ = 0;
};

} // namespace

rp_status connect_cm(const Order& order, echo_client** client)
{
    return echo_client::start<CmClient>(order, client);
}

} // namespace rp::echo
