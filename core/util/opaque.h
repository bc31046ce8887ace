// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include <cstddef>

namespace rp {

// The library's view of the `opaque` field of a struct that the caller allocates.
template <class State, class Public>
State& opaque_of(Public* object)
{
    static_assert(sizeof(State) <= sizeof object->opaque && alignof(State) <= 8);
    return *reinterpret_cast<State*>(object->opaque);
}

} // namespace rp
