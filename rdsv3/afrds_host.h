// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A system's AF_RDS sockets, for rdmaport/afrds.h.
//
//   a module -> File -> Socket -> ...      A File is what a descriptor names. Binding gives it a Socket.
//               Host -> Node               A Host has its Files, and a Node for each address that was ever bound.
//
// A node outlives its sockets, since its connections and sequence numbers are the machine's and not one program's.
// It has one of two loops. Only listed addresses go to the one that asks for `auto`, so no other can come to listen on
// software iWARP, even by losing its device.
//
// Who runs it: programs' threads, which alone touch their memory (afrds_file.h), and the loops.
// Lock order: the host's monitor, a file's, a pool's. None is held across a copy, a loop's call or `wake`.
#pragma once

#include "core/util/lock.h"
#include "rdsv3/afrds_file.h"

struct rp_afrds_host {};

namespace rp::rds {

class Node;

// Runs `work` on the loop, and returns its status.
template <class Work>
rp_status call_on(rp_loop* loop, Work work)
{
    return rp_loop_call(
        loop, [](void* context) -> rp_status { return (*static_cast<Work*>(context))(); }, &work);
}

class Host : public rp_afrds_host, Pinned {
public:
    [[nodiscard]] static rp_status make(const rp_afrds_options* given, rp_afrds_host*& host);
    Host(const rp_afrds_options& options, const rp_afrds_system& system, rp_loop* plain, rp_loop* listed);
    rp_status close();

    const rp_afrds_system& system() const { return system_; }
    // For allocations.
    rp_loop* loop() const { return sites_[0].loop; }
    rp_loop* loop_for(const rp_addr& local) const { return sites_[is_listed(local) ? 1 : 0].loop; }
    // The node that has this socket address.
    rp_addr node_at(const rp_addr& addr) const;
    // On loop_for(local). Finds or makes it.
    [[nodiscard]] rp_status node_for(const rp_addr& local, Node*& node);

    void add(File& file);
    void remove(File& file);

    // See afrds_tables.cc.
    [[nodiscard]] rp_status list(int name, rp_afrds_range& wanted, uint32_t& row_bytes);

private:
    class Table;

    static constexpr size_t max_nodes = 128;

    // A loop, and what only it touches.
    struct Site {
        rp_loop* loop = nullptr;
        Node* nodes[2 * max_nodes]{}; // the second half is for loopback, whose many addresses any user can bind
    };

    bool is_listed(const rp_addr& local) const;
    rp_status start_node(rp_loop* on, const rp_addr& local, Node*& node) const;
    void fill(Table& table);

    const rp_afrds_options options_;
    const rp_afrds_system system_;
    Site sites_[2]; // the second has a loop only if addresses are listed
    Monitor monitor_{"rds host"};
    List<File, Host> files_;
};

} // namespace rp::rds
