// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One stream of the engine, with the test in place of both the core and TCP.
#pragma once

#include "soft/iwarp/engine.h"
#include "tests/iwarp/script.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "tests/support/test_loop.h"

namespace script {

// Each segment is its own heap block, so that a sanitizer sees any overrun or late use.
struct Request {
    rp_wr wr{};
    std::vector<Data> parts;
    int completions = 0;

    Data bytes() const
    {
        Data all;
        for (const Data& part : parts)
            all = all + part;
        return all;
    }

    bool succeeded() const { return completions == 1 && wr.status == RP_OK; }
};

struct Region {
    os_region region{};
    uint64_t state[IWARP_EXPOSURE_BYTES / 8]{};
    Data memory;

    Window window() const { return {region.key, region.addr}; }
};

class Rig {
public:
    explicit Rig(const iwarp_terms& terms = {.inbound_reads = 2, .crc = true}, uint64_t secret = 1,
                 bool has_atomics = false)
        : block_(iwarp_stream_bytes(&terms) / 8 + 1)
    {
        const iwarp_host host{
            .complete = complete, .secret = secret, .receives = &receives_, .has_atomics = has_atomics};
        stream = iwarp_stream_open(block_.data(), &terms, &host);
    }

    Request& receive(const std::vector<Data>& parts)
    {
        Request& request = make(RP_OP_RECEIVE, parts);
        iwarp_requests_add(&receives_, &request.wr);
        return request;
    }

    Request& post(rp_op op, const std::vector<Data>& parts, Window target = {}, uint32_t flags = 0)
    {
        Request& request = make(op, parts);
        request.wr.remote_key = target.key;
        request.wr.remote_addr = target.addr;
        request.wr.flags = flags;
        flow = iwarp_stream_post(stream, &request.wr);
        return request;
    }

    Region& expose(const Data& memory, uint32_t flags)
    {
        Region& region = regions_.emplace_back(Region{.memory = memory});
        region.region.segment = {.addr = region.memory.data(), .bytes = static_cast<uint32_t>(memory.size())};
        region.region.flags = flags;
        region.region.state = region.state;
        change(region, RP_OP_EXPOSE);
        return region;
    }

    void change(Region& region, rp_op op)
    {
        Request& request = make(op, {});
        os_wr_of(&request.wr)->region = &region.region;
        flow = iwarp_stream_post(stream, &request.wr);
        CHECK(request.succeeded());
    }

    // As a driver does, with reads of at most `chunk` bytes. Returns how many bytes went through the staging area.
    size_t feed(const Data& input, size_t chunk = SIZE_MAX)
    {
        size_t all_staged = 0;
        for (size_t at = 0; at < input.size() && flow == IWARP_FLOWING;) {
            iwarp_stream_scatter(stream, &io);
            const size_t count = std::min({chunk, input.size() - at, io.bytes});
            each_piece(count, [&](uint8_t* addr, size_t bytes) {
                std::memcpy(addr, input.data() + at, bytes);
                at += bytes;
            });
            const size_t staged = iwarp_stream_placed(stream, &io, count);
            size_t taken = 0;
            flow = iwarp_stream_parse(stream, io.staging, staged, false, &taken);
            all_staged += staged;
        }
        return all_staged;
    }

    // One write, of which TCP takes at most `chunk` bytes. `meanwhile` runs just before it does.
    Data write(
        size_t chunk = SIZE_MAX, const std::function<void()>& meanwhile = [] {})
    {
        Data output;
        if (!iwarp_stream_gather(stream, &io))
            return output;
        meanwhile();
        each_piece(std::min(chunk, io.bytes),
                   [&](uint8_t* addr, size_t bytes) { output.insert(output.end(), addr, addr + bytes); });
        iwarp_stream_sent(stream, &io, output.size());
        return output;
    }

    Data drain(size_t chunk = SIZE_MAX)
    {
        Data output;
        for (Data part = write(chunk); !part.empty(); part = write(chunk))
            output.insert(output.end(), part.begin(), part.end());
        return output;
    }

    rp_status status() const { return flow == IWARP_FAILED ? iwarp_stream_fault(stream).status : RP_OK; }

    Data close()
    {
        const size_t count = iwarp_stream_close(stream, &io).count;
        return {io.staging, io.staging + count};
    }

    static inline iwarp_io io;
    iwarp_stream* stream;
    iwarp_flow flow = IWARP_FLOWING;

private:
    static void complete(rp_wr* wr, rp_status status, uint32_t)
    {
        wr->status = status;
        const int completions = ++static_cast<Request*>(wr->context)->completions;
        CHECK_EQUAL(1, completions);
    }

    template <class Visit>
    static void each_piece(size_t count, Visit visit)
    {
        for (uint32_t index = 0; count != 0; ++index) {
            CHECK(index < io.piece_count && io.piece_count <= IWARP_MAX_PIECES);
            const size_t bytes = std::min(count, io.pieces[index].bytes);
            visit(static_cast<uint8_t*>(io.pieces[index].addr), bytes);
            count -= bytes;
        }
    }

    Request& make(rp_op op, const std::vector<Data>& parts)
    {
        Request& request = requests_.emplace_back(Request{.parts = parts});
        request.wr.context = &request;
        request.wr.op = op;
        for (Data& part : request.parts)
            request.wr.segments[request.wr.segment_count++] = {nullptr, part.data(),
                                                               static_cast<uint32_t>(part.size())};
        return request;
    }

    std::vector<uint64_t> block_;
    iwarp_requests receives_{};
    std::deque<Request> requests_;
    std::deque<Region> regions_;
};

} // namespace script
