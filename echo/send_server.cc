// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The server of plain Sends (send.h). A slot's one request receives a message, sends it back, and receives again.
// Bounds: a client's slots are made when it connects, and it is rejected if they do not fit in its loop's share of
// ECHO_SEND_SERVER_BYTES.
#include "core/util/containers.h"
#include "echo/send.h"

namespace rp::echo {
namespace {

class Reflector;

// Those of one loop.
struct Reflectors {
    List<Reflector> all;
    uint64_t held_bytes = 0;
};

uint64_t cost_of(const SendShape& shape)
{
    constexpr uint32_t least_slot_bytes = 512; // a request and the smallest buffer
    return uint64_t{shape.slots()} * std::max(shape.bytes, least_slot_bytes);
}

// One client's connection.
class Reflector : Pinned, public ListHook<> {
public:
    Reflector(rp_loop* loop, Reflectors& siblings, const rp_dial_event& request, const SendShape& shape)
        : loop_{loop}, siblings_{&siblings}, dial_{request.dial}, id_{request.id}, shape_{shape}
    {
        siblings.all.push_back(*this);
        siblings.held_bytes += cost_of(shape);
        rp_dial_set_handler(dial_, method<&Reflector::on_event>, this);
    }

    ~Reflector()
    {
        for (const Slot& slot : slots_)
            rp_buffer_put(slot.buffer);
    }

    // It outlives its server until its requests have completed.
    RP_SIDE_PATH void close()
    {
        if (Reflectors* siblings = std::exchange(siblings_, nullptr)) {
            erase(siblings->all, *this);
            siblings->held_bytes -= cost_of(shape_);
            rp_dial_close(dial_);
        }
        if (pending_ == 0)
            destroy(loop_, this);
    }

private:
    struct Slot {
        rp_wr wr{}; // first, for on_done
        const rp_buffer* buffer = nullptr;
    };

    rp_status on_event(const rp_dial_event* event)
    {
        if (event->type == RP_DIAL_DOWN)
            close();
        else if (event->type == RP_DIAL_READY)
            return accept();
        return RP_OK;
    }

    rp_status accept()
    {
        rp_device* device = rp_cm_device(id_);
        if (!shape_.fits(*rp_device_query(device)))
            return RP_E_TOO_BIG;
        RP_TRY(slots_.allocate(loop_, shape_.slots()));
        for (Slot& slot : slots_) {
            RP_TRY(rp_buffer_get(device, std::max(shape_.bytes, 1U), &slot.buffer));
            slot.wr = {.done = wr_method<&Reflector::on_done>, .context = this};
            RP_TRY(post(slot, RP_OP_RECEIVE, shape_.bytes));
        }
        next_echo_ = slots_.begin();
        const rp_cm_params params = shape_.params();
        return rp_dial_proceed(dial_, &params);
    }

    rp_status post(Slot& slot, rp_op op, uint32_t bytes)
    {
        set_message(slot.wr, op, {slot.buffer->mem, slot.buffer->addr, bytes});
        RP_TRY(rp_post(id_, &slot.wr));
        ++pending_;
        return RP_OK;
    }

    RP_HOT_PATH void on_done(rp_wr& wr)
    {
        --pending_;
        if (wr.status != RP_OK || siblings_ == nullptr || advance(reinterpret_cast<Slot&>(wr)) != RP_OK)
            close();
    }

    rp_status advance(Slot& finished)
    {
        if (finished.wr.op == RP_OP_SEND) {
            --sending_;
            RP_TRY(post(finished, RP_OP_RECEIVE, shape_.bytes));
        } else {
            if (!std::exchange(has_spoken_, true))
                rp_dial_confirm(dial_);
            ++unechoed_;
        }
        for (; unechoed_ != 0 && sending_ < shape_.depth; --unechoed_, ++sending_) {
            RP_TRY(post(*next_echo_, RP_OP_SEND, next_echo_->wr.bytes));
            if (++next_echo_ == slots_.end())
                next_echo_ = slots_.begin();
        }
        return RP_OK;
    }

    rp_loop* loop_;
    Reflectors* siblings_; // null once closed
    rp_dial* dial_;
    rp_cm_id* id_;
    const SendShape shape_;
    Array<Slot> slots_;
    Slot* next_echo_ = nullptr;
    uint32_t unechoed_ = 0;
    uint32_t sending_ = 0;
    uint32_t pending_ = 0;
    bool has_spoken_ = false;
};

class SendServer : public echo_server {
public:
    explicit SendServer(rp_loop* its_loop) : echo_server{its_loop, on_derived<echo_server, &SendServer::close>} {}

    rp_status listen(const rp_addr& local, echo_server_info& info)
    {
        const rp_dial_options options{.size = sizeof options,
                                      .handler = method<&SendServer::on_event>,
                                      .context = this,
                                      .name = "serve send",
                                      .max_connections = max_clients,
                                      .silent_ns = 1};
        return listen_for_echoes(loop, local, options, listener_, info);
    }

    rp_status join(const SendServer& first) { return rp_listener_join(first.listener_, loop, this, &listener_); }

private:
    rp_status on_event(const rp_dial_event* event)
    {
        if (event->type == RP_DIAL_STOPPED)
            status = event->status;
        return event->type == RP_DIAL_REQUEST ? admit(*event) : RP_OK;
    }

    rp_status admit(const rp_dial_event& request)
    {
        const SendShape shape = SendShape::of(*request.cm);
        if (shape.depth == 0)
            return RP_E_PROTOCOL;
        rp_listener_info info{.size = sizeof info, .loops = 1};
        rp_listener_query(listener_, &info);
        if (reflectors_.held_bytes + cost_of(shape) > ECHO_SEND_SERVER_BYTES / info.loops) {
            report_limit(loop, "serve send: a client is rejected, as its echoes do not fit in the 256 MiB that one "
                               "server holds; lower their size or depth");
            return RP_E_REJECTED;
        }
        return create<Reflector>(loop, loop, reflectors_, request, shape) != nullptr ? RP_OK : RP_E_NO_MEMORY;
    }

    void close()
    {
        rp_listener_close(listener_);
        while (!reflectors_.all.empty())
            reflectors_.all.front().close();
        destroy(loop, this);
    }

    rp_listener* listener_ = nullptr;
    Reflectors reflectors_;
};

} // namespace

rp_status serve_send(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info)
{
    return start_server(loop, server, &SendServer::listen, local, info);
}

rp_status join_send(rp_loop* loop, const echo_server& first, echo_server** server)
{
    return start_server(loop, server, &SendServer::join, static_cast<const SendServer&>(first));
}

} // namespace rp::echo
