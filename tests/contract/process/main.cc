// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Runs the contract suites in a process, on any provider.
#include "tests/contract/contract.h"
#include "tests/contract/process/system.h"

#include <cstdio>
#include <string_view>
#include <vector>

namespace {

int usage()
{
    std::fputs("usage: rdmaport-contract PROVIDER ADDR [SECOND_ADDR] [--only PREFIX]\n", stderr);
    return 2;
}

bool parse(const char* text, rp_addr& addr)
{
    const rp_status status = rp_addr_parse(text, 0, &addr);
    if (status != RP_OK)
        std::fprintf(stderr, "rdmaport-contract: %s: %s\n", text, rp_status_message(status));
    return status == RP_OK;
}

void print(void*, const char* line)
{
    std::puts(line);
    std::fflush(stdout);
}

} // namespace

int main(int argc, char** argv)
{
    std::vector<const char*> words(argv + 1, argv + argc);
    const char* prefix = "";
    if (words.size() > 2 && std::string_view{words[words.size() - 2]} == "--only") {
        prefix = words.back();
        words.resize(words.size() - 2);
    }
    if (words.size() != 2 && words.size() != 3)
        return usage();
    contract_config config{.provider = words[0],
                           .interrupt = rp::contract::run_in_signal_handler,
                           .current_cpu = rp::contract::current_cpu,
                           .signal = rp::contract::run_among_signals};
    if (!parse(words[1], config.local) || (words.size() == 3 && !parse(words[2], config.second)))
        return usage();
    return contract_run_all(prefix, &config, print, nullptr, nullptr) ? 0 : 1;
}
