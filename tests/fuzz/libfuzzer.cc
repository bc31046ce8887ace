// SPDX-License-Identifier: MIT OR GPL-2.0-only
// libFuzzer's entry points. tests/fuzz/fuzz sets FUZZ_TARGET, and for a campaign FUZZ_SEEDS and FUZZ_CPU_SECONDS.
#include "tests/fuzz/input.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace {

const rp::fuzz::Target* chosen;

void write_seeds(const char* folder)
{
    int number = 0;
    for (const rp::fuzz::Data& seed : chosen->seeds()) {
        char path[4096];
        snprintf(path, sizeof path, "%s/seed-%d", folder, ++number);
        FILE* file = fopen(path, "wb");
        REQUIRE(file != nullptr && fwrite(seed.data(), seed.size(), 1, file) == 1 && fclose(file) == 0);
    }
}

// libFuzzer's own limit counts the time of day, which says little on a busy machine. SIGUSR1 makes it finish.
void limit_cpu_time(time_t seconds)
{
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGUSR1;
    const itimerspec limit{.it_value = {seconds}};
    timer_t timer;
    REQUIRE(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) == 0 &&
            timer_settime(timer, 0, &limit, nullptr) == 0);
}

} // namespace

extern "C" __attribute__((visibility("default"))) int LLVMFuzzerInitialize(int*, char***)
{
    const char* name = getenv("FUZZ_TARGET");
    for (const rp::fuzz::Target* target : rp::fuzz::targets) {
        if (name != nullptr && strcmp(name, target->name) == 0)
            chosen = target;
    }
    if (chosen == nullptr) {
        fputs("FUZZ_TARGET names no target\n", stderr);
        exit(2);
    }
    if (const char* folder = getenv("FUZZ_SEEDS"))
        write_seeds(folder);
    if (const char* seconds = getenv("FUZZ_CPU_SECONDS"))
        limit_cpu_time(atol(seconds));
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count)
{
    chosen->run(rp::fuzz::Input{{bytes, count}});
    return 0;
}
