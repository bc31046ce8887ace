// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A user's thread is a worker of the loop's environment that is kicked once.
#include "core/loop/loop.h"

struct rp_thread {
    rp_thread(rp_loop* its_loop, rp_callback* body, void* its_context) : loop{its_loop}, run{body}, context{its_context}
    {
    }

    static void start(void* context)
    {
        auto& self = *static_cast<rp_thread*>(context);
        self.id.store(os_thread_id());
        self.run(self.context);
        self.id.store(0);
    }

    rp_loop* loop;
    rp_callback* run;
    void* context;
    os_worker* worker = nullptr;
    std::atomic<uintptr_t> id{0}; // while it runs
};

rp_status rp_thread_create(rp_loop* loop, rp_callback* run, void* context, rp_thread** thread)
{
    if (loop == nullptr || run == nullptr || thread == nullptr)
        return RP_E_INVALID;
    RP_TRY(loop->check_process());
    if (loop->is_turning_here())
        return RP_E_CONTEXT;
    rp_thread* made = rp::create<rp_thread>(loop, loop, run, context);
    if (made == nullptr)
        return RP_E_NO_MEMORY;
    made->worker = loop->env->ops->worker_create(loop->env, rp_thread::start, made);
    if (made->worker == nullptr) {
        rp::destroy(loop, made);
        return RP_E_NO_RESOURCES;
    }
    *thread = made;
    loop->env->ops->worker_kick(loop->env, made->worker);
    return RP_OK;
}

rp_status rp_thread_join(rp_thread* thread)
{
    if (thread == nullptr)
        return RP_OK;
    rp_loop* loop = thread->loop;
    RP_TRY(loop->check_process());
    if (thread->id.load() == os_thread_id() || loop->is_turning_here())
        return RP_E_CONTEXT;
    const rp::Uncancelable uncancelable{loop};
    loop->env->ops->worker_destroy(loop->env, thread->worker);
    rp::destroy(loop, thread);
    return RP_OK;
}
