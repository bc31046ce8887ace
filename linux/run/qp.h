// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A program's queue pair: the fabric's, with rxe's rings in front of it.
//
// qp.cc has its life and what it receives, qp_send.cc the way from the send ring to a completion, qp_state.cc the rules
// of ibv_modify_qp, and qp_findings.cc the words for what fails. A call that returns an int gives 0 or an errno.
#pragma once

#include "linux/run/device.h"
#include "linux/run/keys.h"
#include "linux/run/queues.h"

#include <list>

namespace rp::run {

// Our copy of an entry of the send ring. Its segments or inline bytes follow it.
struct Request {
    const uint8_t* payload() const { return reinterpret_cast<const uint8_t*>(this + 1); }
    std::span<const rxe_sge> segments() const { return {reinterpret_cast<const rxe_sge*>(this + 1), count}; }

    uint64_t wr_id;
    uint64_t bytes;
    Opcode opcode;
    uint32_t count;
    bool is_inline;
    bool is_signaled;
    bool has_met_faults; // they are drawn once, however often it is held
    bool went_by_link;
    uint32_t faulty_key; // the local one, if any
    const char* why;     // it is malformed or has failed, where the fault alone does not say
    union {
        shm::Destination destination;
        Binding binding;
    };
};

// The Operands of a Flush.
struct Flush {
    uint64_t bytes;
    uint32_t access;
    uint32_t is_of_whole_region;
};

// For Node::on_stray.
void report_stray(const shm::Packet& packet);

// Checks an address vector, and fills in all of a destination but the queue pair and its Q_Key.
[[nodiscard]] int resolve_path(const ib_uverbs_qp_dest& path, shm::Destination& destination);

class Qp final : public Object, public shm::QueuePair, public AutoHook<Doomed>, public AutoHook<Stopped> {
public:
    static constexpr Kind own_kind = Kind::queue_pair;

    struct Parts {
        Context& context;
        Domain& domain;
        CompletionQueue &send_cq, &receive_cq;
        SharedReceiveQueue* shared;
    };

    Qp(const Parts& parts, Type type, uint64_t user_handle);
    ~Qp() override;
    [[nodiscard]] int create(const ib_uverbs_ex_create_qp& request);
    rxe_create_qp_resp ring_places() const;

    [[nodiscard]] int modify(const ib_uverbs_modify_qp& change);
    QpValues query() const;
    [[nodiscard]] int ring_doorbell();

    [[nodiscard]] int attach(const shm::Gid& group);
    [[nodiscard]] int detach(const shm::Gid& group);

    // To the error state, unless it is in RESET. The second tells the program so.
    void stop();
    void stop_fatally();
    // False if there were none.
    bool flush_receives();

    EventSource events;

private:
    using Fault = shm::Fault;
    using Work = shm::Work;

    struct Group {
        shm::Gid gid;
        shm::Membership membership;
    };

    // qp.cc
    void enter(QpState next);
    void publish();
    void publish_sending(bool is_sending);
    void complete(CompletionQueue& queue, const ib_uverbs_wc& completion, bool is_solicited);
    Fault locate(std::span<const rxe_sge> segments, uint32_t domain, uint32_t access, uint32_t offset, uint32_t bytes,
                 shm::Extents& extents, uint32_t& faulty_key) const;
    Fault locate_local(void* tag, shm::Access access, uint32_t offset, uint32_t bytes, shm::Extents& extents) override;
    Fault locate_remote(const shm::Packet& request, shm::Access access, uint32_t offset, uint32_t bytes,
                        shm::Extents& extents) override;
    Fault invalidate(uint32_t key) override;
    Fault flush_memory(const shm::Packet& request, const shm::Operands& operands) override;
    bool take_receive(shm::Receive& receive) override;
    void on_received(const shm::Receive& receive, const shm::Packet& message, Fault fault) override;
    void on_error(Fault fault, bool as_responder) override;
    ReceiveQueue& receives() { return shared_.get() != nullptr ? *shared_.get() : own_receives_; }
    uint32_t receive_domain() const { return shared_.get() != nullptr ? shared_->domain->id : domain_->id; }

    // qp_send.cc
    void admit_requests();
    void read_request(uint32_t index, Request& request, Work& work);
    const char* read_operation(const rxe_send_wr& wr, Request& request, Work& work);
    Route route(Work& work) override;
    Fault check(Request& request, const Work& work, shm::Extents& memory);
    Route meet_faults(Request& request, Work& work);
    Route try_visit(const Work& work, const shm::Extents& memory);
    void locate_destination(const Work& work, shm::Destination& destination) override;
    void on_completed(const Work& work) override;
    void resume() { transmit(); }

    // qp_state.cc
    uint32_t find_bad_values(const ib_uverbs_modify_qp& change) const;
    void store_values(const ib_uverbs_modify_qp& change);

    // qp_findings.cc. The first two return the completion's status.
    Status report_request(const Request& request, const Work& work) const;
    Status report_receive(const shm::Packet& message, Fault fault) const;
    void report_early_post(uint32_t index) const;
    void on_refused(const shm::Packet& request, Fault fault) override;
    void on_unreachable(uint32_t peer_number) override;

    Context& context_;
    Use<Domain> domain_;
    Use<CompletionQueue> send_cq_, receive_cq_;
    Use<SharedReceiveQueue> shared_;
    QpRecord* record_ = nullptr;
    QpState verbs_state_ = QpState::reset;
    QpValues values_{};
    bool owes_drained_event_ = false;
    std::list<Group> groups_;

    // The ring's entries from `completed_` to `admitted_` are the fabric's, and have their copies in `requests_`.
    Ring send_ring_;
    std::unique_ptr<uint8_t[]> requests_;
    size_t request_bytes_ = 0;
    uint32_t completed_ = 0, admitted_ = 0;
    bool is_last_brief_ = false; // of the requests that were admitted
    shm::Alarm delay_{device().node.fabric.poller, method<&Qp::resume>, this};

    // Visits begin when the link has carried one request, which proves the numbers at both ends.
    enum class Acquaintance : uint8_t { unproven, proven, looked_up } acquaintance_ = Acquaintance::unproven;
    std::optional<Visitor> visitor_;
    uint32_t link_credit_ = 0; // requests that may follow a declined visit on the link, before one waits to try again

    ReceiveQueue own_receives_;
    PostedReceive receive_{};
    bool holds_receive_ = false;
    uint32_t faulty_receive_key_ = 0;

    // Of refusals that may come again and again.
    uint32_t reported_refusals_ = 0; // a bit for each Fault
    uint64_t starved_since_ns_ = 0;
};

const char* name_of(QpState state);

} // namespace rp::run
