// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A provider case is a coroutine, so that it reads from top to bottom yet runs on the loop and never blocks.
// Scripts form a stack: awaiting one pushes it, and the rig resumes whichever is on top.
#pragma once

#include "core/util/objects.h"

#include <coroutine>

namespace rp::contract {

class Rig;

// A coroutine whose first parameter is the Rig, from whose loop its frame comes.
class [[nodiscard]] Script {
public:
    struct promise_type;
    using Handle = std::coroutine_handle<promise_type>;

    struct promise_type {
        struct Unused {
            Unused() = default;
            Unused(const auto&) {}
        };

        // Not a template, which g++ would not pair with the delete.
        static void* operator new (size_t bytes, Rig& rig, Unused = {}, Unused = {}, Unused = {}, Unused = {},
                                   Unused = {}) noexcept;
        static void operator delete(void* frame, size_t bytes);
        static Script get_return_object_on_allocation_failure() { return Script{{}}; }

        explicit promise_type(Rig& owner, const auto&...) : rig{owner} {}
        Script get_return_object() { return Script{Handle::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}

        Rig& rig;
        Handle caller;
    };

    bool await_ready() const { return false; }
    void await_suspend(Handle caller) const;
    void await_resume() const {}

    Handle handle; // null without memory; the rig destroys it
};

} // namespace rp::contract
