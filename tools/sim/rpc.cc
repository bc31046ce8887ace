// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RPC-over-RDMA: clients call a server that answers late and in any order, and calls them back.
#include "tools/sim/rpc_message.h"

namespace rp::trial {
namespace {

constexpr uint32_t shortages =
    RP_SIM_FAIL_ALLOCATION | RP_SIM_FAIL_REGISTRATION | RP_SIM_FAIL_QUEUE | RP_SIM_RESTART | RP_SIM_REMOVE_DEVICE;

class RpcWorkload final : public Workload {
public:
    explicit RpcWorkload(Trial& owner);

    void tend(Machine& machine) override;
    bool act(Machine& machine) override;
    void halt(Machine& machine) override;
    const char* unfinished() const override;
    void prove_progress() override;
    size_t outstanding() const override { return active_.size(); }
    bool excuses_bad_key() const override { return has_abandoned_; }

private:
    // A client's connection, or one that the server accepted. The listener's stands in until that is announced.
    struct End {
        void on_event(const rp_rpc_event* event) { workload.on_event(*this, *event); }
        void on_request(rp_rpc_request* request) { workload.on_request(*this, *request); }
        bool place_item(rp_rpc_request* request, rp_pages* pages)
        {
            return workload.place_item(*this, *request, *pages);
        }

        RpcWorkload& workload;
        Machine& machine;
        rp_rpc_options options;
        rp_rpc_conn* conn = nullptr;
        rp_rpc_cache* cache = nullptr;
        bool is_closed = false;
        uint32_t held = 0;
        uint32_t interruptions = 0;
    };

    struct Call {
        RpcWorkload& workload;
        End& end;
        RpcShape call;
        RpcShape reply;
        bool is_refused = false;
        bool is_cancelled = false;
        bool was_abandoned = false;
        rp_status status = RP_E_AGAIN; // until it is done
        uint64_t deadline_ns = 0;
        uint32_t run_by = 0; // the latest life of the server that ran it
        uint32_t runs = 0;   // in that life
        uint32_t sends = 0;
        std::unique_ptr<rp_rpc_paged_call> native; // of which a flat call uses only the start
        std::unique_ptr<PagedMessage> paged;
        std::unique_ptr<Scattered> paged_result;
        std::vector<uint8_t> head;
        void* item = nullptr;
    };

    // What a request keeps until it is released.
    struct Loan {
        RpcWorkload& workload;
        std::unique_ptr<Scattered> item;
        std::unique_ptr<PagedMessage> reply;
    };

    struct Held {
        End* end;
        rp_rpc_request* request;
    };

    rp_rpc_options choose_options(bool is_server);
    End& add_end(Machine& machine, const rp_rpc_options& options);
    void open(Machine& machine);
    void close(End& end);
    void on_event(End& end, const rp_rpc_event& event);

    Call& add_call(End& end);
    void choose_shape(RpcShape& shape, uint32_t inline_bytes, bool must_fit);
    bool start_call(End& end);
    bool send(Call& call, uint64_t timeout_ns);
    rp_status send_pages(Call& call);
    void on_done(Call& call);
    void check_failure(const Call& call);
    void free_memory(Call& call);

    Loan& loan_of(rp_rpc_request& request);
    bool place_item(End& end, rp_rpc_request& request, rp_pages& pages);
    void on_request(End& end, rp_rpc_request& request);
    void answer(size_t index);
    rp_status send_reply(End& end, rp_rpc_request& request, const RpcShape& reply);
    bool fills_window(End& client);

    const bool abandons_calls_ = trial.one_in(2);
    const bool closes_ends_ = trial.one_in(4);
    const bool calls_back_ = trial.one_in(3);
    const uint32_t lateness_ = trial.between(1, 4);
    const rp_rpc_options server_options_ = choose_options(true);
    const bool spreads_ = trial.one_in(3);
    rp_rpc_server* server_ = nullptr;
    rp_rpc_server* joined_ = nullptr; // on the second loop
    uint32_t server_life_ = 0;
    bool server_has_stopped_ = false;
    bool holds_all_ = false;
    bool has_abandoned_ = false;
    bool has_closed_ = false;
    std::list<End> ends_;
    std::vector<End*> accepted_;
    std::vector<End*> clients_;                // by machine
    std::vector<std::unique_ptr<Call>> calls_; // by XID
    std::vector<Call*> active_;
    std::vector<Held> held_;
    size_t loans_ = 0;
};

RpcWorkload::RpcWorkload(Trial& owner) : Workload{owner}, clients_(owner.machines.size())
{
}

rp_rpc_options RpcWorkload::choose_options(bool is_server)
{
    constexpr uint32_t redials[] = {0, RP_RPC_RECONNECT, RP_RPC_KEEP_DIALING, RP_RPC_KEEP_DIALING};
    rp_rpc_options options{.size = sizeof options,
                           .flags = trial.one_in(3) ? uint32_t{RP_RPC_NO_REMOTE_INVALIDATION} : 0,
                           .on_event = method<&End::on_event>,
                           .credits = trial.between(1, 8),
                           .backchannel_credits = 2,
                           .inline_bytes = 1024U << trial.below(3),
                           .max_calls = trial.between(8, 24),
                           .connect_timeout_ns = 2 * RP_SECOND,
                           .dead_peer_ns = trial.between(4, 12) * RP_SECOND,
                           .max_backoff_ns = RP_SECOND};
    if (trial.one_in(3))
        options.flags |= RP_RPC_IN_ORDER;
    if (is_server || calls_back_)
        options.on_request = method<&End::on_request>;
    if (!is_server) {
        options.flags |= redials[trial.below(std::size(redials))];
        return options;
    }
    options.max_buffered_bytes = trial.one_in(3) ? 8192 : 0;
    options.shared_receives = trial.one_in(3) ? 32 : 0;
    options.reply_cache_entries = trial.one_in(2) ? 1024 : 0;
    if (options.reply_cache_entries == 0)
        options.place_item = method<&End::place_item>;
    return options;
}

RpcWorkload::End& RpcWorkload::add_end(Machine& machine, const rp_rpc_options& options)
{
    End& end = ends_.emplace_back(End{*this, machine, options});
    end.options.context = &end;
    return end;
}

void RpcWorkload::open(Machine& machine)
{
    const rp_addr address = trial.address(0, RP_RPC_PORT);
    if (machine.index == 0) {
        const rp_addr wildcard{.family = address.family, .port = address.port};
        End& listener = add_end(machine, server_options_);
        if (rp_rpc_listen(machine.loop, trial.one_in(2) ? &address : &wildcard, &listener.options, &server_) == RP_OK)
            ++server_life_;
        return;
    }
    End& end = add_end(machine, choose_options(false));
    rp_status status = RP_OK;
    if (!calls_back_ && !trial.is_healed() && trial.one_in(6)) {
        end.options.on_event = nullptr;
        status = rp_rpc_cache_create(machine.loop, &end.options, 1, 5 * RP_MILLISECOND + trial.duration(RP_SECOND),
                                     &end.cache);
    } else {
        status = rp_rpc_connect(machine.loop, &address, &end.options, &end.conn);
    }
    if (status == RP_OK)
        clients_[machine.index] = &end;
}

void RpcWorkload::close(End& end)
{
    trial.note("host%u closes an RPC connection", end.machine.index + 1);
    end.is_closed = has_closed_ = true;
    rp_rpc_close(std::exchange(end.conn, nullptr));
    rp_rpc_cache_destroy(std::exchange(end.cache, nullptr));
    std::erase(accepted_, &end);
    std::replace(clients_.begin(), clients_.end(), &end, static_cast<End*>(nullptr));
}

void RpcWorkload::halt(Machine& machine)
{
    if (clients_[machine.index] != nullptr)
        close(*clients_[machine.index]);
    if (machine.index == 0) {
        if (trial.one_in(2))
            std::swap(server_, joined_);
        rp_rpc_server_close(std::exchange(server_, nullptr));
        rp_rpc_server_close(std::exchange(joined_, nullptr));
        server_has_stopped_ = false;
        has_closed_ = true;
        for (End* end : std::exchange(accepted_, {}))
            end->is_closed = true;
    }
    std::erase_if(held_, [&](const Held& held) {
        if (&held.end->machine == &machine)
            rp_rpc_discard(held.request);
        return &held.end->machine == &machine;
    });
}

void RpcWorkload::tend(Machine& machine)
{
    if (machine.index == 0 && server_has_stopped_)
        halt(machine);
    if (machine.index == 0 ? server_ == nullptr : clients_[machine.index] == nullptr)
        open(machine);
    // Whenever it joins, a resend must still find its first copy.
    if (machine.index == 0 && spreads_ && server_ != nullptr && joined_ == nullptr && !trial.one_in(4))
        std::ignore = rp_rpc_server_join(server_, machine.second_loop, &add_end(machine, server_options_), &joined_);
    for (size_t index = held_.size(); !holds_all_ && index-- != 0;) {
        if (index < held_.size() && &held_[index].end->machine == &machine && !trial.one_in(3))
            answer(index);
    }
}

void RpcWorkload::on_event(End& end, const rp_rpc_event& event)
{
    if (!VERIFY(!end.is_closed, "an RPC event came after its connection was closed"))
        return;
    const bool is_server = end.machine.index == 0;
    if (event.type == RP_RPC_SERVER_STOPPED) {
        server_has_stopped_ = true;
    } else if (event.type == RP_RPC_CONNECTED && is_server) {
        End& accepted = add_end(end.machine, server_options_);
        accepted.conn = event.conn;
        rp_rpc_set_context(event.conn, &accepted);
        accepted_.push_back(&accepted);
    } else if (event.type != RP_RPC_CONNECTED) {
        ++end.interruptions;
        VERIFY(event.status != RP_E_PROTOCOL, "an RPC peer broke the protocol");
        // A cache closes its idle connections.
        VERIFY(!trial.is_calm() || has_closed_ || has_abandoned_ || (is_server && event.status == RP_E_PEER_CLOSED),
               "an RPC connection ended for no reason: %s", rp_status_name(event.status));
    }
    if (event.type != RP_RPC_CLOSED)
        return trial.react(end.machine);
    VERIFY(std::none_of(active_.begin(), active_.end(), [&](Call* call) { return &call->end == &end; }),
           "RP_RPC_CLOSED came before its calls were done");
    if (is_server)
        end.conn = nullptr; // it needs no closing
    close(end);
}

bool RpcWorkload::act(Machine& machine)
{
    End* end = machine.index == 0 && !accepted_.empty() ? trial.pick(accepted_) : clients_[machine.index];
    if (end == nullptr)
        return false;
    if (closes_ends_ && trial.one_in(40)) {
        trial.one_in(4) ? halt(machine) : close(*end);
        return true;
    }
    if (abandons_calls_ && !active_.empty() && trial.one_in(8)) {
        Call& call = *trial.pick(active_);
        if (&call.end.machine != &machine)
            return false;
        trial.note("call %u is cancelled", call.call.xid);
        call.is_cancelled = has_abandoned_ = true;
        rp_rpc_cancel(&call.native->call);
        return true;
    }
    return (machine.index != 0 || calls_back_) && start_call(*end);
}

RpcWorkload::Call& RpcWorkload::add_call(End& end)
{
    const auto xid = static_cast<uint32_t>(calls_.size());
    return *calls_.emplace_back(new Call{*this, end, {xid, 0}, {xid, 1}});
}

void RpcWorkload::choose_shape(RpcShape& shape, uint32_t inline_bytes, bool must_fit)
{
    const auto part = [&] { return must_fit || !trial.one_in(8) ? trial.below(64) : trial.size(inline_bytes, 20'000); };
    shape.head_bytes += part() & ~3U;
    shape.tail_bytes = trial.one_in(2) ? part() & ~3U : 0;
    if (!trial.one_in(4))
        shape.item_bytes = trial.size(inline_bytes, must_fit ? 800 : max_pattern_bytes);
}

bool RpcWorkload::start_call(End& end)
{
    const bool is_callback = end.machine.index == 0;
    const uint32_t inline_bytes = std::min(end.options.inline_bytes, server_options_.inline_bytes);
    Call& call = add_call(end);
    choose_shape(call.call, inline_bytes, is_callback);
    choose_shape(call.reply, inline_bytes, is_callback);
    call.is_refused = trial.one_in(50);
    const bool is_hasty = abandons_calls_ && trial.one_in(8);
    has_abandoned_ |= is_hasty;
    return send(call, is_hasty ? trial.duration(RP_MICROSECOND << trial.between(4, 20)) : RP_FOREVER);
}

// The item and the result are freed in `done`, so the simulator sees if the library still has them mapped.
bool RpcWorkload::send(Call& call, uint64_t timeout_ns)
{
    End& end = call.end;
    call.head = call.call.head();
    call.item = rp_alloc(end.machine.loop, call.call.item_bytes + 1);
    call.deadline_ns = timeout_ns != RP_FOREVER ? trial.now_ns() + timeout_ns : RP_FOREVER;
    const auto on_done = [](rp_rpc_call* native) {
        Call& ours = *static_cast<Call*>(native->context);
        ours.workload.on_done(ours);
    };
    const auto locate = [](const rp_rpc_call* native, const void*, uint32_t) {
        return static_cast<Call*>(native->context)->reply.head_bytes;
    };
    call.native.reset(new rp_rpc_paged_call{{.done = on_done,
                                             .context = &call,
                                             .message = call.call.message(call.head, call.item),
                                             .timeout_ns = timeout_ns,
                                             .max_reply_bytes = call.reply.head_bytes + call.reply.tail_bytes,
                                             .max_result_bytes = call.reply.item_bytes,
                                             .locate = locate}});
    rp_rpc_call& native = call.native->call;
    const bool may_overestimate = end.machine.index != 0 && !trial.is_healed();
    if (may_overestimate && trial.one_in(4))
        native.max_result_bytes += trial.below(5000);
    if (may_overestimate && trial.one_in(8))
        native.max_reply_bytes += 4 * trial.below(1500);
    if (native.max_result_bytes != 0 && trial.one_in(2))
        native.result = rp_alloc(end.machine.loop, round_up(native.max_result_bytes, 4U));

    rp_status status = RP_E_NO_MEMORY;
    if (end.cache == nullptr && trial.one_in(3)) {
        status = send_pages(call);
    } else if (call.item != nullptr) {
        fill(call.item, call.call.item_tag(), call.call.item_bytes);
        const rp_addr server = trial.address(0, RP_RPC_PORT);
        status = end.cache != nullptr ? rp_rpc_cache_send(end.cache, &server, &native) : rp_rpc_send(end.conn, &native);
    }
    if (status != RP_OK) {
        VERIFY(status != RP_E_INVALID && status != RP_E_TOO_BIG && (status != RP_E_BUSY || call.was_abandoned) &&
                   status != RP_E_STATE,
               "call %u was refused: %s", call.call.xid, rp_status_name(status));
        call.status = RP_E_STATE;
        free_memory(call);
        return false;
    }
    trial.note("host%u sends call %u of %u+%u+%u bytes, for a reply of %u+%u+%u", end.machine.index + 1, call.call.xid,
               call.call.head_bytes, call.call.item_bytes, call.call.tail_bytes, call.reply.head_bytes,
               call.reply.item_bytes, call.reply.tail_bytes);
    ++call.sends;
    active_.push_back(&call);
    return true;
}

rp_status RpcWorkload::send_pages(Call& call)
{
    rp_loop* loop = call.end.machine.loop;
    const std::vector<uint8_t> room(trial.one_in(4) ? 0 : call.native->call.max_result_bytes);
    call.paged = call.call.paged(trial, loop);
    call.paged_result = std::make_unique<Scattered>(trial, loop, room);
    if (!call.paged->middle.is_whole() || !call.paged_result->is_whole())
        return RP_E_NO_MEMORY;
    call.native->message = call.paged->message;
    call.native->result = call.paged_result->pages;
    return rp_rpc_send_pages(call.end.conn, call.native.get());
}

void RpcWorkload::free_memory(Call& call)
{
    rp_free(call.end.machine.loop, call.item, call.call.item_bytes + 1);
    rp_free(call.end.machine.loop, call.native->call.result, round_up(call.native->call.max_result_bytes, 4U));
    call.paged = nullptr;
    call.paged_result = nullptr;
    call.native = nullptr;
    call.head = {};
}

void RpcWorkload::on_done(Call& call)
{
    const uint32_t xid = call.call.xid;
    if (!VERIFY(std::erase(active_, &call) == 1, "call %u was done twice", xid))
        return;
    call.status = call.native->call.status;
    trial.note("call %u is done: %s", xid, rp_status_name(call.status));
    if (call.status == RP_OK) {
        const rp_rpc_message& reply = call.native->call.reply;
        std::vector<uint8_t> flat(rp_rpc_flatten(&reply, nullptr, 0));
        rp_rpc_flatten(&reply, flat.data(), flat.size());
        if (reply.item == nullptr && reply.item_bytes != 0)
            std::ignore = rp_pages_read(&call.native->result, 0, &flat[reply.head_bytes], reply.item_bytes);
        const char* damage = call.reply.find_damage(flat.data(), flat.size());
        VERIFY(damage == nullptr, "the reply to call %u has a wrong %s", xid, damage);
        VERIFY(!call.is_refused, "call %u succeeded although it was refused", xid);
        trial.count_verified();
    } else {
        check_failure(call);
    }
    free_memory(call);
    // As an NFS client does, under the same XID.
    call.was_abandoned = call.status == RP_E_TIMEOUT || call.status == RP_E_CANCELED;
    if (call.was_abandoned && !call.end.is_closed && !trial.is_healed() && trial.one_in(4)) {
        call.is_cancelled = false;
        send(call, RP_FOREVER);
    }
    trial.react(call.end.machine);
}

void RpcWorkload::check_failure(const Call& call)
{
    const rp_status status = call.status;
    const bool redials = (call.end.options.flags & RP_RPC_KEEP_DIALING) != 0;
    // A connection that a withdrawn key may have broken fails its calls, rather than run them twice.
    const bool is_withdrawal =
        has_abandoned_ && (status == RP_E_WITHDRAWN || status == RP_E_DEVICE_FAULT || status == RP_E_CONNECTION_LOST);
    const bool may_end = is_withdrawal || (!redials && (!trial.is_calm() || has_closed_ || has_abandoned_));
    const bool is_expected = status == RP_E_CHUNK      ? call.is_refused
                             : status == RP_E_PROTOCOL ? false
                             : status == RP_E_CANCELED ? call.is_cancelled || call.end.is_closed
                             : status == RP_E_TIMEOUT
                                 ? trial.now_ns() >= call.deadline_ns || may_end
                                 : may_end || (is_shortage_or_removal(status) && trial.may_suffer(shortages));
    VERIFY(is_expected, "call %u failed for no reason: %s", call.call.xid, rp_status_name(status));
}

RpcWorkload::Loan& RpcWorkload::loan_of(rp_rpc_request& request)
{
    if (request.context == nullptr) {
        ++loans_;
        request.context = new Loan{*this};
        request.released = [](void* loan) {
            --std::unique_ptr<Loan>
            {
                static_cast<Loan*>(loan)
                } -> workload.loans_;
        };
    }
    return *static_cast<Loan*>(request.context);
}

bool RpcWorkload::place_item(End& end, rp_rpc_request& request, rp_pages& pages)
{
    if (trial.one_in(3))
        return false;
    auto& item = loan_of(request).item;
    item = std::make_unique<Scattered>(trial, end.machine.loop, std::vector<uint8_t>(request.item.bytes));
    pages = item->pages;
    return item->is_whole();
}

void RpcWorkload::on_request(End& end, rp_rpc_request& request)
{
    if (!VERIFY(!end.is_closed && request.xid < calls_.size(), "request %u should not have come", request.xid))
        return;
    Call& call = *calls_[request.xid];
    const bool is_server = end.machine.index == 0;
    const auto* first = static_cast<const uint8_t*>(request.call);
    std::vector<uint8_t> flat(first, first + request.bytes);
    if (const rp_rpc_item& item = request.item; item.bytes != 0) {
        flat.insert(flat.begin() + item.offset, round_up(item.bytes, 4U), 0);
        std::ignore = rp_pages_read(&loan_of(request).item->pages, 0, &flat[item.offset], item.bytes);
    }
    const char* damage = call.call.find_damage(flat.data(), flat.size());
    VERIFY(damage == nullptr, "call %u arrived with a wrong %s", request.xid, damage);
    trial.count_verified();
    trial.note("host%u runs call %u", end.machine.index + 1, request.xid);

    // The library's resends never run, unless there was no memory to keep the reply.
    const bool is_guarded =
        server_options_.reply_cache_entries != 0 && !call.is_refused && !trial.may_suffer(RP_SIM_FAIL_ALLOCATION);
    if (is_server) {
        call.runs = std::exchange(call.run_by, server_life_) == server_life_ ? call.runs + 1 : 1;
        VERIFY(!is_guarded || call.runs <= call.sends, "call %u ran twice in spite of the reply cache", request.xid);
        VERIFY(!trial.is_calm() || has_closed_ || call.runs <= call.sends, "call %u ran twice for no reason",
               request.xid);
    }
    ++end.held;
    VERIFY(!is_server || end.held <= server_options_.credits, "a client has more calls in flight than credits");
    held_.push_back({&end, &request});
    if (!holds_all_ && trial.one_in(lateness_))
        answer(held_.size() - 1);
    trial.react(end.machine);
}

void RpcWorkload::answer(size_t index)
{
    const auto [end, request] = held_[index];
    held_.erase(held_.begin() + static_cast<ptrdiff_t>(index));
    --end->held;
    const Call& call = *calls_[request->xid];
    const RpcShape& reply = call.reply;
    if (call.is_refused)
        return rp_rpc_refuse(request);
    const rp_status status = send_reply(*end, *request, reply);
    VERIFY(status == RP_OK || status == RP_E_CLOSED || is_shortage_or_removal(status),
           "the reply to call %u was refused: %s", reply.xid, rp_status_name(status));
}

rp_status RpcWorkload::send_reply(End& end, rp_rpc_request& request, const RpcShape& reply)
{
    if (auto paged = trial.one_in(3) ? reply.paged(trial, end.machine.loop) : nullptr;
        paged && paged->middle.is_whole()) {
        const rp_rpc_paged_message& message = paged->message;
        if (request.context != nullptr || !trial.one_in(4))
            loan_of(request).reply = std::move(paged);
        return rp_rpc_reply_pages(&request, &message);
    }
    const void* item = pattern(reply.item_tag(), reply.item_bytes).data();
    if (void* space = trial.one_in(2) ? rp_rpc_reply_space(&request, reply.item_bytes) : nullptr) {
        fill(space, reply.item_tag(), reply.item_bytes);
        item = space;
    }
    const std::vector<uint8_t> head = reply.head();
    const rp_rpc_message message = reply.message(head, item);
    return rp_rpc_reply(&request, &message);
}

const char* RpcWorkload::unfinished() const
{
    return !active_.empty() ? "a call is not done"
           : !held_.empty() ? "a request is held"
           : loans_ != 0    ? "a request is not released"
                            : nullptr;
}

void RpcWorkload::prove_progress()
{
    for (size_t index = 1; index < clients_.size(); ++index) {
        trial.insist("no call succeeds", [&] { return clients_[index] != nullptr && fills_window(*clients_[index]); });
    }
}

// Every credit must have come back, however the calls before have ended.
bool RpcWorkload::fills_window(End& client)
{
    const auto is_quiet = [this] { return unfinished() == nullptr; };
    Call& first = add_call(client);
    if (!send(first, RP_FOREVER) || !trial.await(60 * RP_SECOND, is_quiet) || first.status != RP_OK)
        return false;
    rp_rpc_info info{.size = sizeof info};
    if (client.conn == nullptr || rp_rpc_query(client.conn, &info) != RP_OK)
        return client.cache != nullptr;
    // Shared receives make the grant move with each reply, and late replies to abandoned calls may still come.
    if (server_options_.shared_receives != 0)
        return true;
    VERIFY(info.credits == server_options_.credits || info.is_connected == 0, "the server grants %u credits, not %u",
           info.credits, server_options_.credits);

    trial.await(2 * RP_SECOND, [] { return false; });
    const uint32_t interruptions = client.interruptions;
    const uint32_t window = std::min(server_options_.credits, client.options.credits);
    if (!trial.await(10 * RP_SECOND, is_quiet) || client.conn == nullptr || rp_rpc_query(client.conn, &info) != RP_OK ||
        info.credits != server_options_.credits || info.is_connected == 0)
        return false;
    holds_all_ = true;
    for (uint32_t count = 0; count < window; ++count)
        send(add_call(client), RP_FOREVER);
    trial.await(RP_SECOND, [&] { return held_.size() == window; });
    const size_t arrived = held_.size();
    holds_all_ = false;
    VERIFY(trial.await(60 * RP_SECOND, is_quiet), "no progress after the faults stopped: %s", unfinished());
    if (client.interruptions != interruptions)
        return false;
    return VERIFY(arrived == window, "a credit is lost: only %zu of %u calls are in flight", arrived, window);
}

} // namespace

std::unique_ptr<Workload> make_rpc_workload(Trial& trial)
{
    return std::make_unique<RpcWorkload>(trial);
}

} // namespace rp::trial
