// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/session.h"

#include "rdmaport/os.h"
#include "tools/common/parse.h"

#include <algorithm>

namespace rp::cli {
namespace {

// For the last messages of a client that reset its connection to reach the server.
constexpr uint64_t last_messages_ns = 2 * RP_SECOND;
// For the server to answer, or to read, what a client on RDMA left behind.
constexpr uint64_t left_behind_ns = 600 * RP_SECOND;
constexpr uint64_t redial_ns = 200 * RP_MILLISECOND;
constexpr unsigned redials_after_an_eviction = 5;

constexpr char lost_output[] = "closed before the TCP peer had taken every message";

} // namespace

Session::Session(SessionOwner& bridge, const rp_addr& client, Stream&& tcp, Framing framing, size_t max_bytes)
    : place{client, rp_clock_ns(), [this] { eviction_.post(); }}, bridge_{bridge}, tcp_{std::move(tcp)},
      framing_{framing}, max_bytes_{max_bytes}, redial_{bridge.loop, method<&Session::dial>, this},
      deadline_{bridge.loop, method<&Session::give_up>, this},
      eviction_{bridge.loop, method<&Session::on_evicted>, this}, leaving_{bridge.loop, method<&Session::leave>, this}
{
}

bool Session::client_is_on_tcp() const
{
    return bridge_.settings.server_is_on_rdma;
}

void Session::enter(State state, Client client)
{
    using Standing = Place::Standing;
    state_ = state;
    client_ = client;
    if (state == State::closed)
        place.standing = Standing::closed;
    else if (state == State::flushing)
        place.standing = Standing::departed;
    else if (client >= Client::finishing)
        place.standing = client_is_on_tcp() && has_waiting() ? Standing::stuck : Standing::departed;
    else
        place.standing = client == Client::silent && state == State::relaying ? Standing::silent : Standing::active;
}

void Session::log(const std::string& problem) const
{
    if (!problem.empty())
        bridge_.clients.log(place.client, problem);
}

std::string Session::explain(rp_status status, const char* detail) const
{
    const std::string peer =
        client_is_on_tcp() ? "rdma://" + format_address(bridge_.settings.server[server_index_]) : "RDMA";
    return bridge_.loop.failure(status, peer).message + (detail != nullptr ? std::string{": "} + detail : "");
}

void Session::dial()
{
    for (; server_index_ < bridge_.settings.server.size(); ++server_index_) {
        const rp_status status = connect_rdma(bridge_.settings.server[server_index_]);
        if (status == RP_OK)
            return;
        on_dial_failed(explain(status, nullptr));
    }
    start_tcp();
    close(dial_problems_);
}

// The server may be full because of a client of ours that has departed.
bool Session::may_redial(rp_status status)
{
    if (status != RP_E_REJECTED)
        return false;
    if (redials_left_ == 0 && bridge_.clients.make_room_at_server())
        redials_left_ = redials_after_an_eviction;
    return redials_left_ != 0;
}

void Session::on_dial_failed(const std::string& problem)
{
    dial_problems_ += (dial_problems_.empty() ? "cannot reach " : "; ") + problem;
}

void Session::on_rdma_up()
{
    enter(State::relaying, client_);
    start_tcp();
}

void Session::start_tcp()
{
    tcp_.start(framing_, max_bytes_, bridge_.settings.timeout_ns,
               {[this](Message&& message) {
                    if (client_is_on_tcp() && client_ == Client::silent)
                        enter(state_, Client::active);
                    on_tcp_message(std::move(message));
                    advance();
                },
                [this] { advance(); }, [this] { on_tcp_hangup(); },
                [this](Stream::End end, const std::string& problem) { on_tcp_end(end, problem); }});
}

void Session::to_tcp(Message&& message)
{
    if (!client_is_on_tcp() && client_ == Client::silent)
        enter(state_, Client::active);
    tcp_.send(std::move(message));
}

void Session::on_tcp_hangup()
{
    if (client_is_on_tcp())
        enter(state_, std::max(client_, Client::finishing));
}

void Session::on_tcp_end(Stream::End end, const std::string& problem)
{
    if (!client_is_on_tcp()) {
        const bool is_expected = problem.empty() && (client_ >= Client::finished || !has_unanswered());
        return close(is_expected ? "" : "TCP server: " + (problem.empty() ? "closed with calls unanswered" : problem));
    }
    if (end == Stream::End::failed)
        return close("TCP: " + problem);
    if (end == Stream::End::eof) {
        log(problem);
        enter(state_, Client::finished);
    } else {
        // Some clients end every connection with a reset.
        if (has_waiting() || has_unanswered())
            log(problem + ", with calls unanswered");
        enter(state_, Client::gone);
        deadline_.start(last_messages_ns);
    }
    advance();
}

void Session::on_rdma_shutdown()
{
    enter(state_, Client::finished);
    tcp_.shutdown();
}

void Session::on_rdma_down(rp_status status, const char* detail)
{
    const std::string problem = explain(status, detail);
    if (state_ == State::dialing) {
        close_rdma();
        if (may_redial(status)) {
            --redials_left_;
            return redial_.start(redial_ns);
        }
        on_dial_failed(problem);
        ++server_index_;
        return dial();
    }
    // A server's close cannot be told from a link that was cut, so it is logged too.
    if (client_is_on_tcp())
        return close(client_ == Client::gone ? "" : problem);

    const bool has_finished = client_ == Client::finished;
    enter(state_, Client::gone);
    if (status != RP_E_PEER_CLOSED && !(has_finished && status == RP_E_CONNECTION_LOST))
        log(problem);
    deadline_.start(left_behind_ns);
    advance();
}

void Session::advance()
{
    if (state_ == State::relaying)
        forward();
    if (state_ == State::closed)
        leaving_.post();
    if (state_ != State::relaying || client_ < Client::finishing)
        return;
    enter(state_, client_); // it may be stuck now, or no longer
    if (!client_is_on_tcp()) {
        if (client_ == Client::gone && !awaits_resend())
            close("");
    } else if (client_ != Client::finishing && !has_waiting()) {
        if (std::exchange(output_, Output::shut_down) == Output::open)
            shut_down_rdma();
        if (!has_unanswered())
            close("");
    }
}

void Session::give_up()
{
    abort(client_is_on_tcp() ? ""
                             : "gave up on what the client left unanswered " + format_time(left_behind_ns) + " ago");
}

void Session::on_evicted()
{
    const bool loses_nothing = state_ == State::flushing && tcp_.delivered_position() == tcp_.sent_position();
    abort(loses_nothing ? "" : place.evicted_for);
}

void Session::close(const std::string& problem)
{
    if (state_ >= State::flushing)
        return;
    log(problem);
    enter(State::flushing, client_);
    close_rdma();
    tcp_.finish([this](bool has_lost_output) { abort(has_lost_output ? lost_output : ""); });
}

void Session::abort(const std::string& problem)
{
    if (state_ == State::closed)
        return;
    log(problem.empty() && tcp_.unsent_bytes() != 0 ? lost_output : problem);
    enter(State::closed, client_);
    redial_.stop();
    deadline_.stop();
    close_rdma();
    tcp_.close();
    leaving_.post();
}

void Session::leave()
{
    if (!is_in_use())
        bridge_.remove(*this);
}

} // namespace rp::cli
