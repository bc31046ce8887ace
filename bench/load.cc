// SPDX-License-Identifier: MIT OR GPL-2.0-only
// load PROTOCOL BYTES DEPTH SOCKETS COUNT: warms up, makes COUNT echoes, and prints what they took as JSON.
#include "bench/echoes.h"

#include <cstdio>
#include <ctime>
#include <stdexcept>

// Callgrind collects only in here.
extern "C" [[gnu::noinline]] void measured_echoes(rp::load::Echoes& echoes, uint64_t count)
{
    echoes.run(count);
    asm volatile(""); // not a tail call
}

static double seconds_since(std::clock_t start)
{
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

int main(int argc, char** argv)
try {
    if (argc != 6)
        throw std::invalid_argument{"usage: load rpc|rds|9p|block BYTES DEPTH SOCKETS COUNT"};
    const auto number = [&](int index) { return static_cast<uint32_t>(std::stoul(argv[index])); };
    const rp::load::Shape shape{argv[1], number(2), number(3), number(4)};
    const std::clock_t first = std::clock();
    auto echoes = rp::load::Echoes::make(shape);
    echoes->run(8 * uint64_t{std::max(shape.depth, shape.sockets)});

    const rp::load::Usage before = echoes->usage();
    const std::clock_t start = std::clock();
    measured_echoes(*echoes, number(5));
    const double seconds = seconds_since(start);
    const rp::load::Usage after = echoes->usage();
    echoes.reset();
    std::printf(R"({"cpu_seconds": %f, "other_cpu_seconds": %f, "turns": %ju, "allocations": %ju, "bytes_held": %ju})"
                "\n",
                seconds, seconds_since(first) - seconds, uintmax_t{after.turns - before.turns},
                uintmax_t{after.allocations - before.allocations}, uintmax_t{after.bytes});
    return 0;
} catch (const std::exception& error) {
    (void)std::fprintf(stderr, "load: %s\n", error.what());
    return 1;
}
