// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steady echoes between a client's loop and a server's, over software iWARP on loopback. One thread turns the two in
// turn, so the work is the same in every run. Failures throw.
#pragma once

#include "os/os.h"

#include <memory>
#include <string>
#include <vector>

namespace rp::load {

struct Shape {
    std::string protocol; // rpc, rds, 9p or block
    uint32_t bytes = 0;   // of payload each way; for rpc, 0 is the NULL procedure
    uint32_t depth = 1;   // echoes in flight. RDS spreads them over its sockets
    uint32_t sockets = 1; // of each RDS node
};

// What both loops have asked of their environments.
struct Usage {
    uint64_t allocations = 0;
    uint64_t bytes = 0; // now held
    uint64_t turns = 0;
};

class Echoes {
public:
    static std::unique_ptr<Echoes> make(const Shape& shape);
    Echoes(const Echoes&) = delete;
    Echoes& operator=(const Echoes&) = delete;
    virtual ~Echoes();

    // Until `count` more have come back. Others stay in flight.
    void run(uint64_t count);
    const Usage& usage() const { return usage_; }

protected:
    explicit Echoes(const Shape& shape);

    // From callbacks, which must not throw.
    void expect(bool condition, const char* what);
    void expect_ok(rp_status status) { expect(status == RP_OK, status == RP_OK ? "" : rp_status_message(status)); }
    // After the objects have been closed, and while their callbacks can still run.
    void destroy_loops();

    const Shape shape_;
    std::vector<uint8_t> payload_;
    rp_loop* client_ = nullptr;
    rp_loop* server_ = nullptr;
    uint64_t returned_ = 0;

private:
    struct Meter : os_env_ops {
        const os_env_ops* real;
        Usage* usage;
    };

    rp_loop* make_loop();

    Usage usage_;
    Meter meter_{};
    const char* failure_ = nullptr;
};

} // namespace rp::load
