// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/tcp.h"

#include "tools/parse.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/endian/conversion.hpp>
#include <deque>

namespace rp::cli {

namespace asio = boost::asio;
using asio::ip::tcp;
using Error = boost::system::error_code;
// Naming the executor spares the compiler Asio's type-erased one.
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;

namespace {

constexpr size_t prefix_bytes = 4;
constexpr uint32_t last_fragment = 0x80000000;
constexpr size_t staging_bytes = 64 << 10;
// The range that Linux's own RPC client uses.
constexpr uint16_t highest_reserved_port = 1023;
constexpr uint16_t lowest_reserved_port = 665;

tcp::endpoint to_endpoint(const rp_addr& addr)
{
    if (addr.family == RP_IPV4)
        return {asio::ip::address_v4{boost::endian::load_big_u32(addr.ip)}, addr.port};
    return {asio::ip::address_v6{std::to_array(addr.ip), addr.zone}, addr.port};
}

rp_addr to_addr(const tcp::endpoint& endpoint)
{
    asio::ip::address ip = endpoint.address();
    if (ip.is_v6() && ip.to_v6().is_v4_mapped())
        ip = make_address_v4(asio::ip::v4_mapped, ip.to_v6());
    rp_addr addr{.family = static_cast<uint16_t>(ip.is_v4() ? RP_IPV4 : RP_IPV6), .port = endpoint.port()};
    if (ip.is_v4()) {
        std::ranges::copy(ip.to_v4().to_bytes(), addr.ip);
    } else {
        std::ranges::copy(ip.to_v6().to_bytes(), addr.ip);
        addr.zone = static_cast<uint32_t>(ip.to_v6().scope_id());
    }
    return addr;
}

Error open_for(Socket& socket, const tcp::endpoint& peer, bool from_reserved_port)
{
    Error error;
    socket.close(error);
    if (socket.open(peer.protocol(), error) || !from_reserved_port)
        return error;
    for (uint16_t port = highest_reserved_port; port >= lowest_reserved_port; --port) {
        if (socket.bind({peer.protocol(), port}, error) != asio::error::address_in_use)
            break;
    }
    return error;
}

Failure system_failure(const std::string& doing, const Error& error)
{
    const rp_status status = error == asio::error::address_in_use                  ? RP_E_ADDRESS_IN_USE
                             : error == asio::error::access_denied                 ? RP_E_PERMISSION
                             : error == boost::system::errc::address_not_available ? RP_E_ADDRESS_NOT_LOCAL
                                                                                   : RP_E_NO_RESOURCES;
    return {rp_status_name(status), doing + ": " + lower_case(error.message())};
}

} // namespace

struct Reactor::State {
    explicit State(const Loop& rdma) : loop{rdma}, descriptor{context, rp_loop_descriptor(rdma)} {}
    ~State() { descriptor.release(); }

    void watch()
    {
        descriptor.async_wait(asio::posix::descriptor_base::wait_read, [this](const Error& error) {
            if (error)
                return;
            rp_loop_run(loop, 0);
            watch();
        });
    }

    const Loop& loop;
    asio::io_context context{1};
    asio::posix::basic_stream_descriptor<Executor> descriptor;
};

Reactor::Reactor(const Loop& loop) : state{std::make_unique<State>(loop)}
{
    state->watch();
}

Reactor::~Reactor() = default;

void Reactor::run_until(const std::function<bool()>& done)
{
    while (!done())
        state->context.run_one();
}

// Each pending operation holds a reference, so the state outlives the Stream that closed it.
struct Stream::State : std::enable_shared_from_this<State> {
    struct Outgoing {
        uint8_t prefix[prefix_bytes];
        size_t prefix_left;
        Message message;
        size_t message_sent;
        std::function<void()> on_sent;
    };

    explicit State(Socket&& opened) : socket{std::move(opened)} {}

    void dial(size_t index)
    {
        const tcp::endpoint peer = to_endpoint(peers[index]);
        auto settle = [self = shared_from_this(), index](const Error& error) {
            if (self->closed)
                return;
            if (!error)
                self->on_connected();
            else if (index + 1 < self->peers.size())
                self->dial(index + 1);
            else
                self->end(system_failure("cannot reach tcp://" + format_address(self->peers[0]), error).message);
        };
        if (const Error error = open_for(socket, peer, from_reserved_port))
            post(socket.get_executor(), [settle, error] { settle(error); });
        else
            socket.async_connect(peer, settle);
    }

    void on_connected()
    {
        Error ignored; // a peer that is already gone shows at the first read
        socket.set_option(tcp::no_delay{true}, ignored);
        socket.set_option(asio::socket_base::keep_alive{true}, ignored);
        connected = true;
        resume_reading();
        write();
    }

    void end(const std::string& problem)
    {
        at_end = true;
        if (!closed)
            reader.on_end(problem);
        closed = closed || !problem.empty();
    }

    void resume_reading()
    {
        if (connected && !paused && !at_end && !std::exchange(reading, true))
            post(socket.get_executor(), [self = shared_from_this()] { self->deliver(); });
    }

    // Passes on the messages that have arrived, and then reads more.
    void deliver()
    {
        while (!closed && !paused && !at_end && take_staged()) {
        }
        reading = !closed && !paused && !at_end;
        if (!reading)
            return;
        staging.erase(staging.begin(), staging.begin() + static_cast<ptrdiff_t>(std::exchange(consumed, 0)));
        const size_t kept = staging.size();
        staging.resize(staging_bytes);
        socket.async_read_some(
            asio::buffer(staging) + kept, [self = shared_from_this(), kept](Error error, size_t got) {
                self->staging.resize(kept + got);
                if (!error)
                    return self->deliver();
                const bool between_messages = kept == 0 && self->fragment_left == 0 && self->incoming.empty();
                if (error != asio::error::eof)
                    self->end(lower_case(error.message()));
                else
                    self->end(between_messages ? "" : "the TCP peer closed in the middle of a message");
            });
    }

    // Takes a prefix or a run of a fragment. False when the staged bytes are too few for either.
    bool take_staged()
    {
        const std::span<const uint8_t> staged = std::span{staging}.subspan(consumed);
        if (staged.size() < (fragment_left == 0 ? prefix_bytes : 1))
            return false;
        if (fragment_left == 0) {
            if (!begin_fragment(staged.data()))
                return false;
        } else {
            const size_t taken = std::min(fragment_left, staged.size());
            incoming.insert(incoming.end(), staged.data(), staged.data() + taken);
            consumed += taken;
            fragment_left -= taken;
        }
        if (fragment_left == 0 && is_last)
            reader.on_message(std::exchange(incoming, {}));
        return true;
    }

    bool begin_fragment(const uint8_t* prefix)
    {
        if (reader.framing == Framing::record_marking) {
            const uint32_t mark = boost::endian::load_big_u32(prefix);
            is_last = (mark & last_fragment) != 0;
            fragment_left = mark & ~last_fragment;
            consumed += prefix_bytes;
        } else {
            is_last = true;
            fragment_left = std::max<size_t>(boost::endian::load_little_u32(prefix), prefix_bytes);
        }
        if (fragment_left > reader.max_bytes - incoming.size()) {
            end("the TCP peer sent a message of more than " + format_size(reader.max_bytes));
            return false;
        }
        if (incoming.empty())
            incoming.reserve(fragment_left);
        return true;
    }

    void write()
    {
        if (!connected || closed || outgoing.empty() || std::exchange(writing, true))
            return;
        const Outgoing& next = outgoing.front();
        const std::array<asio::const_buffer, 2> parts{asio::buffer(next.prefix) + (prefix_bytes - next.prefix_left),
                                                      asio::buffer(next.message) + next.message_sent};
        socket.async_write_some(parts, [self = shared_from_this()](const Error& error, size_t sent) {
            self->writing = false;
            if (error)
                self->end(lower_case(error.message()));
            else if (!self->closed)
                self->on_written(sent);
        });
    }

    void on_written(size_t sent)
    {
        Outgoing& next = outgoing.front();
        const size_t of_prefix = std::min(sent, next.prefix_left);
        next.prefix_left -= of_prefix;
        next.message_sent += sent - of_prefix;
        if (next.prefix_left == 0 && next.message_sent == next.message.size()) {
            const std::function<void()> on_sent = std::move(next.on_sent);
            outgoing.pop_front();
            if (on_sent)
                on_sent();
        }
        write();
    }

    Socket socket;
    std::vector<rp_addr> peers;
    bool from_reserved_port = false;
    Reader reader{};
    bool connected = false;
    bool closed = false; // no handler may run
    bool paused = false;
    bool at_end = false;
    bool reading = false;
    bool writing = false;

    Message staging;
    size_t consumed = 0;
    Message incoming;
    size_t fragment_left = 0;
    bool is_last = false;
    std::deque<Outgoing> outgoing;
};

Stream::Stream(std::shared_ptr<State> state) : state_{std::move(state)}
{
}

Stream::Stream(Reactor& reactor, const std::vector<rp_addr>& peers, bool from_reserved_port)
    : state_{std::make_shared<State>(Socket{reactor.state->context})}
{
    state_->peers = peers;
    state_->from_reserved_port = from_reserved_port;
}

Stream::~Stream()
{
    if (state_ == nullptr)
        return;
    Error ignored;
    state_->closed = true;
    state_->socket.close(ignored);
}

void Stream::start(Reader reader)
{
    state_->reader = std::move(reader);
    if (state_->peers.empty())
        state_->on_connected();
    else
        state_->dial(0);
}

void Stream::pause(bool paused)
{
    state_->paused = paused;
    state_->resume_reading();
}

void Stream::send(Message message, std::function<void()> on_sent)
{
    const auto bytes = static_cast<uint32_t>(message.size());
    const bool is_marked = state_->reader.framing == Framing::record_marking;
    state_->outgoing.push_back({{}, is_marked ? prefix_bytes : 0, std::move(message), 0, std::move(on_sent)});
    boost::endian::store_big_u32(state_->outgoing.back().prefix, last_fragment | bytes);
    state_->write();
}

struct Acceptor::State : std::enable_shared_from_this<State> {
    State(asio::io_context& context, Handler handler) : acceptor{context}, rest{context}, on_accept{std::move(handler)}
    {
    }

    Error listen(const tcp::endpoint& local)
    {
        Error error;
        acceptor.close(error);
        const bool failed = acceptor.open(local.protocol(), error) ||
                            acceptor.set_option(asio::socket_base::reuse_address{true}, error) ||
                            (local.address().is_v6() && acceptor.set_option(asio::ip::v6_only{false}, error)) ||
                            acceptor.bind(local, error);
        return failed ? error : acceptor.listen(asio::socket_base::max_listen_connections, error);
    }

    void accept()
    {
        acceptor.async_accept(peer, [self = shared_from_this()](const Error& error, Socket socket) {
            if (!self->acceptor.is_open())
                return;
            if (error)
                return self->accept_later();
            self->on_accept(Stream{std::make_shared<Stream::State>(std::move(socket))}, to_addr(self->peer));
            self->accept();
        });
    }

    // Out of descriptors, most likely: trying again at once would spin.
    void accept_later()
    {
        rest.expires_after(std::chrono::milliseconds{100});
        rest.async_wait([self = shared_from_this()](const Error&) { self->accept(); });
    }

    asio::basic_socket_acceptor<tcp, Executor> acceptor;
    asio::basic_waitable_timer<std::chrono::steady_clock, asio::wait_traits<std::chrono::steady_clock>, Executor> rest;
    Handler on_accept;
    tcp::endpoint peer;
};

Acceptor::Acceptor(Reactor& reactor, const std::vector<rp_addr>& addresses, Handler on_accept)
    : state_{std::make_shared<State>(reactor.state->context, std::move(on_accept))}
{
    Error error;
    for (const rp_addr& addr : addresses) {
        error = state_->listen(to_endpoint(addr));
        if (error != boost::system::errc::address_not_available)
            break;
    }
    if (error)
        throw system_failure("cannot listen on " + format_address(addresses.front()), error);
    state_->accept();
}

Acceptor::~Acceptor()
{
    Error ignored;
    state_->acceptor.close(ignored);
}

rp_addr Acceptor::local() const
{
    return to_addr(state_->acceptor.local_endpoint());
}

void check_reserved_ports(Reactor& reactor, const rp_addr& peer)
{
    Socket socket{reactor.state->context};
    if (const Error error = open_for(socket, to_endpoint(peer), true))
        throw system_failure("--reserved-port needs root, or the right to bind ports below 1024", error);
}

} // namespace rp::cli
