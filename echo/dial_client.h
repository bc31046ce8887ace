// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The base of a client that posts to a dial of its own. `Client` has `proceed` for RP_DIAL_READY and `begin` for
// RP_DIAL_UP. It goes when the job is over and the connection is down, whichever is later.
#pragma once

#include "echo/service.h"

namespace rp::echo {

template <class Client>
class DialClient : public echo_client {
public:
    explicit DialClient(const Order& order) : echo_client{order, on_derived<echo_client, &DialClient::close>} {}
    ~DialClient() { rp_dial_close(dial_); }

    rp_status open()
    {
        const rp_dial_options options{.size = sizeof options,
                                      .handler = method<&DialClient::on_event>,
                                      .context = this,
                                      .timeout_ns = job().timeout_ns};
        return rp_dial_connect(loop(), &job().peer, &options, &dial_);
    }

protected:
    // When the connection is on its way out, RP_DIAL_DOWN knows the cause better.
    void check(rp_status status)
    {
        if (status != RP_OK && status != RP_E_CLOSED && status != RP_E_FLUSHED)
            end(status);
    }

    rp_dial* dial_ = nullptr;
    rp_cm_id* id_ = nullptr;

private:
    enum class State : uint8_t { open, closing, down };

    Client* client() { return static_cast<Client*>(this); }

    rp_status on_event(const rp_dial_event* event)
    {
        rp_cm_info info{.size = sizeof info};
        if (rp_dial_query(dial_, &info) == RP_OK)
            name_provider(info.provider);
        id_ = event->id;
        if (event->type == RP_DIAL_READY && !ended())
            return client()->proceed();
        if (event->type == RP_DIAL_UP && !ended())
            return client()->begin();
        if (event->type == RP_DIAL_DOWN && std::exchange(state_, State::down) == State::closing)
            retire(client());
        else if (event->type == RP_DIAL_DOWN)
            end(event->status != RP_OK ? event->status : RP_E_CLOSED);
        return RP_OK;
    }

    void close()
    {
        if (std::exchange(state_, State::closing) == State::down)
            retire(client());
        else
            rp_dial_disconnect(dial_, RP_OK);
    }

    State state_ = State::open;
};

} // namespace rp::echo
