// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Two simulated hosts with a connection between them, for tests that post single requests.
#pragma once

#include "rdmaport/datagram.h"
#include "rdmaport/sim.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <string>

#include "tests/support/test_loop.h"

namespace rp::test {

struct Posted : rp_wr {
    bool is_done = false;
    rp_destination peer{};
};

struct Side {
    bool saw(rp_cm_event_type type) const { return std::count(events.begin(), events.end(), type) != 0; }

    rp_sim_host* host = nullptr;
    rp_loop* loop = nullptr;
    rp_cm_id* id = nullptr;
    rp_cm_params params{.size = sizeof params, .responder_resources = 1, .initiator_depth = 1};
    std::vector<uint32_t> events;
    std::vector<bool> power;
    rp_destination destination{};
    bool is_over = false;
    rp_status final_status = RP_OK;
};

struct Report {
    uint32_t misuse;
    rp_sim_host* host;
    const rp_wr* wr;
    std::string text;
};

class Pair {
public:
    explicit Pair(const char* profile = "qedr-roce", uint64_t seed = 1);

    // Up to the request, which the server has yet to answer.
    void request(bool is_datagram = false);
    void connect(bool is_datagram = false);
    // Closes everything, and fails the test after a report that it has not taken.
    void finish();

    rp_segment buffer(Side& side, uint32_t bytes);
    Posted& prepare(rp_op op, rp_segment segment, uint32_t flags = 0);
    Posted& post(Side& side, Posted& request);
    Posted& post(Side& side, rp_op op, uint32_t bytes) { return post(side, prepare(op, buffer(side, bytes))); }
    Posted& expose(Side& side, rp_segment segment, uint32_t flags);
    Posted& aim(Side& side, rp_op op, uint32_t bytes, const Posted& exposure);

    void run_for(uint64_t duration_ns) const { CHECK_OK(rp_sim_run(sim, duration_ns, nullptr, nullptr)); }
    void run_until(std::function<bool()> is_done) const;
    // The one report since the last, which must be of this kind and hold these words.
    Report take_report(rp_sim_misuse misuse, const char* words);

    rp_sim* sim = nullptr;
    Side server;
    Side client;
    rp_cm_id* listener = nullptr;
    std::string trace;

private:
    std::vector<Report> reports_;
    std::vector<const rp_buffer*> buffers_;
    std::list<Posted> requests_;
};

} // namespace rp::test
