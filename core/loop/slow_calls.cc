// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/loop/slow_calls.h"

#include "core/util/callbacks.h"

namespace rp {

rp_status SlowCalls::start()
{
    os_env* env = core_loop_env(loop_);
    if (worker_ == nullptr)
        worker_ = env->ops->worker_create(env, method<&SlowCalls::run_waiting>, this);
    return worker_ != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

void SlowCalls::stop()
{
    os_env* env = core_loop_env(loop_);
    if (worker_ != nullptr)
        env->ops->worker_destroy(env, std::exchange(worker_, nullptr));
}

void SlowCalls::submit(const os_provider& provider, Job& job, rp_callback* work, rp_callback* done, void* context)
{
    job.work = work;
    job.done = done;
    job.context = context;
    job.loop = loop_;
    if ((provider.flags & OS_PROVIDER_NEVER_SLEEPS) != 0) {
        rp_callback* run_on_loop = [](void* self) { run(*static_cast<Job*>(self)); };
        rp_task_init(&job.task, run_on_loop, &job);
        rp_loop_post(loop_, &job.task);
        return;
    }
    ++unfinished_;
    {
        Lock lock{monitor_};
        waiting_.push_back(job);
    }
    os_env* env = core_loop_env(loop_);
    env->ops->worker_kick(env, worker_);
}

void SlowCalls::run(Job& job)
{
    rp_callback* done = job.done;
    job.work(job.context);
    if (done == nullptr)
        return;
    rp_task_init(&job.task, done, job.context);
    rp_loop_post(job.loop, &job.task);
}

void SlowCalls::run_waiting()
{
    for (;;) {
        monitor_.lock();
        Job* job = take_front(waiting_);
        monitor_.unlock();
        if (job == nullptr)
            return;
        run(*job);
        if (--unfinished_ == 0)
            rp_loop_wake(loop_); // rp_loop_destroy may be waiting for this
    }
}

} // namespace rp
