// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks the state table cell by cell.
#include "cma/states.h"

#include "tests/support/test_loop.h"

using namespace rp::cma;

namespace {

void for_each_cell(const std::function<void(State, Input, Transition)>& visit)
{
    for (uint8_t row = 0; row < static_cast<uint8_t>(State::total); ++row) {
        for (uint8_t column = 0; column < static_cast<uint8_t>(Input::total); ++column)
            visit(State{row}, Input{column}, transition(State{row}, Input{column}));
    }
}

} // namespace

TEST_GROUP(StateTable){};

// A cell left out of a row would be zeroed, and so name `idle`.
TEST(StateTable, HasNoHolesAndNeverGoesBack)
{
    for_each_cell([](State state, Input, Transition cell) {
        CHECK(cell.verdict == Verdict::go ? cell.next >= state && cell.next < State::total : cell.next == State::total);
    });
}

TEST(StateTable, NoCallOfTheOwnerCanPanic)
{
    for_each_cell([](State, Input input, Transition cell) {
        CHECK(input >= Input::device_ready || cell.verdict != Verdict::bug);
    });
}

TEST(StateTable, EveryLiveStateCanStopAndOnlyDrainingCloses)
{
    for_each_cell([](State state, Input input, Transition cell) {
        if (input == Input::stop)
            CHECK(state < State::closing ? cell.next == State::closing : cell.verdict == Verdict::late);
        CHECK_EQUAL(state == State::closing && input == Input::drained, cell.next == State::closed);
    });
}
