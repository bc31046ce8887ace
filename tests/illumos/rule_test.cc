// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The model is only worth trusting if it catches what it claims to.
#include "tests/illumos/misuse.h"

#include "tests/illumos/rig.h"

namespace rp::test {

TEST_GROUP(Rules){};

TEST(Rules, AWellBehavedClientBreaksNone)
{
    start_model();
    model_attach(0, MODEL_HERMON);
    misuse_break(MODEL_RULE_COUNT);
    stop_model();
}

static void check_fires_alone(model_rule broken)
{
    start_model();
    model_attach(0, MODEL_HERMON);
    misuse_break(broken);
    model_stop();
    for (int index = 0; index < MODEL_RULE_COUNT; ++index) {
        const auto rule = static_cast<model_rule>(index);
        // An audit while a request is open also finds the client's other things.
        if (broken != RULE_unanswered_request || (rule != RULE_leak && rule != RULE_undestroyed_lock))
            CHECK_EQUAL_TEXT(rule == broken, model_breaches(rule) != 0, model_rule_name(rule));
    }
}

#define RULE_TEST(name)                                                                                                \
    TEST(Rules, name)                                                                                                  \
    {                                                                                                                  \
        check_fires_alone(RULE_##name);                                                                                \
    }
MODEL_RULES(RULE_TEST)

TEST(Rules, ANoncoherentHcaNeedsBothSyncs)
{
    start_model();
    model_attach(0, MODEL_NONCOHERENT);
    CHECK_TRUE(misuse_send_byte(true, true));
    CHECK_FALSE(misuse_send_byte(false, true));
    CHECK_FALSE(misuse_send_byte(true, false));
    stop_model();
}

} // namespace rp::test
