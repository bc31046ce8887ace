// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Connections: every host dials the others, answers late or not at all, and hangs up at any step.
// Either end sends, or exposes memory that the other then reads or writes and hands back with a Send.
#include "tools/sim/tracked_id.h"

#include <cstring>
#include <map>

namespace rp::trial {
namespace {

constexpr uint16_t cm_port = 7174;
constexpr uint32_t max_message_bytes = 16'000;
constexpr size_t max_links = 4;

// The first bytes of a Send.
struct Notice {
    enum Kind : uint32_t { data, read_me, write_me, finished };

    uint32_t sequence;
    Kind kind;
    uint32_t tag; // of the bytes that follow, or of the exposed ones
    uint32_t bytes;
    uint64_t addr;
    uint32_t key;
    uint32_t receives; // that the sender has ever posted, and so the credits
};

class CmWorkload;

class Link final : public TrackedId {
public:
    Link(CmWorkload& workload, Machine& on, uint32_t its_number);

    void listen();
    void dial(uint32_t to);
    void answer();
    bool send_data();
    bool expose(bool is_sink);
    void hang_up();
    void send_queued();
    bool is_quiet() const { return transmitting == 0 && queued_.empty() && exposed_.empty(); }

    const uint32_t number;
    Link* peer = nullptr;
    bool is_listener = false;
    bool awaits_answer = false;
    bool is_to_hang_up = false; // so that the closes cross
    uint32_t transfers = 0;     // that were verified or handed back

private:
    void on_event(const rp_cm_event& event) override;
    void on_success(OperationPtr operation) override;
    void on_request(const rp_cm_event& event);
    Link* identify(const rp_cm_event& event);
    void shake_hands(bool is_passive);
    void post_receive();
    void queue(const Notice& notice);
    bool send(Notice notice);
    void on_message(const Operation& receive);
    void transfer(const Notice& offer);
    void take_back(const Notice& notice, const Operation& receive);

    CmWorkload& workload_;
    const uint32_t depth_;
    uint32_t receives_ = 0; // ever posted
    bool can_be_invalidated_ = false;
    uint32_t announced_ = 0;
    uint32_t granted_ = 0;
    uint32_t sent_ = 0;
    uint32_t received_ = 0;
    std::list<Notice> queued_;
    std::map<uint32_t, OperationPtr> exposed_; // by tag
};

class CmWorkload final : public Workload {
public:
    explicit CmWorkload(Trial& owner) : Workload{owner} {}

    void tend(Machine& machine) override;
    bool act(Machine& machine) override;
    void halt(Machine& machine) override;
    const char* unfinished() const override;
    void prove_progress() override;
    size_t outstanding() const override { return requests; }

    Trial& its_trial() const { return trial; }
    Link& add_link(Machine& machine);
    void list(Link& link) { open_.push_back(&link); } // until its id has gone
    std::vector<Link*> open_links(const Machine& machine);

    const bool hangs_up = trial.one_in(2);
    size_t requests = 0;
    uint32_t last_tag = 0;
    std::vector<std::unique_ptr<Link>> links; // by number

private:
    std::vector<Link*> open_;
};

Link::Link(CmWorkload& workload, Machine& on, uint32_t its_number)
    : TrackedId{workload.its_trial(), on, workload.requests}, number{its_number}, workload_{workload},
      depth_{trial.between(3, 6)}
{
}

void Link::listen()
{
    rp_addr local = trial.address(machine.index, cm_port);
    if (trial.one_in(2))
        local = {.family = local.family, .port = cm_port};
    is_listener = true;
    workload_.list(*this);
    if (create(false) && require(rp_cm_bind(id, &local)))
        require(rp_cm_listen(id, workload_.hangs_up ? trial.between(1, 4) : 0));
}

void Link::dial(uint32_t to)
{
    const rp_addr remote = trial.address(to, cm_port);
    workload_.list(*this);
    if (create(false))
        require(rp_cm_resolve_addr(id, &remote, 2 * RP_SECOND));
}

// Any memory that stays exposed is ours again only with the final event.
void Link::hang_up()
{
    trial.note("link %u hangs up", number);
    is_ending = true;
    if (!exposed_.empty() || transmitting != 0 || trial.one_in(2))
        return rp_cm_disconnect(id);
    destroy();
}

void Link::on_event(const rp_cm_event& event)
{
    if (event.is_final) {
        VERIFY(!trial.is_calm() || workload_.hangs_up || !machine.is_on || event.status == RP_OK ||
                   std::any_of(trial.machines.begin(), trial.machines.end(), [](Machine& any) { return !any.is_on; }),
               "a connection ended for no reason: %s", rp_status_name(event.status));
        exposed_.clear();
    } else if (event.type == RP_CM_ADDR_RESOLVED) {
        require(rp_cm_resolve_route(id, 2 * RP_SECOND));
    } else if (event.type == RP_CM_ROUTE_RESOLVED) {
        shake_hands(false);
    } else if (event.type == RP_CM_CONNECT_REQUEST) {
        workload_.add_link(machine).on_request(event);
    } else if (event.type == RP_CM_ESTABLISHED && peer == nullptr) {
        peer = identify(event);
        VERIFY(peer == nullptr || peer->peer == this, "a connection was answered by a stranger");
        // On iWARP the passive side is silent until we have spoken.
        if (peer != nullptr)
            queue({.kind = Notice::data});
    }
}

// The private data is a link's number, and a pattern to fill the smallest limit.
Link* Link::identify(const rp_cm_event& event)
{
    uint32_t words[14];
    if (!VERIFY(event.private_data_bytes >= sizeof words, "private data was cut short"))
        return nullptr;
    std::memcpy(words, event.private_data, sizeof words);
    if (!VERIFY(words[0] < workload_.links.size() && holds(words + 1, words[0], sizeof words - 4),
                "private data holds wrong bytes"))
        return nullptr;
    return workload_.links[words[0]].get();
}

void Link::on_request(const rp_cm_event& event)
{
    const auto on_handed_over = [](void* self, const rp_cm_event* moved) {
        Link& link = *static_cast<Link*>(self);
        if (link.machine.is_on)
            link.on_request(*moved);
        else
            rp_cm_destroy(moved->id);
    };
    if (event.listener != nullptr && trial.one_in(4) &&
        rp_cm_hand_over(event.id, machine.second_loop, on_handed_over, this) == RP_OK)
        return;
    adopt(event.id);
    workload_.list(*this);
    peer = identify(event);
    awaits_answer = true;
    if (trial.one_in(2))
        answer();
}

void Link::answer()
{
    awaits_answer = false;
    if (!workload_.hangs_up || trial.is_healed() || !trial.one_in(8))
        return shake_hands(true);
    is_ending = true;
    rp_cm_reject(id, nullptr, 0);
}

void Link::shake_hands(bool is_passive)
{
    for (uint32_t count = 0; count < depth_; ++count)
        post_receive();
    can_be_invalidated_ = (device().capabilities & RP_CAN_BE_INVALIDATED) != 0;
    uint32_t words[14] = {number};
    fill(words + 1, number, sizeof words - 4);
    const rp_cm_params params{.size = sizeof params,
                              .private_data = words,
                              .private_data_bytes = sizeof words,
                              .responder_resources = trial.between(1, 4),
                              .initiator_depth = trial.between(1, 4),
                              .send_depth = trial.between(1, 8),
                              .recv_depth = depth_,
                              .timeout_ns = 10 * RP_SECOND};
    require(is_passive ? rp_cm_accept(id, &params) : rp_cm_connect(id, &params));
}

void Link::post_receive()
{
    if (id == nullptr || is_ending)
        return;
    auto receive = std::make_unique<Operation>(*this, RP_OP_RECEIVE);
    const uint32_t first_bytes = trial.one_in(2) ? trial.between(1, 300) : 0;
    const bool has_memory = (first_bytes == 0 || receive->add_segment(first_bytes, false)) &&
                            receive->add_segment(sizeof(Notice) + max_message_bytes, false);
    if (require(has_memory ? RP_OK : RP_E_NO_MEMORY) && post(std::move(receive)))
        ++receives_;
}

void Link::queue(const Notice& notice)
{
    queued_.push_back(notice);
    send_queued();
}

// The last credit is kept for a message that grants two or more.
void Link::send_queued()
{
    while (is_up()) {
        const uint32_t credits = std::max(granted_, peer->depth_) - sent_;
        const bool has_message = !queued_.empty() && credits > 1;
        if (!has_message && (credits == 0 || receives_ - std::max(announced_, depth_) < 2))
            return;
        if (require(send(has_message ? queued_.front() : Notice{}) ? RP_OK : RP_E_CLOSED) && has_message)
            queued_.pop_front();
    }
}

bool Link::send(Notice notice)
{
    notice.sequence = sent_;
    notice.receives = announced_ = receives_;
    std::vector<uint8_t> message(sizeof notice + (notice.kind == Notice::data ? notice.bytes : 0));
    std::memcpy(message.data(), &notice, sizeof notice);
    fill(message.data() + sizeof notice, notice.tag, message.size() - sizeof notice);

    auto operation = std::make_unique<Operation>(*this, RP_OP_SEND);
    for (auto left = static_cast<uint32_t>(message.size()); left != 0;) {
        const bool is_last = operation->segment_count + 1U == device().max_segments || !trial.one_in(3);
        const uint32_t bytes = is_last ? left : trial.between(1, left);
        if (!operation->add_segment(bytes, bytes == left))
            return false;
        left -= bytes;
    }
    operation->write(message);
    const uint32_t ours = device().capabilities;
    const bool may_invalidate = (ours & RP_CAN_SEND_INVALIDATE) != 0 && peer->can_be_invalidated_;
    if (notice.kind == Notice::finished) {
        operation->flags = RP_WR_FENCE | (may_invalidate && trial.one_in(2) ? RP_WR_INVALIDATE : 0);
        operation->remote_key = notice.key;
    } else if ((ours & RP_CAN_IMMEDIATE) != 0 && trial.one_in(4)) {
        operation->flags = RP_WR_IMMEDIATE;
        operation->immediate = notice.tag;
    }
    ++sent_;
    return post(std::move(operation));
}

bool Link::send_data()
{
    if (queued_.size() > 8)
        return false;
    queue({.kind = Notice::data, .tag = ++workload_.last_tag, .bytes = trial.size(256, max_message_bytes)});
    return true;
}

bool Link::expose(bool is_sink)
{
    auto exposure = std::make_unique<Operation>(*this, RP_OP_EXPOSE);
    exposure->tag = ++workload_.last_tag;
    exposure->flags = is_sink ? RP_WR_REMOTE_WRITE : RP_WR_REMOTE_READ;
    const uint32_t bytes = 1 + trial.size(4096, 500'000);
    if (exposed_.size() > 8 || !exposure->add_segment(bytes, true))
        return false;
    if (!is_sink)
        exposure->write(pattern(exposure->tag, bytes));
    return post(std::move(exposure));
}

void Link::on_success(OperationPtr operation)
{
    const rp_segment& memory = operation->segments[0];
    const uint32_t tag = operation->tag;
    const bool is_sink = (operation->flags & RP_WR_REMOTE_WRITE) != 0;
    if (operation->op == RP_OP_RECEIVE) {
        on_message(*operation);
        post_receive();
    } else if (operation->op == RP_OP_EXPOSE) {
        const Notice offer{0,
                           is_sink ? Notice::write_me : Notice::read_me,
                           tag,
                           memory.bytes,
                           operation->remote_addr,
                           operation->remote_key};
        exposed_[tag] = std::move(operation);
        queue(offer);
    } else if (operation->op == RP_OP_READ || (operation->op == RP_OP_REVOKE && is_sink)) {
        VERIFY(holds(memory.addr, tag, memory.bytes), "transfer %u moved wrong bytes", tag);
        trial.count_verified();
    }
    send_queued();
}

void Link::on_message(const Operation& receive)
{
    const std::vector<uint8_t> message = receive.read();
    Notice notice{};
    std::memcpy(&notice, message.data(), std::min(sizeof notice, message.size()));
    const uint32_t bytes = notice.kind == Notice::data ? notice.bytes : 0;
    if (!VERIFY(message.size() == sizeof notice + bytes && holds(message.data() + sizeof notice, notice.tag, bytes),
                "message %u of link %u holds wrong bytes", received_, number) ||
        !VERIFY(notice.sequence == received_++, "link %u lost or repeated a message", number))
        return;
    VERIFY((receive.flags & RP_WR_IMMEDIATE) == 0 || receive.immediate == notice.tag, "immediate data is wrong");
    trial.count_verified();
    granted_ = notice.receives;
    if (notice.kind == Notice::finished)
        take_back(notice, receive);
    else if (notice.kind != Notice::data)
        transfer(notice);
}

// The Send follows at once. Only its fence, or the order of Writes, keeps it from overtaking.
void Link::transfer(const Notice& offer)
{
    auto operation = std::make_unique<Operation>(*this, offer.kind == Notice::read_me ? RP_OP_READ : RP_OP_WRITE);
    operation->tag = offer.tag;
    operation->remote_addr = offer.addr;
    operation->remote_key = offer.key;
    if (!require(operation->add_segment(offer.bytes, true) ? RP_OK : RP_E_NO_MEMORY))
        return;
    if (operation->op == RP_OP_WRITE)
        operation->write(pattern(offer.tag, offer.bytes));
    if (post(std::move(operation)))
        queue({.kind = Notice::finished, .tag = offer.tag, .key = offer.key});
}

void Link::take_back(const Notice& notice, const Operation& receive)
{
    auto entry = exposed_.extract(notice.tag);
    if (!VERIFY(!entry.empty(), "transfer %u was handed back twice", notice.tag))
        return;
    VERIFY((receive.flags & RP_WR_INVALIDATE) == 0 || receive.remote_key == notice.key, "a wrong key was invalidated");
    ++transfers;
    entry.mapped()->op = RP_OP_REVOKE;
    post(std::move(entry.mapped()));
}

Link& CmWorkload::add_link(Machine& machine)
{
    return *links.emplace_back(new Link{*this, machine, static_cast<uint32_t>(links.size())});
}

std::vector<Link*> CmWorkload::open_links(const Machine& machine)
{
    std::erase_if(open_, [](const Link* link) { return link->id == nullptr; });
    std::vector<Link*> found = open_;
    std::erase_if(found, [&](const Link* link) { return &link->machine != &machine; });
    return found;
}

void CmWorkload::tend(Machine& machine)
{
    bool listens = false;
    for (Link* link : open_links(machine)) {
        listens |= link->is_listener;
        if (link->awaits_answer && !link->is_ending && trial.one_in(2))
            link->answer();
        link->send_queued();
        // An idle end does not learn that its peer has gone.
        if (link->is_up() && (link->is_to_hang_up || (trial.is_healed() && link->peer->id == nullptr)))
            link->hang_up();
    }
    if (!listens)
        add_link(machine).listen();
}

bool CmWorkload::act(Machine& machine)
{
    const std::vector<Link*> open = open_links(machine);
    if (open.size() < 2 || (open.size() < max_links && trial.one_in(16))) {
        add_link(machine).dial(trial.below(trial.machines.size()));
        return true;
    }
    Link& link = *trial.pick(open);
    if (hangs_up && trial.one_in(link.is_listener ? 200 : link.is_up() ? 24 : 8)) {
        link.hang_up();
        if (link.peer != nullptr && trial.one_in(2))
            link.peer->is_to_hang_up = true;
        return true;
    }
    return link.is_up() && (trial.one_in(2) ? link.send_data() : link.expose(trial.one_in(2)));
}

void CmWorkload::halt(Machine& machine)
{
    for (Link* link : open_links(machine))
        link->hang_up();
}

const char* CmWorkload::unfinished() const
{
    for (const Link* link : open_) {
        if (link->id == nullptr || (link->is_listener && !link->is_ending))
            continue;
        if (!link->is_up())
            return link->is_ending ? "a final event has not come" : "a handshake has not ended";
        if (!link->is_quiet())
            return "a request has not completed";
    }
    return nullptr;
}

void CmWorkload::prove_progress()
{
    trial.insist("no connection carries a Read and a Write", [this] {
        Link& link = add_link(trial.machines[1]);
        link.dial(0);
        trial.await(30 * RP_SECOND, [&] { return link.is_up() || link.id == nullptr; });
        return link.is_up() && link.expose(false) && link.expose(true) &&
               trial.await(30 * RP_SECOND, [&] { return link.transfers == 2 && link.is_quiet(); });
    });
}

} // namespace

std::unique_ptr<Workload> make_cm_workload(Trial& trial)
{
    return std::make_unique<CmWorkload>(trial);
}

} // namespace rp::trial
