// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the bridge reads of a TCP stream. A script is: the framing and the size of each read, then the stream.
#include "tests/fuzz/input.h"
#include "tools/bridge/rpc_calls.h"

#include <cstring>

namespace rp::fuzz {
namespace {

constexpr size_t max_bridged_bytes = 1024;

// What follows the messages, if it is too big, is given by its likely protocol.
std::vector<Data> messages_in(const Data& stream, cli::Framing framing, size_t read_bytes)
{
    cli::Deframer deframer{framing, max_bridged_bytes};
    std::vector<Data> messages;
    for (size_t at = 0; at < stream.size(); at += read_bytes) {
        for (ConstBytes read{&stream[at], std::min(read_bytes, stream.size() - at)}; !read.empty();) {
            const cli::Deframer::Outcome outcome = deframer.feed(read);
            if (outcome == cli::Deframer::Outcome::too_big) {
                const char* other = deframer.likely_protocol();
                messages.emplace_back(other, other + (other != nullptr ? std::strlen(other) : 0));
                return messages;
            }
            if (outcome == cli::Deframer::Outcome::whole)
                messages.push_back(deframer.take());
        }
    }
    return messages;
}

void fuzz_bridge(Input input)
{
    Input stage = input.record();
    const auto framing = stage.u8() == 0 ? cli::Framing::record_marking : cli::Framing::size_first;
    const size_t read_bytes = 1 + stage.u8();
    const Data stream = input.rest();
    const std::vector<Data> messages = messages_in(stream, framing, read_bytes);
    REQUIRE(messages == messages_in(stream, framing, stream.size()));

    for (const Data& message : messages) {
        REQUIRE(message.size() <= max_bridged_bytes);
        REQUIRE(!cli::is_tls_probe(message) || word_at(message, 24) == 7);
        Data lowered = message;
        cli::lower_backchannel_offer(lowered, 996, 996);
        unsigned changed = 0;
        for (size_t at = 0; at + 4 <= message.size(); at += 4) {
            const bool differs = word_at(lowered, at) != word_at(message, at);
            REQUIRE(!differs || (word_at(lowered, at) == 996 && word_at(message, at) > 996));
            changed += differs;
        }
        REQUIRE(changed <= 3);
    }
}

std::vector<Data> bridge_seeds()
{
    const auto marked = [](const Data& message) { return xdr(cli::last_fragment | uint32_t(message.size()), message); };
    const Data channel = xdr(0, 4096, 4096, 4096, 2, 16, 1, 16);
    const Data create = xdr(43, 0, 9, 1, 2, channel, channel);
    const Data gss = xdr(1, 0, 2, 100003, 4, 1, 6, opaque(xdr(1, 0, 9, 1, text("context"))), 6, text("mic"));
    return {
        script({{0, 2}, xdr(marked(xdr(call_header(1, 1, 100003, 4), 0, 1, 1, create)), 4, 7, 0, marked(xdr(0)))}),
        script({{0, 0}, marked(xdr(gss, text("tag"), 1, 2, 53, zeros(32), create))}),
        script({{0, 9}, marked(xdr(1, 0, 2, 100003, 4, 0, 7, 0, 0, 0))}),
        script({{1, 4}, {7, 0, 0, 0, 116, 1, 0, 9, 0, 0, 0, 108, 2, 0, 1, 0}}),
    };
}

} // namespace

const Target bridge_target{"bridge", fuzz_bridge, bridge_seeds};

} // namespace rp::fuzz
