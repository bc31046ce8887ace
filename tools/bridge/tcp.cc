// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/tcp.h"

#include "tools/bridge/sockets.h"
#include "tools/common/parse.h"

// One thread runs each context, so its handlers need no fences, which ThreadSanitizer could not follow.
#define BOOST_ASIO_DISABLE_FENCED_BLOCK
#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/endian/conversion.hpp>
#include <deque>
#include <optional>
#include <sys/epoll.h>

namespace rp::cli {

namespace asio = boost::asio;
using asio::ip::tcp;
using Error = boost::system::error_code;
// Naming the executor spares the compiler Asio's type-erased one.
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;
using Clock = std::chrono::steady_clock;
using Alarm = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;
using Descriptor = asio::posix::basic_stream_descriptor<Executor>;

namespace {

constexpr size_t staging_bytes = 64 << 10;
// No event says that the peer has acknowledged everything, so a stream that is finishing looks this often.
constexpr std::chrono::milliseconds finishing_interval{250};
constexpr int looks_per_timeout = 8;
constexpr unsigned max_last_handlers = 4096;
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

Error system_error_of(int number)
{
    return {number, boost::system::system_category()};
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
    explicit State(const Loop& rdma) : loop{rdma}, descriptor{context, rp_loop_descriptor(rdma)}, hangups{context}
    {
        const int epoll = epoll_create1(EPOLL_CLOEXEC);
        if (epoll < 0)
            throw system_failure("cannot watch sockets", system_error_of(errno));
        hangups.assign(epoll);
    }

    ~State() { descriptor.release(); }

    void watch(Descriptor& watched, void (State::*on_readable)())
    {
        watched.async_wait(Descriptor::wait_read, [this, &watched, on_readable](const Error& error) {
            if (error)
                return;
            (this->*on_readable)();
            watch(watched, on_readable);
        });
    }

    void turn_loop() { rp_loop_run(loop, 0); }

    // Closing the socket ends the watch.
    void watch_for_hangup(Socket& socket, std::function<void()>& on_hangup)
    {
        epoll_event event{.events = EPOLLRDHUP | EPOLLONESHOT, .data = {.ptr = &on_hangup}};
        epoll_ctl(hangups.native_handle(), EPOLL_CTL_ADD, socket.native_handle(), &event);
    }

    // One at a time, since a handler may close other sockets.
    void report_hangups()
    {
        for (epoll_event event{}; epoll_wait(hangups.native_handle(), &event, 1, 0) == 1;)
            (*static_cast<std::function<void()>*>(event.data.ptr))();
    }

    const Loop& loop;
    asio::io_context context{1};
    Descriptor descriptor;
    Descriptor hangups; // an epoll of its own, since Asio cannot wait for a FIN behind unread input
};

Reactor::Reactor(const Loop& loop)
try : state{std::make_unique<State>(loop)} {
    state->watch(state->descriptor, &State::turn_loop);
    state->watch(state->hangups, &State::report_hangups);
} catch (const boost::system::system_error& error) {
    throw system_failure("cannot watch sockets", error.code());
}

Reactor::~Reactor() = default;

void Reactor::run_until(const std::function<bool()>& done)
{
    while (!done())
        state->context.run_one();
    // A write that has already succeeded must not pass for a message that was left unsent.
    for (unsigned left = max_last_handlers; left != 0 && state->context.poll_one() != 0;)
        --left;
}

// Each pending operation holds a reference, so the state outlives the Stream that closed it.
struct Stream::State : std::enable_shared_from_this<State> {
    enum class Phase {
        connecting, // or not yet started
        open,
        over,   // the socket is closed
        closed, // and no handler may run
    };
    enum class Input { idle, reading, ended };
    enum class Output { idle, writing, ended };

    struct Outgoing {
        uint8_t prefix[prefix_bytes];
        size_t prefix_left;
        Message message;
        size_t message_sent;

        size_t memory() const { return sizeof *this + message.size(); }
    };

    State(Reactor& owner, Socket&& opened) : reactor{owner}, socket{std::move(opened)}, alarm{socket.get_executor()} {}

    // Replaces the earlier one.
    void set_alarm(Clock::duration delay)
    {
        alarm.expires_after(delay);
        alarm.async_wait([self = shared_from_this()](const Error& error) {
            if (!error && self->alarm.expiry() <= Clock::now())
                self->on_alarm();
        });
    }

    void on_alarm()
    {
        Error ignored;
        if (phase == Phase::connecting)
            socket.cancel(ignored);
        else if (phase == Phase::open)
            look();
        else if (phase == Phase::over && on_finished)
            on_finished(false); // on_end has told of the break
    }

    void dial(size_t index, const std::string& earlier_problems)
    {
        const tcp::endpoint peer = to_endpoint(peers[index]);
        auto settle = [self = shared_from_this(), index, earlier_problems](const Error& error) {
            if (self->phase != Phase::connecting)
                return;
            if (!error)
                return self->on_connected();
            const Error cause = error == asio::error::operation_aborted ? Error{asio::error::timed_out} : error;
            const std::string problems =
                earlier_problems + system_failure("tcp://" + format_address(self->peers[index]), cause).message;
            if (index + 1 < self->peers.size())
                self->dial(index + 1, problems + "; ");
            else
                self->end(End::failed, "cannot reach " + problems);
        };
        set_alarm(timeout / static_cast<int>(peers.size()));
        if (const Error error = open_for(socket, peer, from_reserved_port))
            post(socket.get_executor(), [settle, error] { settle(error); });
        else
            socket.async_connect(peer, settle);
    }

    void on_connected()
    {
        phase = Phase::open;
        set_socket_options(socket.native_handle(), timeout.count());
        reactor.state->watch_for_hangup(socket, on_hangup);
        look_later();
        // For the times when no read is pending.
        socket.async_wait(Socket::wait_error, [self = shared_from_this()](const Error&) {
            if (self->phase == Phase::open)
                self->on_error(system_error_of(take_socket_error(self->socket.native_handle())));
        });
        resume_reading();
        write();
    }

    void look_later() { set_alarm(on_finished ? finishing_interval : timeout / looks_per_timeout); }

    // A host is dead if two looks in a row find it owing an answer, since one may fall between a probe and its answer.
    void look()
    {
        const bool was_suspect =
            std::exchange(is_suspect, is_unanswered(socket.native_handle(), timeout.count() / 4 * 3));
        if (was_suspect && is_suspect)
            return end(End::failed, "its host has stopped answering");
        look_later();
        if (!on_finished)
            return;
        // Some systems drop even acknowledged input at a reset, so the peer has a while to read it and close.
        if (output != Output::ended || delivered_position() != sent_position)
            linger_until = Clock::now() + timeout;
        else if (input == Input::ended || Clock::now() >= linger_until)
            return end(End::eof, "");
        on_error(system_error_of(take_socket_error(socket.native_handle())));
    }

    uint64_t delivered_position()
    {
        if (phase != Phase::open || delivered == written)
            return delivered;
        // The system may hold a write that `written` does not count yet.
        const uint64_t left = unacknowledged_bytes(socket.native_handle());
        delivered = std::clamp(written + fins_written - std::min(left, written + fins_written), delivered, written);
        return delivered;
    }

    // What arrived before the error can still be read, so the reader reports it if there is one.
    void on_error(const Error& error)
    {
        if (!first_error)
            first_error = error;
        if (!first_error || input == Input::reading)
            return;
        const bool is_reset = first_error == asio::error::connection_reset || first_error == asio::error::broken_pipe;
        end(is_reset ? End::reset : End::failed, lower_case(first_error.message()));
    }

    void end(End how, const std::string& problem)
    {
        close(Phase::over);
        outgoing.clear();
        unsent_bytes = 0;
        if (on_finished)
            on_finished(delivered != sent_position);
        else
            handlers.on_end(how, problem);
    }

    void close(Phase next)
    {
        Error ignored;
        delivered_position();
        phase = next;
        socket.close(ignored);
        alarm.cancel();
    }

    void resume_reading()
    {
        if (phase != Phase::open || paused || input != Input::idle)
            return;
        input = Input::reading;
        post(socket.get_executor(), [self = shared_from_this()] { self->deliver(); });
    }

    std::string explain_too_big() const
    {
        const std::string ours = framing == Framing::record_marking ? "ONC RPC" : "9P";
        if (const char* other = deframer->likely_protocol())
            return std::string{"the peer seems to speak "} + other + ", not " + ours;
        return "a message of more than " + format_size(max_bytes) + ", or something that is not " + ours;
    }

    // Passes on the messages that have arrived, and then reads more.
    void deliver()
    {
        while (phase == Phase::open && !paused && !on_finished && !staged.empty()) {
            const Deframer::Outcome outcome = deframer->feed(staged);
            if (outcome == Deframer::Outcome::whole) {
                handlers.on_message(deframer->take());
            } else if (outcome == Deframer::Outcome::too_big) {
                paused = true;
                handlers.on_end(End::failed, explain_too_big());
            }
        }
        if (phase != Phase::open)
            return;
        if (paused) {
            input = Input::idle;
            return on_error({});
        }
        socket.async_read_some(asio::buffer(staging), [self = shared_from_this()](const Error& error, size_t got) {
            if (self->phase != Phase::open)
                return;
            self->staged = std::span{self->staging}.first(got);
            if (error)
                self->on_input_ended(error);
            else
                self->deliver();
        });
    }

    void on_input_ended(const Error& error)
    {
        input = Input::ended;
        if (first_error || error != asio::error::eof)
            return on_error(error);
        if (on_finished)
            return set_alarm({});
        handlers.on_end(End::eof, deframer->is_between_messages() ? "" : "closed in the middle of a message");
    }

    void write()
    {
        if (phase != Phase::open || output != Output::idle)
            return;
        if (outgoing.empty()) {
            if (is_shut_down)
                end_output({});
            return;
        }
        output = Output::writing;
        const Outgoing& next = outgoing.front();
        const std::array<asio::const_buffer, 2> parts{asio::buffer(next.prefix) + (prefix_bytes - next.prefix_left),
                                                      asio::buffer(next.message) + next.message_sent};
        socket.async_write_some(parts, [self = shared_from_this()](const Error& error, size_t sent) {
            if (self->phase != Phase::open)
                return;
            if (error)
                self->end_output(error);
            else
                self->on_written(sent);
        });
    }

    void on_written(size_t sent)
    {
        Outgoing& next = outgoing.front();
        const size_t of_prefix = std::min(sent, next.prefix_left);
        next.prefix_left -= of_prefix;
        next.message_sent += sent - of_prefix;
        written += sent;
        output = Output::idle;
        if (next.prefix_left == 0 && next.message_sent == next.message.size()) {
            unsent_bytes -= next.memory();
            outgoing.pop_front();
            if (!on_finished)
                handlers.on_sent();
        }
        write();
    }

    void end_output(const Error& error)
    {
        Error refusal;
        output = Output::ended;
        fins_written = socket.shutdown(Socket::shutdown_send, refusal) ? 0 : 1;
        if (on_finished)
            set_alarm({});
        if (error)
            on_error(error);
    }

    Reactor& reactor;
    Socket socket;
    Alarm alarm;
    std::vector<rp_addr> peers; // none if the socket was accepted
    bool from_reserved_port = false;
    Framing framing{};
    size_t max_bytes = 0;
    std::chrono::nanoseconds timeout{};
    Handlers handlers;
    std::function<void()> on_hangup = [this] { on_finished ? void() : handlers.on_hangup(); };
    std::function<void(bool)> on_finished;
    Phase phase = Phase::connecting;
    Error first_error;
    bool is_suspect = false;
    Clock::time_point linger_until;

    Input input = Input::idle;
    bool paused = false;
    Message staging = Message(staging_bytes);
    std::span<const uint8_t> staged;
    std::optional<Deframer> deframer; // from start() on

    Output output = Output::idle;
    bool is_shut_down = false;
    std::deque<Outgoing> outgoing;
    size_t unsent_bytes = 0;
    uint64_t sent_position = 0; // also counts what a broken stream dropped, which is thus never delivered
    uint64_t written = 0;
    uint64_t fins_written = 0;
    uint64_t delivered = 0; // when we last asked
};

Stream::Stream(std::shared_ptr<State> state) : state_{std::move(state)}
{
}

Stream::Stream(Reactor& reactor, const std::vector<rp_addr>& peers, bool from_reserved_port)
    : state_{std::make_shared<State>(reactor, Socket{reactor.state->context})}
{
    state_->peers = peers;
    state_->from_reserved_port = from_reserved_port;
}

void Stream::start(Framing framing, size_t max_bytes, uint64_t timeout_ns, Handlers handlers)
{
    state_->timeout = std::chrono::nanoseconds{timeout_ns};
    state_->framing = framing;
    state_->max_bytes = max_bytes;
    state_->deframer = Deframer{framing, max_bytes};
    state_->handlers = std::move(handlers);
    if (state_->peers.empty())
        state_->on_connected();
    else
        state_->dial(0, "");
}

void Stream::pause(bool paused)
{
    state_->paused = paused;
    state_->resume_reading();
}

void Stream::send(Message message)
{
    if (state_->is_shut_down)
        return;
    const auto bytes = static_cast<uint32_t>(message.size());
    const bool is_marked = state_->framing == Framing::record_marking;
    state_->sent_position += bytes + (is_marked ? prefix_bytes : 0);
    if (state_->phase > State::Phase::open || state_->output == State::Output::ended)
        return;
    state_->outgoing.push_back({{}, is_marked ? prefix_bytes : 0, std::move(message), 0});
    boost::endian::store_big_u32(state_->outgoing.back().prefix, last_fragment | bytes);
    state_->unsent_bytes += state_->outgoing.back().memory();
    state_->write();
}

size_t Stream::unsent_bytes() const
{
    return state_->unsent_bytes;
}

uint64_t Stream::sent_position() const
{
    return state_->sent_position;
}

uint64_t Stream::delivered_position() const
{
    return state_->delivered_position();
}

void Stream::shutdown()
{
    state_->is_shut_down = true;
    state_->write();
}

void Stream::finish(std::function<void(bool)> on_finished)
{
    state_->linger_until = Clock::now() + state_->timeout;
    state_->on_finished = std::move(on_finished);
    pause(false);
    shutdown();
    if (state_->phase != State::Phase::connecting)
        state_->set_alarm({});
}

void Stream::close()
{
    if (state_ != nullptr)
        state_->close(State::Phase::closed);
}

struct Acceptor::State : std::enable_shared_from_this<State> {
    explicit State(std::vector<Taker> all)
        : acceptor{all.front().reactor->state->context}, rest{acceptor.get_executor()}, takers{std::move(all)}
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
            if (const Error failure = error ? error : self->deal(socket))
                self->accept_later(failure);
            else
                self->accept();
        });
    }

    Error deal(Socket& socket)
    {
        const Taker& taker = takers[dealt++ % takers.size()];
        Socket moved{taker.reactor->state->context};
        Error error;
        const int descriptor = socket.release(error);
        if (error || moved.assign(peer.protocol(), descriptor, error)) {
            ::close(descriptor);
            return error;
        }
        auto hand_over = [moved = std::move(moved), taker, from = to_addr(peer)]() mutable {
            taker.on_accept(Stream{std::make_shared<Stream::State>(*taker.reactor, std::move(moved))}, from);
        };
        dispatch(taker.reactor->state->context, std::move(hand_over));
        return {};
    }

    // Out of descriptors, most likely: trying again at once would spin.
    void accept_later(const Error& error)
    {
        if (std::exchange(last_error, error) != error)
            log_line("rdmaport: " + system_failure("cannot accept a client", error).message +
                     (error == asio::error::no_descriptors ? "; raise the limit with ulimit -n" : ""));
        rest.expires_after(std::chrono::milliseconds{100});
        rest.async_wait([self = shared_from_this()](const Error&) { self->accept(); });
    }

    asio::basic_socket_acceptor<tcp, Executor> acceptor;
    Alarm rest;
    const std::vector<Taker> takers;
    size_t dealt = 0;
    tcp::endpoint peer;
    Error last_error;
};

Acceptor::Acceptor(const std::vector<rp_addr>& addresses, std::vector<Taker> takers)
    : state_{std::make_shared<State>(std::move(takers))}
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

bool leads_to(Reactor& reactor, const rp_addr& dialed, const rp_addr& listening)
{
    const asio::ip::address ours = to_endpoint(listening).address();
    asio::ip::address theirs = to_endpoint(dialed).address();
    if (theirs.is_unspecified()) // which the system takes for loopback
        theirs = asio::ip::make_address(theirs.is_v4() ? "127.0.0.1" : "::1");
    if (dialed.port != listening.port || (ours.is_v4() && theirs.is_v6()))
        return false;
    Socket socket{reactor.state->context};
    Error error;
    return ours == theirs ||
           (ours.is_unspecified() && !open_for(socket, {theirs, 0}, false) && !socket.bind({theirs, 0}, error));
}

void check_reserved_ports(Reactor& reactor, const rp_addr& peer)
{
    Socket socket{reactor.state->context};
    if (const Error error = open_for(socket, to_endpoint(peer), true))
        throw system_failure("--reserved-port needs root, or the right to bind ports below 1024", error);
}

} // namespace rp::cli
