// SPDX-License-Identifier: MIT OR GPL-2.0-only
// usage: random_api [FIRST_SEED [SEEDS]]
// Threads and callbacks make random calls of the public API, in any state, on two background loops that talk to each
// other over loopback. A seed fixes each thread's choices but not their interleaving. Whatever the calls return:
// each accepted request completes once, nothing follows a final event or a close, and the loops end empty.
#include <rdmaport/cm.h>
#include <rdmaport/os.h>
#include <rdmaport/p9.h>
#include <rdmaport/rds.h>
#include <rdmaport/rpc.h>

#include <arpa/inet.h>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <mutex>
#include <pthread.h>
#include <unistd.h>

#define REQUIRE(property) ((property) ? void() : broken(#property, __LINE__))

namespace {

constexpr unsigned thread_count = 4, calls_per_thread = 1500, watchdog_seconds = 240;
constexpr unsigned slots = 6; // objects of each kind on a loop
constexpr uint32_t max_bytes = 9000, rds_port = 4000;
constexpr uint64_t patience_ns = 2 * RP_MILLISECOND;

unsigned long seed;
thread_local bool is_calling; // one of the threads that may enter a loop, where no other callback may run

[[noreturn]] void broken(const char* property, int line)
{
    fprintf(stderr, "random_api.cc:%d: not true with seed %lu: %s\n", line, seed, property);
    abort();
}

struct Dice {
    uint32_t operator()(uint32_t sides)
    {
        state = state * 6364136223846793005 + 1442695040888963407;
        return (state >> 33) % sides;
    }

    uint64_t state;
};

struct Host;

// Freed when its id is destroyed and its last request has completed, so a late callback is a use after free.
struct End {
    Host* host;
    rp_cm_id* id;
    std::atomic<unsigned> requests = 0;
    bool is_over = false;
    uint32_t key = 0;
};

struct Request : rp_wr {
    End* end;
    const rp_buffer* buffer;
};

struct Call : rp_rpc_call {
    explicit Call(Dice& dice) : rp_rpc_call{.timeout_ns = 50 * patience_ns, .max_result_bytes = max_bytes}
    {
        const uint32_t bytes = dice(max_bytes);
        head[0] = dice(1 << 30);
        head[2] = htonl(bytes);
        memset(item, static_cast<int>(bytes), bytes);
        message = {.head = head, .item = item, .head_bytes = sizeof head, .item_bytes = bytes};
    }

    void check_echo(const uint32_t* flat) const
    {
        REQUIRE(flat[0] == head[0] && flat[2] == head[2] && memcmp(flat + 3, item, message.item_bytes) == 0);
    }

    uint32_t head[3]{};
    uint8_t item[max_bytes];
};

// One loop. Its servers last as long as any client, so no call reaches a port that is not ours.
struct Host {
    // Fixed before the threads start.
    rp_loop* loop;
    Host* other;
    rp_workqueue* queue;
    rp_cm_id* listener;
    rp_rpc_server* rpc_server;
    rp_p9_listener* p9_listener;
    rp_rds_node* node;
    rp_rds_socket* socket;
    rp_rpc_conn* shared_client;
    rp_addr cm_addr, rpc_addr, p9_addr, rds_addr;
    rp_task task;
    rp_work work;

    // The connection that other threads submit to. It is withdrawn before its id is destroyed.
    std::mutex mutex;
    End* published;
    std::atomic<unsigned> submitted;

    // On the loop.
    Dice dice;
    bool is_closing;
    rp_timer timer;
    End* ends[slots];
    rp_rpc_conn* clients[slots];
    Call* calls[slots];
    rp_rpc_request* held[slots];
    rp_p9_conn* sessions[slots];

    void act();
    void act_on_id(End*& end);
    void act_on_rpc();
    void act_on_9p(rp_p9_conn*& session);
    void post(End& end, rp_op op);
    void publish(End* end, bool is_open);
    void submit(rp_op op);
    void destroy(End*& end);
    // What a callback does besides its job. Less than one call on average, so that the loop comes to rest.
    void maybe_act()
    {
        if (!is_closing && dice(3) == 0)
            act();
    }
};

template <class... Unused>
void act_again(void* host, Unused...)
{
    static_cast<Host*>(host)->maybe_act();
}

void on_cm_event(void* context, const rp_cm_event* event);

void on_cm_request(void* context, const rp_cm_event* event)
{
    Host& host = *static_cast<Host*>(context);
    REQUIRE(event->type == RP_CM_CONNECT_REQUEST);
    if (host.is_closing)
        return rp_cm_destroy(event->id);
    End*& end = host.ends[host.dice(slots)];
    host.destroy(end);
    end = new End{&host, event->id};
    rp_cm_set_handler(event->id, on_cm_event, end);
    if (host.dice(4) != 0) {
        host.post(*end, RP_OP_RECEIVE);
        REQUIRE(rp_cm_accept(event->id, nullptr) != RP_E_INVALID);
    }
}

void on_cm_event(void* context, const rp_cm_event* event)
{
    End& end = *static_cast<End*>(context);
    Host& host = *end.host;
    if (event->is_final) {
        const std::lock_guard guard{host.mutex}; // a submission that is being refused still counts
        REQUIRE(end.requests == 0);
    }
    REQUIRE(event->id == end.id && !end.is_over && !is_calling);
    end.is_over = event->is_final;
    if (event->type == RP_CM_ADDR_RESOLVED) {
        host.post(end, RP_OP_RECEIVE);
        REQUIRE(rp_cm_resolve_route(end.id, 0) != RP_E_INVALID);
    } else if (event->type == RP_CM_ROUTE_RESOLVED) {
        REQUIRE(rp_cm_connect(end.id, nullptr) != RP_E_INVALID);
    } else if (event->type == RP_CM_ESTABLISHED) {
        host.post(end, RP_OP_SEND);
        host.publish(&end, true);
    }
    host.maybe_act();
}

void on_completion(rp_wr* wr)
{
    auto* request = static_cast<Request*>(wr);
    End* end = request->end;
    Host& host = *end->host;
    REQUIRE(end->requests-- != 0 && wr->id == end->id && !end->is_over && !is_calling);
    if (wr->op == RP_OP_EXPOSE && wr->status == RP_OK)
        end->key = wr->remote_key;
    rp_buffer_put(request->buffer);
    delete request;
    if (end->id == nullptr && end->requests == 0)
        delete end;
    host.maybe_act();
}

void Host::post(End& end, rp_op op)
{
    static uint8_t exposed[64]; // nobody knows a key of the other end, so nobody touches it
    auto* request = new Request{{.done = on_completion, .op = static_cast<uint16_t>(op), .remote_key = end.key}, &end};
    const uint32_t bytes = op == RP_OP_RECEIVE ? max_bytes : 1 + dice(max_bytes);
    rp_device* device = rp_cm_device(end.id);
    rp_mem* mem = nullptr;
    if (op == RP_OP_EXPOSE && device != nullptr &&
        rp_mem_map(device, exposed, sizeof exposed, RP_MEM_SOURCE, &mem) == RP_OK) {
        request->flags = RP_WR_REMOTE_READ;
        request->segments[request->segment_count++] = {mem, exposed, sizeof exposed};
    } else if (op != RP_OP_REVOKE && rp_buffer_get(device, bytes, &request->buffer) == RP_OK) {
        request->segments[request->segment_count++] = {request->buffer->mem, request->buffer->addr, bytes};
    }
    const rp_status status = rp_post(end.id, request);
    rp_mem_unmap(mem);
    if (status == RP_OK) {
        ++end.requests;
        return;
    }
    rp_buffer_put(request->buffer);
    delete request;
}

void Host::publish(End* end, bool is_open)
{
    const std::lock_guard guard{mutex};
    if (is_open || published == end)
        published = is_open ? end : nullptr;
}

// Any thread. The count goes up first, since the completion may beat the return.
void Host::submit(rp_op op)
{
    const std::lock_guard guard{mutex};
    if (published == nullptr)
        return;
    auto* request = new Request{{.done = on_completion, .op = static_cast<uint16_t>(op)}, published};
    ++published->requests;
    const rp_status status = rp_submit(published->id, request);
    if (status == RP_OK) {
        ++submitted;
        return;
    }
    REQUIRE(status == RP_E_CLOSED);
    --published->requests;
    delete request;
}

void Host::destroy(End*& slot)
{
    End* end = slot;
    slot = nullptr;
    if (end == nullptr)
        return;
    publish(end, false);
    rp_cm_destroy(end->id);
    end->id = nullptr;
    if (end->requests == 0)
        delete end;
}

void Host::act_on_id(End*& end)
{
    if (end == nullptr || (end->is_over && dice(2) == 0)) {
        destroy(end);
        end = new End{this};
        REQUIRE(rp_cm_create(loop, on_cm_event, end, &end->id) == RP_OK);
    }
    rp_status status = RP_OK;
    rp_cm_info info{.size = sizeof info};
    switch (const uint32_t choice = dice(24)) {
    case 0:
        return destroy(end);
    case 1:
        return rp_cm_disconnect(end->id);
    case 2:
        status = rp_cm_reject(end->id, "no", 2);
        break;
    case 3:
        status = rp_cm_accept(end->id, nullptr);
        break;
    case 4:
        status = rp_cm_connect(end->id, nullptr);
        break;
    case 5:
        return REQUIRE(rp_cm_query(end->id, &info) == RP_OK);
    case 6:
    case 7:
        if (rp_cm_hand_over(end->id, other->loop, on_cm_request, other) == RP_OK) {
            delete end;
            end = nullptr;
        }
        return;
    default:
        if (choice < 16)
            return post(*end, choice < 14 ? static_cast<rp_op>(RP_OP_RECEIVE + choice - 8) : RP_OP_RECEIVE);
        status = rp_cm_resolve_addr(end->id, dice(2) == 0 ? &cm_addr : &other->cm_addr, 0);
    }
    REQUIRE(status != RP_E_INVALID && status != RP_E_CONTEXT);
}

void echo(rp_rpc_request* request)
{
    const auto* call = static_cast<const uint32_t*>(request->call);
    const uint32_t head[] = {call[0], htonl(1), call[2]};
    const rp_rpc_message reply{.head = head, .item = call + 3, .head_bytes = sizeof head, .item_bytes = ntohl(call[2])};
    const rp_status status = rp_rpc_reply(request, &reply);
    REQUIRE(status == RP_OK || status == RP_E_CLOSED);
}

void on_rpc_request(void* context, rp_rpc_request* request)
{
    Host& host = *static_cast<Host*>(context);
    if (rp_rpc_request*& place = host.held[host.dice(slots)]; place == nullptr && !host.is_closing && host.dice(8) == 0)
        place = request;
    else
        echo(request);
    host.maybe_act();
}

void on_call_done(rp_rpc_call* done)
{
    Host& host = *static_cast<Host*>(done->context);
    auto* call = static_cast<Call*>(done);
    uint32_t flat[max_bytes / 4 + 4];
    if (call->status == RP_OK) {
        REQUIRE(rp_rpc_flatten(&call->reply, flat, sizeof flat) <= sizeof flat);
        call->check_echo(flat);
    }
    unsigned found = 0;
    for (Call*& place : host.calls) {
        found += place == call;
        place = place == call ? nullptr : place;
    }
    REQUIRE(found == 1);
    delete call;
    host.maybe_act();
}

void Host::act_on_rpc()
{
    rp_rpc_conn*& client = clients[dice(slots)];
    Call*& call = calls[dice(slots)];
    if (rp_rpc_request*& request = held[dice(slots)]; request != nullptr) {
        dice(4) == 0 ? rp_rpc_refuse(request) : echo(request);
        request = nullptr;
    } else if (client == nullptr) {
        const rp_rpc_options options{
            .size = sizeof options, .flags = dice(2), .context = this, .on_event = act_again, .credits = 4};
        REQUIRE(rp_rpc_connect(loop, &other->rpc_addr, &options, &client) == RP_OK);
    } else if (dice(12) == 0) {
        rp_rpc_close(client);
        client = nullptr;
    } else if (call != nullptr) {
        rp_rpc_cancel(call);
    } else {
        call = new Call{dice};
        call->done = on_call_done;
        call->context = this;
        if (rp_rpc_send(client, call) != RP_OK) {
            delete call;
            call = nullptr;
        }
    }
}

// A server echoes. When the run ends, each of its connections follows its client.
void on_9p_request(void*, const rp_p9_event* event)
{
    const uint8_t reply[] = {
        7, 0, 0, 0, static_cast<uint8_t>(event->message_type + 1), static_cast<uint8_t>(event->tag), 0};
    if (event->type == RP_P9_MESSAGE)
        REQUIRE(rp_p9_send(event->conn, reply, sizeof reply, nullptr, 0) != RP_E_INVALID);
    else if (event->type == RP_P9_CLOSED)
        rp_p9_close(event->conn);
}

constexpr rp_p9_options p9_options{.size = sizeof p9_options, .msize = RP_P9_MIN_MSIZE, .depth = 4};

void Host::act_on_9p(rp_p9_conn*& session)
{
    const uint8_t request[] = {7, 0, 0, 0, 116, static_cast<uint8_t>(dice(8)), 0};
    if (session == nullptr) {
        REQUIRE(rp_p9_connect(loop, &other->p9_addr, &p9_options, act_again, this, &session) == RP_OK);
    } else if (dice(8) == 0) {
        rp_p9_close(session);
        session = nullptr;
    } else {
        REQUIRE(rp_p9_send(session, request, sizeof request, nullptr, 0) != RP_E_INVALID);
    }
}

void Host::act()
{
    const uint32_t choice = dice(32);
    if (choice < 18)
        act_on_id(ends[dice(slots)]);
    else if (choice < 25)
        act_on_rpc();
    else if (choice < 28)
        act_on_9p(sessions[dice(slots)]);
    else if (choice == 28)
        rp_timer_start(loop, &timer, dice(patience_ns));
    else if (choice == 29)
        rp_loop_post(other->loop, &other->task);
    else if (choice == 30)
        rp_work_queue(queue, &work, dice(2) * patience_ns);
    else if (dice(4) == 0)
        dice(2) == 0 ? rp_rds_reset(node, nullptr) : rp_rds_cancel(socket, nullptr, 0);
}

template <void (*run)(Host&)>
void on_loop(Host& host)
{
    const auto call = [](void* context) {
        run(*static_cast<Host*>(context));
        return RP_OK;
    };
    REQUIRE(rp_loop_call(host.loop, call, &host) == RP_OK);
}

void act_if_open(Host& host)
{
    if (!host.is_closing)
        host.act();
}

void listen(Host& host)
{
    rp_addr local;
    REQUIRE(rp_addr_parse("127.0.0.1", 0, &local) == RP_OK);
    rp_cm_info cm{.size = sizeof cm};
    REQUIRE(rp_cm_create(host.loop, on_cm_request, &host, &host.listener) == RP_OK);
    REQUIRE(rp_cm_bind(host.listener, &local) == RP_OK && rp_cm_listen(host.listener, 0) == RP_OK);
    REQUIRE(rp_cm_query(host.listener, &cm) == RP_OK);
    host.cm_addr = cm.local;

    const rp_rpc_options rpc{.size = sizeof rpc, .context = &host, .on_request = on_rpc_request, .credits = 8};
    rp_rpc_server_info server{.size = sizeof server};
    REQUIRE(rp_rpc_listen(host.loop, &local, &rpc, &host.rpc_server) == RP_OK);
    REQUIRE(rp_rpc_server_query(host.rpc_server, &server) == RP_OK);
    host.rpc_addr = server.local;
    const rp_rpc_options redial{.size = sizeof redial, .flags = RP_RPC_KEEP_DIALING};
    REQUIRE(rp_rpc_connect(host.loop, &host.rpc_addr, &redial, &host.shared_client) == RP_OK);

    rp_p9_info p9{.size = sizeof p9};
    REQUIRE(rp_p9_listen(host.loop, &local, &p9_options, on_9p_request, &host, &host.p9_listener) == RP_OK);
    REQUIRE(rp_p9_listener_query(host.p9_listener, &p9) == RP_OK);
    host.p9_addr = p9.local;

    const rp_rds_node_options rds{.size = sizeof rds, .window = 8, .local = local};
    const rp_rds_socket_options socket{
        .size = sizeof socket, .port = rds_port, .send_bytes = 4 * max_bytes, .receive_bytes = 4 * max_bytes};
    rp_rds_node_info node{.size = sizeof node};
    REQUIRE(rp_rds_node_create(host.loop, &rds, &host.node) == RP_OK && rp_rds_node_query(host.node, &node) == RP_OK);
    REQUIRE(rp_rds_open(host.node, &socket, &host.socket) == RP_OK);
    host.rds_addr = node.local;
}

void close_clients(Host& host)
{
    host.is_closing = true;
    rp_timer_stop(host.loop, &host.timer);
    for (unsigned slot = 0; slot < slots; ++slot) {
        host.destroy(host.ends[slot]);
        rp_rpc_close(host.clients[slot]);
        rp_p9_close(host.sessions[slot]);
        if (host.held[slot] != nullptr)
            rp_rpc_discard(host.held[slot]);
    }
    rp_rpc_close(host.shared_client);
    rp_rds_close(host.socket);
}

// Returns RP_E_BUSY while a 9P server has yet to hear that its client has gone.
rp_status close_servers(void* context)
{
    Host& host = *static_cast<Host*>(context);
    rp_p9_info p9{.size = sizeof p9};
    if (rp_p9_listener_query(host.p9_listener, &p9) == RP_OK && p9.connections != 0)
        return RP_E_BUSY;
    rp_cm_destroy(host.listener);
    rp_rpc_server_close(host.rpc_server);
    rp_p9_listener_close(host.p9_listener);
    rp_rds_node_destroy(host.node);
    return RP_OK;
}

void call_and_wait(Host& host, Dice& dice)
{
    Call call{dice};
    uint32_t flat[max_bytes / 4 + 4];
    if (rp_rpc_send_wait(host.shared_client, &call, flat, sizeof flat) == RP_OK)
        call.check_echo(flat);
}

// Each byte of a datagram is the low byte of its length.
void send_or_receive(Host& host, Dice& dice)
{
    uint8_t data[max_bytes];
    const uint32_t bytes = 1 + dice(max_bytes);
    memset(data, static_cast<int>(bytes), bytes);
    const rp_rds_message message{
        .size = sizeof message, .port = rds_port, .node = host.other->rds_addr, .data = data, .bytes = bytes};
    rp_rds_datagram got{.size = sizeof got};
    const bool sends = dice(2) == 0;
    const rp_status status = sends ? rp_rds_send_wait(host.socket, &message, patience_ns)
                                   : rp_rds_receive_wait(host.socket, data, sizeof data, 0, &got, patience_ns);
    REQUIRE(status == RP_OK || status == RP_E_TIMEOUT);
    REQUIRE(sends || status != RP_OK || (data[0] == got.bytes % 256 && memcmp(data, data + 1, got.bytes - 1) == 0));
}

struct Caller {
    Host* hosts;
    Dice dice;
    pthread_t thread;
};

void* make_calls(void* context)
{
    Caller& caller = *static_cast<Caller*>(context);
    is_calling = true;
    for (unsigned left = calls_per_thread; left != 0; --left) {
        Host& host = caller.hosts[caller.dice(2)];
        char text[RP_EXPLANATION_BYTES];
        switch (caller.dice(30)) {
        case 0:
            rp_loop_post(host.loop, &host.task);
            break;
        case 1:
            rp_work_queue(host.queue, &host.work, caller.dice(2) * patience_ns);
            break;
        case 2:
            REQUIRE(rp_work_cancel(host.queue, &host.work) != RP_E_CONTEXT);
            break;
        case 3:
            REQUIRE(rp_workqueue_flush(host.queue) == RP_OK);
            break;
        case 4:
            rp_loop_wake(host.loop);
            REQUIRE(rp_counter_value(host.loop, 0) != 0 && *rp_loop_explain(host.loop, RP_E_BAD_KEY, text) != '\0');
            break;
        case 5:
            call_and_wait(host, caller.dice);
            break;
        case 6:
        case 7:
            send_or_receive(host, caller.dice);
            break;
        case 8:
        case 9:
            rp_loop_enter(host.loop, &host.task);
            break;
        case 10:
        case 11:
        case 12:
            host.submit(static_cast<rp_op>(RP_OP_RECEIVE + caller.dice(6)));
            break;
        case 13:
            usleep(caller.dice(2000)); // so that the loops are idle at times
            break;
        default:
            on_loop<act_if_open>(host);
        }
    }
    return nullptr;
}

uint64_t total(const Host (&hosts)[2], const char* counter)
{
    uint32_t index = 0;
    while (strcmp(rp_counter_name(index), counter) != 0)
        ++index;
    return rp_counter_value(hosts[0].loop, index) + rp_counter_value(hosts[1].loop, index);
}

void run_seed()
{
    Host hosts[2]{};
    for (unsigned index = 0; index < 2; ++index) {
        Host& host = hosts[index];
        const rp_loop_options options{.size = sizeof options, .flags = RP_LOOP_BACKGROUND, .provider = "iwarp"};
        host.other = &hosts[1 - index];
        host.dice = {seed * 16 + index};
        rp_task_init(&host.task, act_again, &host);
        rp_timer_init(&host.timer, act_again, &host);
        rp_work_init(
            &host.work, [](void* self) { on_loop<act_if_open>(*static_cast<Host*>(self)); }, &host);
        REQUIRE(rp_loop_create(&options, &host.loop) == RP_OK && rp_workqueue_create(host.loop, &host.queue) == RP_OK);
        on_loop<listen>(host);
    }
    Caller callers[thread_count];
    for (unsigned index = 0; index < thread_count; ++index) {
        callers[index] = {hosts, {seed * 16 + 2 + index}};
        REQUIRE(pthread_create(&callers[index].thread, nullptr, make_calls, &callers[index]) == 0);
    }
    for (const Caller& caller : callers)
        pthread_join(caller.thread, nullptr);

    for (Host& host : hosts)
        on_loop<close_clients>(host);
    printf("seed %lu:", seed);
    for (const char* counter :
         {"loop_entries", "wr_sends", "wr_failures", "rpc_requests", "rds_received", "p9_replies_sent"}) {
        printf(" %s %llu", counter, static_cast<unsigned long long>(total(hosts, counter)));
        REQUIRE(total(hosts, counter) != 0);
    }
    printf(" submitted %u\n", hosts[0].submitted + hosts[1].submitted);
    REQUIRE(hosts[0].submitted + hosts[1].submitted != 0);
    for (Host& host : hosts) {
        REQUIRE(rp_workqueue_destroy(host.queue) == RP_OK);
        while (rp_loop_call(host.loop, close_servers, &host) == RP_E_BUSY)
            usleep(1000);
    }
    for (Host& host : hosts) {
        const rp_status status = rp_loop_destroy(host.loop); // ids were destroyed with Sends under way
        REQUIRE(status == RP_OK || status == RP_E_UNDELIVERED);
        for (const Call* call : host.calls)
            REQUIRE(call == nullptr);
    }
}

} // namespace

int main(int argc, char** argv)
{
    const unsigned long first = argc > 1 ? strtoul(argv[1], nullptr, 0) : 1;
    const unsigned long count = argc > 2 ? strtoul(argv[2], nullptr, 0) : 1;
    signal(SIGALRM, [](int) { broken("it ends before the watchdog fires", __LINE__); });
    for (seed = first; seed < first + count; ++seed) {
        alarm(watchdog_seconds);
        run_seed();
    }
}
