// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "bench/echoes.h"

#include "core/util/callbacks.h"
#include "core/util/xdr.h"
#include "examples/block/block.h"
#include "rdmaport/p9.h"
#include "rdmaport/rds.h"
#include "rdmaport/rpc.h"

#include <stdexcept>

namespace rp::load {
namespace {

constexpr rp_addr loopback{.family = RP_IPV4, .ip = {127, 0, 0, 1}};

void require(rp_status status)
{
    if (status != RP_OK)
        throw std::runtime_error{rp_status_message(status)};
}

class RpcEchoes : public Echoes {
public:
    explicit RpcEchoes(const Shape& shape) : Echoes{shape}, slots_(shape.depth)
    {
        const uint32_t credits = std::min<uint32_t>(2 * shape.depth, RP_RPC_MAX_CREDITS);
        const rp_rpc_options options{.size = sizeof options, .context = this, .credits = credits};
        rp_rpc_options serving = options;
        serving.on_request = method<&RpcEchoes::answer>;
        rp_rpc_server_info info{.size = sizeof info};
        require(rp_rpc_listen(server_, &loopback, &serving, &listener_));
        require(rp_rpc_server_query(listener_, &info));
        require(rp_rpc_connect(client_, &info.local, &options, &conn_));
        for (Slot& slot : slots_) {
            slot.result.resize(round_up(shape.bytes, 4U));
            send(slot);
        }
    }

    ~RpcEchoes() override
    {
        rp_rpc_close(std::exchange(conn_, nullptr));
        rp_rpc_server_close(listener_);
        destroy_loops();
    }

private:
    static constexpr uint32_t call_bytes = 40;
    static constexpr uint32_t reply_bytes = 24;

    struct Slot : rp_rpc_call {
        uint8_t head[call_bytes + 4];
        std::vector<uint8_t> result;
    };

    // Both heads end in the item's length, if there is an item.
    rp_rpc_message frame(uint8_t* head, uint32_t head_bytes, uint32_t xid, uint32_t direction, const void* item) const
    {
        boost::endian::store_big_u32(head, xid);
        boost::endian::store_big_u32(head + 4, direction);
        boost::endian::store_big_u32(head + head_bytes, shape_.bytes);
        return {head, item, nullptr, head_bytes + (shape_.bytes != 0 ? 4 : 0), shape_.bytes};
    }

    void send(Slot& slot)
    {
        slot.done = [](rp_rpc_call* call) { static_cast<RpcEchoes*>(call->context)->on_done(*call); };
        slot.context = this;
        slot.message = frame(slot.head, call_bytes, ++xid_, 0, payload_.data());
        slot.max_result_bytes = shape_.bytes;
        slot.rp_rpc_call::result = slot.result.data();
        expect_ok(rp_rpc_send(conn_, &slot));
    }

    void answer(rp_rpc_request* request)
    {
        uint8_t head[reply_bytes + 4]{};
        const auto* item = static_cast<const uint8_t*>(request->call) + call_bytes + 4;
        const rp_rpc_message reply = frame(head, reply_bytes, request->xid, 1, item);
        expect_ok(rp_rpc_reply(request, &reply));
    }

    void on_done(rp_rpc_call& call)
    {
        if (conn_ == nullptr)
            return;
        expect_ok(call.status);
        expect(call.reply.head_bytes + call.reply.item_bytes >= reply_bytes + shape_.bytes, "a short reply");
        ++returned_;
        send(static_cast<Slot&>(call));
    }

    std::vector<Slot> slots_;
    rp_rpc_server* listener_ = nullptr;
    rp_rpc_conn* conn_ = nullptr;
    uint32_t xid_ = 0;
};

// Each socket of the client talks to the server's socket on the same port.
class RdsEchoes : public Echoes {
public:
    explicit RdsEchoes(const Shape& shape) : Echoes{shape}
    {
        const rp_rds_node_options options{.size = sizeof options, .local = loopback};
        rp_rds_node_info info{.size = sizeof info};
        require(rp_rds_node_create(server_, &options, &server_node_));
        require(rp_rds_node_create(client_, &options, &client_node_));
        require(rp_rds_node_query(server_node_, &info));
        server_addr_ = info.local;
        for (uint32_t index = 0; index < shape.sockets; ++index) {
            open(server_node_, index, method<&RdsEchoes::on_requests>);
            sockets_.push_back(open(client_node_, index, method<&RdsEchoes::on_echoes>));
        }
        for (uint32_t left = shape.depth; left != 0; --left)
            send_next();
    }

    ~RdsEchoes() override
    {
        rp_rds_node_destroy(client_node_);
        rp_rds_node_destroy(server_node_);
        destroy_loops();
    }

private:
    static constexpr uint32_t first_port = 2;

    rp_rds_socket* open(rp_rds_node* node, uint32_t index, rp_rds_handler* handler)
    {
        const rp_rds_socket_options options{
            .size = sizeof options, .port = first_port + index, .handler = handler, .context = this};
        rp_rds_socket* socket = nullptr;
        require(rp_rds_open(node, &options, &socket));
        return socket;
    }

    void send(rp_rds_socket* socket, const rp_addr& node, uint32_t port)
    {
        const rp_rds_message message{
            .size = sizeof message, .port = port, .node = node, .data = payload_.data(), .bytes = payload_.size()};
        expect_ok(rp_rds_send(socket, &message));
    }

    void send_next()
    {
        next_ = (next_ + 1) % shape_.sockets;
        send(sockets_[next_], server_addr_, first_port + next_);
    }

    bool receive(rp_rds_socket* socket, rp_rds_datagram& datagram)
    {
        return rp_rds_receive(socket, payload_.data(), payload_.size(), 0, &datagram) == RP_OK;
    }

    void on_requests(const rp_rds_event* event)
    {
        for (rp_rds_datagram datagram{.size = sizeof datagram}; receive(event->socket, datagram);)
            send(event->socket, datagram.node, datagram.port);
    }

    void on_echoes(const rp_rds_event* event)
    {
        for (rp_rds_datagram datagram{.size = sizeof datagram}; receive(event->socket, datagram); ++returned_) {
            expect(datagram.full_bytes == shape_.bytes, "an echo of another length");
            send_next();
        }
    }

    rp_rds_node* client_node_ = nullptr;
    rp_rds_node* server_node_ = nullptr;
    rp_addr server_addr_{};
    std::vector<rp_rds_socket*> sockets_;
    uint32_t next_ = 0;
};

class NinePEchoes : public Echoes {
public:
    explicit NinePEchoes(const Shape& shape) : Echoes{shape}
    {
        const rp_p9_options options{.size = sizeof options, .depth = shape.depth + 1};
        rp_p9_info info{.size = sizeof info};
        require(rp_p9_listen(server_, &loopback, &options, method<&NinePEchoes::on_server_event>, this, &listener_));
        require(rp_p9_listener_query(listener_, &info));
        require(rp_p9_connect(client_, &info.local, &options, method<&NinePEchoes::on_client_event>, this, &conn_));
    }

    ~NinePEchoes() override
    {
        rp_p9_close(conn_);
        rp_p9_close(accepted_);
        rp_p9_listener_close(listener_);
        destroy_loops();
    }

private:
    static constexpr uint8_t t_write = 118;

    void send(rp_p9_conn* conn, uint8_t type, uint16_t tag)
    {
        uint8_t head[RP_P9_HEADER_BYTES];
        boost::endian::store_little_u32(head, sizeof head + shape_.bytes);
        head[4] = type;
        boost::endian::store_little_u16(head + 5, tag);
        expect_ok(rp_p9_send(conn, head, sizeof head, payload_.data(), shape_.bytes));
    }

    void on_server_event(const rp_p9_event* event)
    {
        expect(event->type != RP_P9_CLOSED, "the server's connection closed");
        if (event->type == RP_P9_CONNECTED)
            accepted_ = event->conn;
        else if (event->type == RP_P9_MESSAGE)
            send(event->conn, t_write + 1, event->tag);
    }

    void on_client_event(const rp_p9_event* event)
    {
        expect(event->type != RP_P9_CLOSED, "the client's connection closed");
        for (uint32_t tag = 0; event->type == RP_P9_CONNECTED && tag < shape_.depth; ++tag)
            send(conn_, t_write, static_cast<uint16_t>(tag));
        if (event->type == RP_P9_MESSAGE) {
            ++returned_;
            send(conn_, t_write, event->tag);
        }
    }

    rp_p9_listener* listener_ = nullptr;
    rp_p9_conn* conn_ = nullptr;
    rp_p9_conn* accepted_ = nullptr;
};

// Each command writes every other page of its memory to a RAM disk, reads them back, and so on.
class BlockEchoes : public Echoes {
public:
    explicit BlockEchoes(const Shape& shape) : Echoes{shape}, commands_(shape.depth)
    {
        block_initiator_options options{.target = loopback};
        require(block_serve_ramdisk(server_, &options.target, shape.bytes, &target_));
        require(block_initiator_open(client_, &options, method<&BlockEchoes::on_ready>, this, &initiator_));
    }

    ~BlockEchoes() override
    {
        if (is_ready_)
            block_initiator_close(std::exchange(initiator_, nullptr));
        block_target_close(target_);
        destroy_loops();
    }

private:
    static constexpr size_t page_bytes = 4096;

    struct Command : block_command {
        std::vector<uint8_t> memory;
        std::vector<rp_extent> extents;
    };

    void on_ready(rp_status status)
    {
        expect_ok(status);
        is_ready_ = status == RP_OK;
        if (!is_ready_)
            return;
        for (Command& command : commands_) {
            command.memory.resize(2 * size_t{shape_.bytes} + page_bytes);
            uint8_t* first = command.memory.data() + -reinterpret_cast<uintptr_t>(command.memory.data()) % page_bytes;
            for (size_t at = 0; at < shape_.bytes; at += page_bytes)
                command.extents.push_back({first + 2 * at, std::min(page_bytes, shape_.bytes - at)});
            expect_ok(rp_pages_from_extents(&command.data, command.extents.data(), command.extents.size()));
            command.done = [](block_command* done) { static_cast<BlockEchoes*>(done->context)->on_done(*done); };
            command.context = this;
            command.op = BLOCK_WRITE;
            block_submit(initiator_, &command);
        }
    }

    void on_done(block_command& command)
    {
        if (initiator_ == nullptr)
            return;
        expect_ok(command.status);
        returned_ += command.op == BLOCK_READ ? 1 : 0;
        command.op = command.op == BLOCK_READ ? BLOCK_WRITE : BLOCK_READ;
        block_submit(initiator_, &command);
    }

    std::vector<Command> commands_;
    block_target* target_ = nullptr;
    block_initiator* initiator_ = nullptr;
    bool is_ready_ = false;
};

} // namespace

std::unique_ptr<Echoes> Echoes::make(const Shape& shape)
{
    if (shape.depth == 0 || shape.sockets == 0)
        throw std::invalid_argument{"the depth and the sockets must be at least 1"};
    if (shape.protocol == "rpc")
        return std::make_unique<RpcEchoes>(shape);
    if (shape.protocol == "rds")
        return std::make_unique<RdsEchoes>(shape);
    if (shape.protocol == "9p")
        return std::make_unique<NinePEchoes>(shape);
    if (shape.protocol == "block")
        return std::make_unique<BlockEchoes>(shape);
    throw std::invalid_argument{"the protocol must be rpc, rds, 9p or block"};
}

Echoes::Echoes(const Shape& shape) : shape_{shape}, payload_(shape.bytes)
{
    client_ = make_loop();
    server_ = make_loop();
}

Echoes::~Echoes()
{
    destroy_loops();
}

rp_loop* Echoes::make_loop()
{
    os_env* env = nullptr;
    require(os_env_create(&env));
    meter_ = {*env->ops, env->ops, &usage_};
    meter_.alloc = [](os_env* metered, size_t bytes, os_memory kind) {
        const auto* meter = static_cast<const Meter*>(metered->ops);
        ++meter->usage->allocations;
        meter->usage->bytes += bytes;
        return meter->real->alloc(metered, bytes, kind);
    };
    meter_.free = [](os_env* metered, void* block, size_t bytes, os_memory kind) {
        const auto* meter = static_cast<const Meter*>(metered->ops);
        meter->usage->bytes -= bytes;
        meter->real->free(metered, block, bytes, kind);
    };
    env->ops = &meter_;
    const rp_loop_options options{.size = sizeof options, .provider = "iwarp"};
    rp_loop* loop = nullptr;
    require(core_loop_create(env, os_providers(), &options, &loop));
    return loop;
}

void Echoes::destroy_loops()
{
    for (rp_loop** loop : {&client_, &server_}) {
        if (*loop != nullptr)
            rp_loop_destroy(std::exchange(*loop, nullptr));
    }
}

void Echoes::expect(bool condition, const char* what)
{
    if (!condition && failure_ == nullptr)
        failure_ = what;
}

void Echoes::run(uint64_t count)
{
    const uint64_t deadline_ns = rp_clock_ns() + 120 * RP_SECOND; // only turns a hang into a failure
    for (const uint64_t goal = returned_ + count; returned_ < goal; usage_.turns += 2) {
        rp_loop_run(client_, 0);
        rp_loop_run(server_, 0);
        expect(rp_clock_ns() < deadline_ns, "the echoes have stopped");
        if (failure_ != nullptr)
            throw std::runtime_error{failure_};
    }
}

} // namespace rp::load
