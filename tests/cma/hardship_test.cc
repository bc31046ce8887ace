// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Whole connections over software iWARP, abandoned at a random step or starved of memory.
#include "os/provider.h"
#include "tests/cma/scripted_provider.h"

#include <list>

#include "tests/support/test_loop.h"

using namespace rp::test;

namespace {

// Both ends post a receive, connect, send one message and disconnect. Any failure just ends the id.
class Rally {
public:
    explicit Rally(rp_loop* loop) : loop_{loop} {}

    bool listen()
    {
        const rp_addr any_port = address("127.0.0.1");
        rp_cm_info info{.size = sizeof info};
        const bool listening = rp_cm_create(loop_, on_listener, this, &listener_) == RP_OK &&
                               rp_cm_bind(listener_, &any_port) == RP_OK && rp_cm_listen(listener_, 0) == RP_OK &&
                               rp_cm_query(listener_, &info) == RP_OK;
        server_ = info.local;
        return listening;
    }

    void connect()
    {
        rp_cm_id* id = nullptr;
        if (rp_cm_create(loop_, on_listener, this, &id) == RP_OK)
            adopt(id).go_on(rp_cm_resolve_addr(id, &server_, 0));
    }

    void abandon(size_t index)
    {
        if (!ends_.empty())
            rp_cm_disconnect(std::next(ends_.begin(), static_cast<long>(index % ends_.size()))->id);
    }

    void stop_listening() { rp_cm_destroy(std::exchange(listener_, nullptr)); }
    size_t open_ids() const { return ends_.size(); }

    unsigned ids = 0;
    unsigned final_events = 0;
    unsigned messages = 0;
    unsigned late_completions = 0;

private:
    struct End {
        void go_on(rp_status status) const
        {
            if (status != RP_OK)
                rp_cm_disconnect(id);
        }

        rp_status post(rp_wr& wr, rp_op op)
        {
            wr = {.done = on_done, .context = this, .op = static_cast<uint16_t>(op)};
            const rp_status status = rp_post(id, &wr);
            outstanding += status == RP_OK ? 1 : 0;
            return status;
        }

        Rally& rally;
        rp_cm_id* id;
        rp_wr receive{};
        rp_wr send{};
        unsigned outstanding = 0;
        unsigned succeeded = 0;
    };

    End& adopt(rp_cm_id* id)
    {
        ++ids;
        End& end = ends_.emplace_back(End{*this, id});
        rp_cm_set_handler(id, on_event, &end);
        return end;
    }

    static void on_listener(void* self, const rp_cm_event* event)
    {
        End& end = static_cast<Rally*>(self)->adopt(event->id);
        end.go_on(end.post(end.receive, RP_OP_RECEIVE));
        end.go_on(rp_cm_accept(end.id, nullptr));
    }

    static void on_event(void* context, const rp_cm_event* event)
    {
        End& end = *static_cast<End*>(context);
        if (event->type == RP_CM_ADDR_RESOLVED) {
            end.go_on(end.post(end.receive, RP_OP_RECEIVE));
            end.go_on(rp_cm_resolve_route(end.id, 0));
        } else if (event->type == RP_CM_ROUTE_RESOLVED) {
            end.go_on(rp_cm_connect(end.id, nullptr));
        } else if (event->type == RP_CM_ESTABLISHED) {
            end.go_on(end.post(end.send, RP_OP_SEND));
        } else {
            Rally& rally = end.rally;
            rally.final_events += event->is_final ? 1 : 0;
            rally.late_completions += end.outstanding;
            rp_cm_destroy(end.id);
            rally.ends_.remove_if([&](const End& other) { return &other == &end; });
        }
    }

    static void on_done(rp_wr* wr)
    {
        End& end = *static_cast<End*>(wr->context);
        --end.outstanding;
        end.rally.messages += wr->status == RP_OK && wr->op == RP_OP_RECEIVE ? 1 : 0;
        if (wr->status == RP_OK && ++end.succeeded == 2)
            rp_cm_disconnect(end.id);
    }

    rp_loop* loop_;
    rp_cm_id* listener_ = nullptr;
    rp_addr server_{};
    std::list<End> ends_;
};

// The real environment, but for one allocation that fails.
struct Famine {
    static os_env* create(long allocations_before_failure)
    {
        os_env* env = nullptr;
        CHECK_OK(os_env_create(&env));
        real = env->ops;
        ops = *real;
        ops.alloc = [](os_env* self, size_t bytes, os_memory kind) {
            void* block = countdown-- != 0 ? real->alloc(self, bytes, kind) : nullptr;
            live_bytes += block != nullptr ? bytes : 0;
            return block;
        };
        ops.free = [](os_env* self, void* block, size_t bytes, os_memory kind) {
            live_bytes -= bytes;
            real->free(self, block, bytes, kind);
        };
        env->ops = &ops;
        countdown = allocations_before_failure;
        return env;
    }

    static inline const os_env_ops* real;
    static inline os_env_ops ops;
    static inline long countdown;
    static inline size_t live_bytes;
};

} // namespace

TEST_GROUP(Hardship){};

TEST(Hardship, TenThousandAbandonedConnectsEachEndOnce)
{
    TestLoop loop;
    Rally rally{loop};
    CHECK(rally.listen());
    std::minstd_rand random{7};
    for (unsigned attempt = 0; attempt < 10000; ++attempt) {
        rally.connect();
        for (unsigned turns = random() % 12; turns != 0; --turns)
            rp_loop_run(loop, 0);
        rally.abandon(random());
    }
    rally.stop_listening();
    loop.run_until([&] { return rally.open_ids() == 0; });
    CHECK_EQUAL(rally.ids, rally.final_events);
    CHECK_EQUAL(0, rally.late_completions);
    CHECK_TEXT(rally.messages > 0 && rally.messages < 20000, "some should get through, and some not");
    loop.finish();
}

TEST(Hardship, EachAllocationMayFail)
{
    unsigned messages = 0;
    long allowed = 0;
    for (Famine::countdown = -1; Famine::countdown < 0; ++allowed) {
        const rp_loop_options options{.size = sizeof options, .provider = "iwarp"};
        rp_loop* created = nullptr;
        if (core_loop_create(Famine::create(allowed), os_providers(), &options, &created) == RP_OK) {
            TestLoop loop{created};
            Rally rally{loop};
            if (rally.listen())
                rally.connect();
            loop.run_until([&] { return rally.open_ids() == 0; });
            rally.stop_listening();
            loop.finish();
            CHECK_EQUAL(rally.ids, rally.final_events);
            messages = rally.messages;
        }
        CHECK_EQUAL(0, Famine::live_bytes);
    }
    CHECK(allowed > 5);
    CHECK_EQUAL(2, messages); // in the last round, where nothing failed
}

TEST(Hardship, ACaptureIsNeverSilentlyEmpty)
{
    Script uncapturable;
    const rp_loop_options options{.size = sizeof options, .capture = [](void*, const void*, size_t) {}};
    TestLoop loop{uncapturable.make_loop(&options)};
    rp_cm_id* id = nullptr;
    CHECK_OK(rp_cm_create(
        loop, [](void*, const rp_cm_event*) {}, nullptr, &id));
    const rp_addr local = address("127.0.0.1");
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_cm_bind(id, &local));
    char text[RP_EXPLANATION_BYTES];
    STRCMP_CONTAINS("choose the iwarp provider", rp_loop_explain(loop, RP_E_UNSUPPORTED, text));
    rp_cm_destroy(id);
    loop.finish();
}
