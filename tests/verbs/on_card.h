// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop and its connections on the model. Include it last.
#pragma once

#include "tests/verbs/card.h"

#include "tests/verbs/requests.h"

namespace rp::test {

inline constexpr const char* modelled_peer = "192.0.2.1:7";

// Its end fails the test if anything is left on the card.
struct Host {
    Card card;
    TestLoop loop{open_loop()};

    explicit Host(const Driver& driver) : card{driver} {}
    ~Host() noexcept(false)
    {
        if (std::uncaught_exceptions() != 0)
            return;
        loop.finish();
        LONGS_EQUAL(0, card.regions.size());
        LONGS_EQUAL(0, card.domains);
    }
};

struct Dialled : End {
    Card::QueuePair* queue_pair = nullptr;

    explicit Dialled(TestLoop& loop) : End{loop} { resolve(loop, address(modelled_peer)); }
    Dialled(TestLoop& loop, const rp_cm_params& params) : Dialled{loop} { connect(loop, params); }
    ~Dialled() { close(); }

    void connect(TestLoop& loop, const rp_cm_params& params)
    {
        CHECK_OK(rp_cm_connect(id, &params));
        await(loop, RP_CM_ESTABLISHED);
        queue_pair = card->newest;
    }
};

} // namespace rp::test
