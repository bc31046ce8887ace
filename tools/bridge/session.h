// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One client of a bridge: a TCP connection and an RDMA connection, and how the end of one reaches the other.
//
// A session never reconnects and never resends, since the server might then run a call twice where the client sent it
// once. Whatever cannot cross ends the session, with a logged cause, and the client recovers as it would over TCP.
//
//   The client on TCP sends a FIN   What it sent crosses, then a shutdown follows. The session ends when no answer is
//                                   owed, or when the server closes.
//   The client on TCP has gone      The same, but within a few seconds.
//   The client on RDMA shuts down   The server gets a FIN, and its answers still cross.
//   The server closes               What it sent crosses, and the session ends.
//   The RDMA connection ends        What it brought is written to TCP, and the session ends.
#pragma once

#include "core/util/callbacks.h"
#include "tools/bridge/clients.h"
#include "tools/bridge/tcp.h"

namespace rp::cli {

class Session;

struct Settings {
    std::vector<rp_addr> server;
    bool server_is_on_rdma;
    bool reserved_port;
    uint64_t timeout_ns; // for a host that answers nothing
    uint64_t credit_timeout_ns;
};

// What a session needs of its bridge.
struct SessionOwner {
    SessionOwner(const Loop& rdma, const Settings& chosen, Clients& everyone)
        : loop{rdma}, settings{chosen}, clients{everyone}
    {
    }

    virtual ~SessionOwner() = default;
    // Destroys it.
    virtual void remove(Session& session) = 0;

    const Loop& loop;
    const Settings& settings;
    Clients& clients;
};

class Session : Pinned {
public:
    virtual ~Session() = default;

    // For a client on TCP.
    void dial();
    // Logs the problem, if there is one, and closes both connections at once.
    void abort(const std::string& problem);

    Place place;

protected:
    enum class State {
        dialing, // the RDMA server; TCP is not read yet
        relaying,
        flushing, // RDMA is closed, and TCP takes what is left
        closed,
    };
    enum class Client {
        silent,
        active,
        finishing, // its FIN has come, behind messages that are still unread
        finished,  // it has closed or half-closed
        gone,
    };
    // Towards a server on RDMA.
    enum class Output { open, shut_down };

    Session(SessionOwner& bridge, const rp_addr& client, Stream&& tcp, Framing framing, size_t max_bytes);

    virtual rp_status connect_rdma(const rp_addr& server) = 0;
    // After the messages that the transport has taken. Only another rdmaport can hear of it.
    virtual void shut_down_rdma() = 0;
    // Sends what the transport has taken. It may be called again.
    virtual void close_rdma() = 0;
    virtual void on_tcp_message(Message&& message) = 0;
    // Offers the transport what waits for it, and reads from TCP only if there is room for more.
    virtual void forward() = 0;
    virtual bool has_waiting() const = 0;
    virtual bool has_unanswered() const = 0;
    // The RDMA client has gone, but may ask again for an answer that the server still owes.
    virtual bool awaits_resend() const { return false; }
    // The library has yet to give back memory of this session.
    virtual bool is_in_use() const { return false; }

    void on_rdma_up();
    void on_rdma_shutdown();
    void on_rdma_down(rp_status status, const char* detail = nullptr);
    void to_tcp(Message&& message);
    // After every event.
    void advance();
    // Logs the problem, if there is one, and closes once each side has been sent what is meant for it.
    void close(const std::string& problem);
    void log(const std::string& problem) const;

    bool is_relaying() const { return state_ == State::relaying; }
    bool client_is_on_tcp() const;

    SessionOwner& bridge_;
    Stream tcp_;

private:
    void enter(State state, Client client);
    void start_tcp();
    void on_tcp_hangup();
    void on_tcp_end(Stream::End end, const std::string& problem);
    bool may_redial(rp_status status);
    void on_dial_failed(const std::string& problem);
    std::string explain(rp_status status, const char* detail) const;
    void give_up();
    void on_evicted();
    void leave();

    const Framing framing_;
    const size_t max_bytes_;
    State state_ = State::dialing;
    Client client_ = Client::silent;
    Output output_ = Output::open;
    size_t server_index_ = 0; // of the address that was dialled last
    std::string dial_problems_;
    unsigned redials_left_ = 0; // while the server notices that we have given up a place
    Timer redial_;
    Timer deadline_;
    Task eviction_;
    Task leaving_;
};

} // namespace rp::cli
