// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One AF_RDS socket: what stands between a program's threads and the Socket on the loop.
//
// A thread copies straight between its own memory and a datagram, so the loop never waits for a page. In steady traffic
// the thread does not wait for the loop either. Arrivals are handed over to `unread_`, where it takes them. A plain
// datagram for the same port as the last goes on `unsent_`, and `sync` passes it on. Any other send is a call on the
// loop, which may refuse it. So the file keeps both buffers' books, and a newly congested port may get one more batch.
//
// A closed file stays until the devices have given back every loan.
#pragma once

#include "core/util/assert.h"
#include "core/util/lock.h"
#include "rdsv3/afrds_loan.h"
#include "rdsv3/datagram.h"

struct rp_afrds_socket {};

namespace rp::rds {

class Host;
class Peer;
class Pool;

// Whether a socket may have, or send to, this address.
bool is_unicast(const rp_addr& addr);

class File : public rp_afrds_socket, public ListHook<Host>, Pinned {
public:
    File(Host& host, void* context);

    // On a program's thread: the calls of afrds.h.
    void close();
    [[nodiscard]] rp_status bind(const rp_addr& local);
    [[nodiscard]] rp_status connect(const rp_addr& peer);
    rp_afrds_info describe();
    rp_afrds_settings settings() const;
    [[nodiscard]] rp_status set_option(int name, const void* value, size_t bytes);
    [[nodiscard]] rp_status set_type_of_service(uint8_t tos);
    [[nodiscard]] rp_status cancel(const rp_addr& peer);
    [[nodiscard]] rp_status send(const rp_afrds_call& call);
    [[nodiscard]] rp_status receive(rp_afrds_call& call);
    uint32_t poll();
    void on_resized();

    template <class Visit>
    void for_each_unread(Visit visit)
    {
        const Lock lock{monitor_};
        for (const Incoming& datagram : unread_)
            visit(datagram);
    }

    // For loans, once it is bound.
    const rp_afrds_system& system() const;
    rp_loop* loop() const { return loop_; }
    Socket* socket() const { return socket_; }
    // False at the limit.
    [[nodiscard]] bool add_loan();
    // On the loop. The loan's memory has been given back. Each destroys the loan, or queues it as a notification.
    void retire(Offer& offer);
    void retire(Operation& operation, bool is_wanted);
    void on_region_ended(bool is_lost);

private:
    // What a send brings besides its data.
    struct Extras {
        uint64_t cookie = 0;    // of the region to offer
        bool is_mapped = false; // by this send
        Operation* operation = nullptr;
    };

    struct Deadline {
        explicit Deadline(uint64_t timeout_ns);
        bool may_wait;
        uint64_t at_ns;
    };

    // With the monitor held.
    template <class Condition>
    rp_status await(const Deadline& deadline, Condition is_met)
    {
        while (!is_met()) {
            if (!deadline.may_wait)
                return RP_E_AGAIN;
            RP_TRY(monitor_.wait_interruptible(deadline.at_ns));
        }
        return RP_OK;
    }

    bool is_bound();
    bool has_room();
    void announce(uint32_t ready);

    // afrds_file.cc
    rp_status attach(const rp_addr& local);
    rp_status detach();
    void on_event(const rp_rds_event* event);
    void note_recovery(uint64_t uncongested_ports);
    void sync();
    void drop_loan();

    // afrds_send.cc
    rp_status destination(const rp_afrds_call& call, rp_addr& to) const;
    rp_status prepare(const rp_afrds_control& control, Extras& extras);
    rp_status dispatch(Outgoing& datagram, const rp_addr& to, const Extras& extras, const Deadline& deadline);
    rp_status admit(Outgoing& datagram, const rp_addr& to, const Extras& extras);
    void pass_on();
    void follow(Peer* peer, const rp_addr& to);

    // afrds_receive.cc
    rp_status take_datagram(rp_afrds_call& call, Incoming& datagram);

    // afrds_regions.cc
    rp_status get_region(const abi::RegionArgs& args, uint64_t& cookie);
    rp_status free_region(uint64_t cookie, const Deadline& deadline);
    Offer* find_offer(uint64_t cookie);

    Host& host_; // until closed
    rp_loop* const home_;
    void* const context_;
    rp_task task_; // runs `sync`

    // Set by the bind.
    rp_loop* loop_ = nullptr;
    Pool* pool_ = nullptr;

    // The loop's.
    Socket* socket_ = nullptr; // null again once closed
    Peer* peer_ = nullptr;     // for which `unsent_` is
    Offer::Index offers_;
    uint32_t last_handle_ = 0;

    // The rest is the monitor's.
    Monitor monitor_{"rds file"};
    rp_afrds_info info_{};
    bool is_binding_ = false;
    bool has_sent_ = false;
    uint32_t loans_ = 0;
    uint64_t changes_ = 0; // counts recoveries of ports and ends of regions

    rp_addr route_{}; // the port that needs no call on the loop; family 0 if none
    Outgoing::Queue unsent_;
    uint64_t unsent_bytes_ = 0;
    uint64_t sent_bytes_ = 0; // the socket's, at the last `sync`
    bool wants_room_ = false;

    List<Incoming> unread_;
    uint64_t unread_bytes_ = 0;
    uint32_t receive_limit_ = 0;
    bool is_congested_ = false;

    List<Operation> notices_;
    uint64_t refused_ports_ = 0;   // of sends that would not wait
    uint64_t recovered_ports_ = 0; // of those, for RDS_CONG_MONITOR
    uint32_t hints_ = 0;           // and what poll says of them without it
    bool has_lost_cookie_ = false;
};

} // namespace rp::rds
