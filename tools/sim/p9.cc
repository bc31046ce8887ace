// SPDX-License-Identifier: MIT OR GPL-2.0-only
// 9P: clients keep a few tags busy and flush some, and the server answers late and in any order.
#include "rdmaport/p9.h"
#include "tools/sim/workload.h"

#include <boost/endian/conversion.hpp>
#include <map>

namespace rp::trial {
namespace {

namespace endian = boost::endian;

// A reply's type is its request's plus one.
enum : uint8_t { t_version = 100, t_flush = 108, t_read = 116 };
constexpr uint16_t no_tag = 0xffff;
// The header, and one word: msize, the flushed tag, or the number that decides the rest of the message.
constexpr uint32_t p9_head_bytes = RP_P9_HEADER_BYTES + 4;
// 9P has no deadline of its own.
constexpr uint64_t p9_patience_ns = 15 * RP_SECOND;

class P9Workload final : public Workload {
public:
    explicit P9Workload(Trial& owner) : Workload{owner}, clients_(owner.machines.size()) {}

    void tend(Machine& machine) override;
    bool act(Machine& machine) override;
    void halt(Machine& machine) override;
    const char* unfinished() const override;
    void prove_progress() override;
    size_t outstanding() const override { return 0; }

private:
    struct Request {
        uint8_t type;
        uint32_t word;
    };

    struct Session {
        void on_event(const rp_p9_event* event) { workload.on_event(*this, *event); }

        P9Workload& workload;
        Machine& machine;
        rp_p9_conn* conn = nullptr;
        uint32_t depth = 0;
        uint32_t msize = 0; // once agreed
        bool is_blocked = false;
        uint64_t heard_ns = 0;
        std::map<uint16_t, Request> awaited; // by tag
    };

    struct Sizes {
        uint32_t request;
        uint32_t reply;
    };

    Session& add_session(Machine& machine) { return sessions_.emplace_back(Session{*this, machine}); }
    void open(Machine& machine);
    void close(Session& session);
    void on_event(Session& session, const rp_p9_event& event);
    rp_status send(Session& session, uint8_t type, uint16_t tag, uint32_t word, uint32_t data_bytes = 0);
    bool ask(Session& client, uint8_t type, uint16_t tag, uint32_t word, uint32_t data_bytes = 0);
    bool start_read(Session& client);
    void check_data(const rp_p9_event& event, uint32_t number, uint32_t bytes);
    void on_reply(Session& client, const rp_p9_event& event, uint32_t word);
    void on_request(Session& session, const rp_p9_event& event, uint32_t word);
    void answer(Session& session, uint16_t tag);
    bool fills_window(Session& client);

    const uint32_t depth_ = trial.between(2, 8);
    const uint32_t lateness_ = trial.between(1, 4);
    const bool closes_sessions_ = trial.one_in(4);
    bool has_closed_ = false;
    bool holds_all_ = false;
    const bool spreads_ = trial.one_in(3);
    rp_p9_listener* listener_ = nullptr;
    rp_p9_listener* joined_ = nullptr; // on the second loop
    std::list<Session> sessions_;
    std::vector<Session*> clients_; // by machine
    std::vector<Session*> served_;
    std::vector<Sizes> reads_; // by number
};

void P9Workload::open(Machine& machine)
{
    const rp_addr address = trial.address(0, RP_P9_PORT);
    Session& session = add_session(machine);
    session.depth = machine.index == 0 || trial.one_in(2) ? depth_ : trial.between(2, depth_);
    session.heard_ns = trial.now_ns();
    const rp_p9_options options{.size = sizeof options,
                                .msize = RP_P9_MIN_MSIZE + trial.below(3) * 4097,
                                .depth = session.depth,
                                .connect_timeout_ns = 2 * RP_SECOND};
    const auto handler = method<&Session::on_event, const rp_p9_event*>;
    if (machine.index == 0) {
        if (rp_p9_listen(machine.loop, &address, &options, handler, &session, &listener_) != RP_OK)
            listener_ = nullptr;
        rp_p9_listener_close(std::exchange(joined_, nullptr));
        if (listener_ != nullptr && spreads_)
            std::ignore = rp_p9_listener_join(listener_, machine.second_loop, &session, &joined_);
    } else if (rp_p9_connect(machine.loop, &address, &options, handler, &session, &session.conn) == RP_OK) {
        clients_[machine.index] = &session;
    }
}

void P9Workload::close(Session& session)
{
    has_closed_ = true;
    rp_p9_close(std::exchange(session.conn, nullptr));
    session.awaited.clear();
    std::erase(served_, &session);
    std::replace(clients_.begin(), clients_.end(), &session, static_cast<Session*>(nullptr));
}

void P9Workload::halt(Machine& machine)
{
    if (clients_[machine.index] != nullptr)
        close(*clients_[machine.index]);
    if (machine.index != 0)
        return;
    rp_p9_listener_close(std::exchange(listener_, nullptr));
    rp_p9_listener_close(std::exchange(joined_, nullptr));
    while (!served_.empty())
        close(*served_.back());
}

void P9Workload::tend(Machine& machine)
{
    Session* client = clients_[machine.index];
    if (machine.index == 0 ? listener_ == nullptr : client == nullptr)
        return open(machine);
    if (client != nullptr && !client->awaited.empty() && trial.now_ns() - client->heard_ns > p9_patience_ns) {
        VERIFY(!trial.is_calm(), "a 9P request got no reply");
        close(*client);
    }
    if (machine.index != 0 || holds_all_)
        return;
    for (Session* session : std::vector{served_}) {
        while (!session->awaited.empty() && !trial.one_in(4))
            answer(*session, trial.pick(session->awaited).first);
    }
}

bool P9Workload::act(Machine& machine)
{
    Session* session = machine.index == 0 && !served_.empty() ? trial.pick(served_) : clients_[machine.index];
    if (session != nullptr && closes_sessions_ && trial.one_in(40)) {
        close(*session);
        return true;
    }
    if (machine.index == 0 || session == nullptr || session->msize == 0)
        return false;
    if (session->awaited.empty() || !trial.one_in(4))
        return start_read(*session);
    // One flush at a time, so that its target's tag is not used again meanwhile.
    constexpr uint16_t flush_tag = 100;
    return !session->awaited.contains(flush_tag) &&
           ask(*session, t_flush, flush_tag, trial.pick(session->awaited).first);
}

bool P9Workload::start_read(Session& client)
{
    const auto is_busy = [&](uint16_t tag) {
        return std::any_of(client.awaited.begin(), client.awaited.end(), [&](const auto& entry) {
            return entry.first == tag || (entry.second.type == t_flush && entry.second.word == tag);
        });
    };
    uint16_t tag = 0;
    while (is_busy(tag))
        ++tag;
    const uint32_t room = client.msize - p9_head_bytes;
    const Sizes sizes{trial.size(room, room), trial.size(room, room)};
    reads_.push_back(sizes);
    return ask(client, t_read, tag, static_cast<uint32_t>(reads_.size() - 1), sizes.request);
}

rp_status P9Workload::send(Session& session, uint8_t type, uint16_t tag, uint32_t word, uint32_t data_bytes)
{
    uint8_t head[p9_head_bytes];
    endian::store_little_u32(head, p9_head_bytes + data_bytes);
    head[4] = type;
    endian::store_little_u16(head + 5, tag);
    endian::store_little_u32(head + RP_P9_HEADER_BYTES, word);
    const rp_status status =
        rp_p9_send(session.conn, head, sizeof head, pattern(2 * word + type, data_bytes).data(), data_bytes);
    trial.note("host%u sends 9P type %u, tag %u, word %u: %s", session.machine.index + 1, type, tag, word,
               rp_status_name(status));
    VERIFY(status == RP_OK || status == RP_E_CLOSED || is_shortage_or_removal(status) ||
               (status == RP_E_AGAIN && session.machine.index != 0),
           "a 9P message was refused: %s", rp_status_name(status));
    return status;
}

bool P9Workload::ask(Session& client, uint8_t type, uint16_t tag, uint32_t word, uint32_t data_bytes)
{
    const rp_status status = send(client, type, tag, word, data_bytes);
    client.is_blocked |= status == RP_E_AGAIN;
    if (status != RP_OK)
        return false;
    if (client.awaited.empty())
        client.heard_ns = trial.now_ns();
    client.awaited[tag] = {type, word};
    return true;
}

void P9Workload::on_event(Session& session, const rp_p9_event& event)
{
    const bool is_server = session.machine.index == 0;
    if (is_server && event.type == RP_P9_CONNECTED) {
        Session& accepted = *served_.emplace_back(&add_session(session.machine));
        accepted.conn = event.conn;
        return rp_p9_set_handler(event.conn, method<&Session::on_event>, &accepted);
    }
    if (event.conn == nullptr)
        return rp_p9_listener_close(std::exchange(listener_, nullptr));
    if (!VERIFY(event.conn == session.conn, "a 9P event came after its connection was closed"))
        return;
    if (event.type == RP_P9_CLOSED) {
        // A listener that is short of memory evicts a client that has yet to speak.
        VERIFY(event.problem == nullptr || event.status == RP_E_NO_RESOURCES, "%s", event.problem);
        VERIFY(!trial.is_calm() || has_closed_, "a 9P connection ended for no reason: %s",
               rp_status_name(event.status));
        close(session);
    } else if (event.type == RP_P9_CONNECTED) {
        if (!ask(session, t_version, no_tag, RP_P9_MAX_MSIZE))
            close(session);
    } else if (event.type == RP_P9_WRITABLE) {
        session.is_blocked = false;
    } else if (VERIFY(event.bytes >= p9_head_bytes, "a 9P message was cut short")) {
        session.heard_ns = trial.now_ns();
        const uint32_t word = endian::load_little_u32(static_cast<const uint8_t*>(event.message) + RP_P9_HEADER_BYTES);
        is_server ? on_request(session, event, word) : on_reply(session, event, word);
    }
    trial.react(session.machine);
}

void P9Workload::check_data(const rp_p9_event& event, uint32_t number, uint32_t bytes)
{
    const uint8_t* data = static_cast<const uint8_t*>(event.message) + p9_head_bytes;
    VERIFY(event.bytes == p9_head_bytes + bytes && holds(data, 2 * number + event.message_type, bytes),
           "9P message %u holds wrong bytes", number);
    trial.count_verified();
}

void P9Workload::on_reply(Session& client, const rp_p9_event& event, uint32_t word)
{
    const auto found = client.awaited.find(event.tag);
    if (!VERIFY(found != client.awaited.end(), "a reply came for tag %u, which awaits none", event.tag))
        return;
    const Request request = found->second;
    client.awaited.erase(found);
    VERIFY(event.message_type == request.type + 1, "the reply for tag %u is of another request", event.tag);
    if (request.type == t_version)
        client.msize = word;
    else if (request.type == t_flush)
        client.awaited.erase(static_cast<uint16_t>(request.word));
    else if (VERIFY(word == request.word, "the reply for tag %u is of another request", event.tag))
        check_data(event, word, reads_[word].reply);
}

void P9Workload::on_request(Session& session, const rp_p9_event& event, uint32_t word)
{
    VERIFY(session.awaited.emplace(event.tag, Request{event.message_type, word}).second, "tag %u came twice",
           event.tag);
    VERIFY(session.awaited.size() <= depth_, "the server was handed more requests than its depth");
    if (event.message_type == t_read && VERIFY(word < reads_.size(), "a 9P request came that nobody sent"))
        check_data(event, word, reads_[word].request);
    if (!holds_all_ && trial.one_in(lateness_))
        answer(session, event.tag);
}

void P9Workload::answer(Session& session, uint16_t tag)
{
    const Request request = session.awaited[tag];
    const uint32_t bytes = request.type == t_read ? reads_[request.word].reply : 0;
    if (send(session, request.type + 1, tag, request.word, bytes) != RP_OK)
        return close(session);
    session.awaited.erase(tag);
    if (request.type == t_flush)
        session.awaited.erase(static_cast<uint16_t>(request.word));
}

const char* P9Workload::unfinished() const
{
    for (const Session* client : clients_) {
        if (client != nullptr && (!client->awaited.empty() || client->is_blocked))
            return !client->awaited.empty() ? "a request has no reply" : "RP_P9_WRITABLE has not come";
    }
    return nullptr;
}

void P9Workload::prove_progress()
{
    for (size_t index = 1; index < clients_.size(); ++index) {
        trial.insist("no 9P session comes up", [&] {
            return clients_[index] != nullptr && clients_[index]->msize != 0 && fills_window(*clients_[index]);
        });
    }
}

// Every place must have come back, whether its request was answered or flushed. The last is kept for a flush.
bool P9Workload::fills_window(Session& client)
{
    const auto is_quiet = [&] { return client.awaited.empty(); };
    if (!start_read(client) || !trial.await(60 * RP_SECOND, is_quiet))
        return false;
    trial.await(RP_SECOND, [] { return false; });
    uint32_t sent = 0;
    holds_all_ = true;
    while (client.conn != nullptr && sent < client.depth - 1 && start_read(client))
        ++sent;
    trial.await(RP_MILLISECOND, [] { return false; });
    holds_all_ = false;
    VERIFY(trial.await(60 * RP_SECOND, is_quiet), "no progress after the faults stopped: a request has no reply");
    return client.conn != nullptr &&
           VERIFY(sent == client.depth - 1, "a place is lost: only %u of %u requests go out", sent, client.depth - 1);
}

} // namespace

std::unique_ptr<Workload> make_p9_workload(Trial& trial)
{
    return std::make_unique<P9Workload>(trial);
}

} // namespace rp::trial
