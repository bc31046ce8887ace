// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An rdma_cm id, with the states, errnos and events that Linux gives it on RoCE.
//
//   idle -> bound -> listening
//             `-> resolved -> routed -> calling -> answered -.
//   a listener's child:               requested -> accepted -+-> connected -> disconnected -> time_wait -> over
//
// librdmacm moves the queue pair itself, and asks the id for the attributes (path.cc). An id for datagrams only
// exchanges a number and a Q_Key, and is then over. A call that returns an int gives 0 or an errno.
#pragma once

#include "linux/run/cm/address.h"
#include "linux/run/cm/events.h"
#include "linux/run/host.h"
#include "soft/shm/connection.h"

namespace rp::run {

// A number by which the program names an id or a multicast group.
struct CmHandle : TreeHook<> {
    uint32_t handle = 0;
    uint64_t uid = 0; // the program's word for it, in its events
    uint32_t events_taken = 0;
};

struct CmGroup : CmHandle {
    CmId* member = nullptr;
};

// Those of a process, since an id can move to another descriptor.
struct CmHandles {
    Tree<CmHandle, &CmHandle::handle> ids, groups;
    uint32_t next = 0;
    uint64_t last_answered = 0; // the service id
};

class CmId final : public CmHandle, shm::Connection {
public:
    enum QpType : uint8_t { any = 0, rc = 2, uc = 3, ud = 4 }; // libibverbs's numbers

    CmId(CmHandles& handles, CmEvents& events, shm::PortSpace space, uint8_t qp_type);
    ~CmId();

    [[nodiscard]] int set_option(uint32_t name, ConstBytes value);
    [[nodiscard]] int bind(const CmAddress& local);
    [[nodiscard]] int listen(uint32_t backlog);
    [[nodiscard]] int resolve_address(const CmAddress& local, const CmAddress& peer);
    [[nodiscard]] int resolve_route();
    [[nodiscard]] int connect(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece);
    // The passive side's reply or, without a valid `offer`, the active side's confirmation.
    [[nodiscard]] int accept(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece, uint64_t new_uid);
    [[nodiscard]] int reject(uint8_t reason, ConstBytes data);
    [[nodiscard]] int notify(uint32_t async_event);
    [[nodiscard]] int disconnect();
    [[nodiscard]] int join(const CmAddress& address, uint64_t group_uid, CmGroup*& group);
    void leave(CmGroup& group);

    void move_to(CmEvents& events);
    void on_event_taken(const CmEvent& event);
    void on_device_removed();

    const CmEvents& events() const { return *events_; }
    bool has_device() const { return has_device_; }
    // Then it can only be destroyed.
    bool has_lost_device() const { return has_device_ && is_device_removed(); }
    bool has_path() const { return state_ >= State::routed; }
    const CmAddress& local() const { return local_; }
    const CmAddress& peer() const { return peer_; }

    // path.cc
    [[nodiscard]] int qp_attributes(uint32_t qp_state, ib_uverbs_qp_attr& attributes) const;
    ib_user_path_rec path() const;
    ib_path_rec_data packed_path() const;
    CmAddress as_native(const CmAddress& address) const;

private:
    enum class State : uint8_t {
        idle,
        bound,
        listening,
        resolved,
        routed,
        calling,
        requested,
        answered,
        accepted,
        connected,
        disconnected, // by the peer; the program has yet to answer
        time_wait,
        over,
    };

    static constexpr uint32_t datagram_qkey = 0x01234567;

    bool is_datagram() const { return qp_type_ == ud; }
    bool is_connecting() const { return state_ >= State::calling && state_ <= State::connected; }
    int claim_port(rp_addr& addr);
    int say_hello(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece, uint32_t offset, uint32_t room);
    int dial();
    int reply(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece);
    void end();
    void on_alarm();

    void on_request(shm::Request* request);
    void adopt(shm::Request& request);
    void admit_requests();
    void on_reply(const shm::Hello& hello) override;
    void on_established() override;
    void on_ended(End end, const shm::Hello* hello) override;
    void report_refusal(uint8_t reason, const shm::Hello& hello);

    rdma_ucm_event_resp event_of(CmEventType type, int status = 0) const;
    void describe(const shm::Hello& hello, uint32_t offset, uint32_t bytes, rdma_ucm_event_resp& body) const;
    void report(const rdma_ucm_event_resp& body);
    ib_uverbs_ah_attr address_vector(const shm::Gid& destination) const;

    CmHandles& handles_;
    CmEvents* events_;
    const shm::PortSpace space_;
    uint8_t qp_type_;
    State state_ = State::idle;
    bool has_device_ = false;
    bool is_passive_ = false;
    CmAddress local_, peer_;
    shm::Port port_;

    bool reuses_address_ = false;
    bool is_ipv6_only_ = false;
    uint8_t ack_timeout_ = 17; // 4.096 us times 2 to this power

    shm::Listener listener_{run::node(), method<&CmId::on_request>, this};
    uint32_t backlog_ = 0;
    uint32_t pending_ = 0;   // requests among `events_`
    List<CmEvent> overflow_; // those past the backlog, whose callers would try again and again

    shm::Request request_;
    shm::Hello own_{}, theirs_{};
    uint8_t dials_ = 0;
    shm::Alarm alarm_{run::node().fabric.poller, method<&CmId::on_alarm>, this};
};

} // namespace rp::run
