// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The module on the model, driven from the test's thread through the public API. Include it last.
#pragma once

#include "echo/echo.h"
#include "rdmaport/datagram.h"
#include "tests/illumos/model/model.h"

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <string>

#include "tests/support/test_loop.h"

// The entry points of the three modules.
extern "C" {
struct modinfo;
int rdmaport_init(), rdmaport_fini(), rdmaport_info(modinfo*);
int selftest_init(), selftest_fini(), adder_init(), adder_fini();
extern uint32_t rdmaport_time_wait_ms;
extern const char *rdmaport_selftest_address, *rdmaport_selftest_second_address, *rdmaport_adder_address;
}

namespace rp::test {

constexpr uint64_t patience_ns = 60 * RP_SECOND;

// A new seed for each model, from RDMAPORT_SEED (1).
void start_model();
// Fails the test if a rule was broken.
void stop_model();
// The same with both HCAs attached and the module loaded.
void boot(model_driver driver = MODEL_HERMON);
void shut_down();
bool log_has(std::string_view text);

struct Event {
    uint32_t type;
    rp_status status;
    std::string private_data;
};

// A loop and what is made on it. Failures are returned, never checked, so that it serves under injected faults.
class Rig {
public:
    struct End {
        Rig& rig;
        rp_cm_id* id = nullptr;
        bool is_datagram = false;
        rp_destination destination{}; // from the latest event that had one
        std::deque<Event> events{};
        std::deque<End*> arrivals{};
    };

    struct Request {
        Rig& rig;
        rp_wr wr{};
        rp_destination destination{};
        const rp_buffer* buffer = nullptr;
        bool pending = false;
    };

    Rig();
    Rig(const Rig&) = delete;
    // Ends whatever is left. Then the loop must be idle.
    ~Rig();

    rp_loop* loop() const { return loop_; }
    rp_status call(const std::function<rp_status()>& run);

    End& end(bool is_datagram = false);
    Event next(End& end);
    rp_cm_info query(End& end);
    // `bound` gets the port.
    rp_status listen(End& listener, const char* local, rp_addr* bound);
    rp_status resolve(End& client, const rp_addr& peer, const rp_addr* local = nullptr);
    rp_status request(End& client, const rp_addr& peer, const rp_cm_params* params = nullptr);
    // Null if the client's attempt ends first.
    End* arrival(End& listener, End& client);
    rp_status accept(End& server, End& client, rp_srq* srq = nullptr);
    // All of the above. Null on any failure.
    End* connect(End& listener, End& client, const rp_addr& peer);

    // With `depth` receives posted, which are returned in `receives`.
    rp_status share_receives(End& end, uint32_t depth, rp_srq** srq, std::deque<Request*>* receives = nullptr);
    // Gives the request a buffer that holds a datagram, unless it is a revoke. A destination is copied.
    // `wr.bytes`, if set, is how much of the buffer to use, and `data` what to put there.
    Request& post(End& end, rp_wr wr, const void* data = nullptr);
    // A finished request once more, on the same buffer.
    Request& repeat(End& end, const rp_wr& earlier);
    rp_status finish(Request& request);

private:
    rp_status create(End& end);
    static void on_event(void* context, const rp_cm_event* event);
    static void on_done(rp_wr* wr);
    Request& submit(End& end, const rp_wr& wr, rp_srq* srq, const void* data = nullptr);
    void wait(const std::function<bool()>& done);

    rp_loop* loop_ = nullptr;
    std::mutex lock_;
    std::condition_variable changed_;
    std::list<End> ends_;
    std::list<Request> requests_;
    std::list<rp_srq*> srqs_;
};

// A loaded module, and a listener on the first HCA.
struct Listening : Utest {
    void setup() override;
    void teardown() override;

    // The client, and then the server.
    std::pair<Rig::End&, Rig::End&> connect(Rig::End& to, const rp_addr& peer) const;
    std::pair<Rig::End&, Rig::End&> connect() const { return connect(*listener, addr); }
    // How a connection that is meant to fail ends.
    rp_status attempt(const rp_addr& peer) const;

    bool is_datagram = false;
    Rig* rig = nullptr;
    Rig::End* listener = nullptr;
    rp_addr addr{};
};

rp_addr at(const char* text, uint16_t port);
model_wire wire();
// Polls.
void await(const std::function<bool()>& done, const char* what = "the awaited condition never came");
void await_call(model_call call, uint32_t count);

} // namespace rp::test
