// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A model of one card under libibverbs and librdmacm, with a driver's habits. It defines those libraries' functions,
// so the provider runs on it unchanged. No byte moves: the test plays the peer, and the card checks keys.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace rp::test {

enum class Keys {
    lowest_free,        // and there is no re-registration
    stack_for_each_size // and re-registration keeps the key
};

struct Driver {
    const char* name;
    uint32_t vendor;
    ibv_transport_type transport;
    uint8_t link_layer;
    Keys keys;
};

inline constexpr Driver mlx5_ib{"mlx5", 0x02c9, IBV_TRANSPORT_IB, IBV_LINK_LAYER_INFINIBAND, Keys::stack_for_each_size};
inline constexpr Driver mlx5_roce{"mlx5", 0x02c9, IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET, Keys::stack_for_each_size};
inline constexpr Driver bnxt_re{"bnxt_re", 0x14e4, IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};
inline constexpr Driver irdma_roce{"irdma", 0x8086, IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};
inline constexpr Driver rxe{"rxe", 0xffffff, IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};
inline constexpr Driver cxgb4{"cxgb4", 0x1425, IBV_TRANSPORT_IWARP, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};
inline constexpr Driver irdma{"irdma", 0x8086, IBV_TRANSPORT_IWARP, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};
inline constexpr Driver qedr{"qedr", 0x1077, IBV_TRANSPORT_IWARP, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};
inline constexpr Driver erdma{"erdma", 0x1ded, IBV_TRANSPORT_IWARP, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};
inline constexpr Driver siw{"siw", 0x626d74, IBV_TRANSPORT_IWARP, IBV_LINK_LAYER_ETHERNET, Keys::lowest_free};

// An event of rdma_cm, as the library hands it over.
struct CmEvent {
    rdma_cm_event_type type;
    int status = 0;
    uint8_t responder_resources = 0;
    uint8_t initiator_depth = 0;
    const char* private_data = "";
};

struct Card {
    static constexpr size_t page_bytes = 4096;
    static constexpr int max_read_depth = 16;

    struct Region : ibv_mr {
        uint64_t iova;
        unsigned access;
        size_t size_class;
    };
    struct Posted {
        uint64_t id;
        bool is_signalled;
        std::vector<ibv_sge> list;
    };
    struct QueuePair : ibv_qp {
        std::deque<Posted> sends, receives;
        uint8_t rnr_retry;
    };
    struct SharedQueue : ibv_srq {
        std::deque<Posted> receives;
    };

    // There is one at a time.
    explicit Card(const Driver& chosen);
    ~Card();
    Card(const Card&) = delete;

    // The peer's part.
    bool may_write(const QueuePair& through, uint32_t key, uint64_t addr);
    void receive(QueuePair& on, ibv_wc_opcode opcode, uint32_t bytes);
    void complete_sends(QueuePair& on);
    // False if nothing listens in that family.
    bool request(int family, const CmEvent& event);

    size_t pinned_bytes();

    const Driver driver;
    std::recursive_mutex mutex;
    ibv_device device{};
    ibv_context cm_context{};

    // Set by the test.
    CmEvent answer;                           // to rdma_connect
    int connect_error = 0;                    // or it fails at once
    std::atomic<bool> blocks_connect = false; // the next one, as siw does for a silent host
    uint8_t peers_rnr_retry = 0;
    uint8_t routed_gid_index = 0;
    std::vector<ibv_gid_entry> gids;
    size_t pin_limit = SIZE_MAX;
    bool holds_sends = false;
    bool is_unplugged = false;
    bool forbids_netlink = false;
    bool has_tcp_diag = true;

    // Seen by the test.
    std::map<uint32_t, Region> regions;
    QueuePair* newest = nullptr;
    rdma_conn_param spoken{};
    int completion_descriptor = -1;
    int handle_gid_index = -1;
    size_t registrations = 0;
    size_t domains = 0;

    // The model's own.
    std::map<size_t, std::vector<uint32_t>> freed_keys;
    uint32_t next_number = 1;
    std::list<rdma_cm_id*> listeners;
    std::list<ibv_cq*> completion_queues;
    std::list<int> diagnostics; // the kernel's ends
};

extern Card* card;

} // namespace rp::test
