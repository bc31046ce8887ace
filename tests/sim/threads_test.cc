// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Entering a loop and submitting to it, at moments that the seed picks.
#include "tests/sim/pair.h"

using namespace rp::test;

namespace {

// Sends that reach the client's connection by both ways, between runs of the simulation.
class Sender {
public:
    explicit Sender(Pair& pair) : pair_{pair} {}

    void send()
    {
        Errand& errand = errands_.emplace_back(*this);
        errand.segments[errand.segment_count++] = pair_.buffer(pair_.client, errands_.size());
        is_calling_ = true;
        if (rp_sim_random(pair_.sim, 2) == 0) {
            note(rp_submit(pair_.client.id, &errand));
        } else {
            rp_loop_enter(pair_.client.loop, &errand.task);
        }
        is_calling_ = false;
        if (rp_sim_random(pair_.sim, 2) == 0)
            pair_.run_for(rp_sim_random(pair_.sim, 400 * RP_MICROSECOND));
    }

    bool is_settled() const { return completed + refused == errands_.size(); }

    uint32_t completed = 0, refused = 0;

private:
    struct Errand : rp_wr {
        explicit Errand(Sender& sender) : rp_wr{.done = on_done, .context = &sender, .op = RP_OP_SEND}
        {
            rp_task_init(&task, post, this);
        }

        rp_task task;
    };

    void note(rp_status status)
    {
        CHECK(status == RP_OK || status == RP_E_CLOSED);
        refused += status != RP_OK ? 1 : 0;
    }

    static void post(void* context)
    {
        auto* errand = static_cast<Errand*>(context);
        auto& self = *static_cast<Sender*>(errand->context);
        self.note(self.pair_.client.id != nullptr ? rp_post(self.pair_.client.id, errand) : RP_E_CLOSED);
    }

    static void on_done(rp_wr* wr)
    {
        auto& self = *static_cast<Sender*>(wr->context);
        CHECK(!self.is_calling_ && !self.pair_.client.is_over && wr->id == self.pair_.client.id);
        CHECK(std::exchange(self.last_bytes_, wr->segments[0].bytes) < wr->segments[0].bytes);
        ++self.completed;
    }

    Pair& pair_;
    std::list<Errand> errands_;
    uint32_t last_bytes_ = 0;
    bool is_calling_ = false;
};

constexpr uint32_t sends = 24;

void under_many_seeds(const std::function<void(Pair&, Sender&, std::vector<const Posted*>&)>& scene)
{
    uint64_t entries = 0;
    for (const char* profile : {"qedr-roce", "hermon", "siw"}) {
        for (uint64_t seed = 1; seed <= 40; ++seed) {
            Pair pair{profile, seed};
            pair.connect();
            std::vector<const Posted*> receives(sends);
            for (const Posted*& receive : receives)
                receive = &pair.post(pair.server, RP_OP_RECEIVE, sends);
            pair.run_for(RP_SECOND);
            Sender sender{pair};
            scene(pair, sender, receives);
            pair.run_until([&] { return sender.is_settled(); });
            entries += TestLoop{pair.client.loop}.counter("loop_entries");
            pair.finish();
        }
    }
    CHECK(entries > 100);
}

} // namespace

TEST_GROUP(threads){};

TEST(threads, SendsArriveInTheOrderOfTheCalls)
{
    under_many_seeds([](Pair& pair, Sender& sender, std::vector<const Posted*>& receives) {
        for (uint32_t index = 0; index < sends; ++index)
            sender.send();
        pair.run_until([&] { return receives.back()->is_done; });
        for (uint32_t index = 0; index < sends; ++index)
            CHECK_EQUAL(index + 1, receives[index]->bytes);
    });
}

TEST(threads, EachSendIsRefusedOrCompletesOnceHoweverTheConnectionEnds)
{
    uint32_t refused = 0;
    under_many_seeds([&](Pair& pair, Sender& sender, std::vector<const Posted*>&) {
        const uint64_t last = rp_sim_random(pair.sim, sends), how = rp_sim_random(pair.sim, 4);
        for (uint32_t index = 0; index < sends && pair.client.id != nullptr; ++index) {
            sender.send();
            if (index == last && how == 0)
                rp_cm_destroy(std::exchange(pair.client.id, nullptr));
            else if (index == last && how == 1)
                CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_CROSSED_CLOSE, 0, 0));
            else if (index == last)
                rp_cm_disconnect(how == 2 ? pair.client.id : pair.server.id);
        }
        refused += sender.refused;
    });
    CHECK(refused != 0);
}

TEST(threads, NoCallerEntersAFrozenHost)
{
    Pair pair;
    pair.connect();
    pair.run_for(RP_SECOND);
    CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_FREEZE, 0, RP_SECOND));
    const uint64_t start_ns = rp_now_ns(pair.client.loop);
    CHECK_OK(rp_loop_call(
        pair.client.loop, [](void*) { return RP_OK; }, nullptr));
    CHECK(rp_now_ns(pair.client.loop) >= start_ns + RP_SECOND);
    pair.finish();
}
