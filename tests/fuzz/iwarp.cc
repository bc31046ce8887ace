// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA, DDP and RDMAP on an established stream. Each script runs twice: once with every input whole, once cut into
// pieces that are placed directly. Both runs must complete the same requests with the same bytes, and say the same.
// Each buffer is an allocation of its own, freed when its request or exposure ends, so ASan sees any stray access.
#include "soft/common/keys.h"
#include "soft/iwarp/crc32c.h"
#include "soft/iwarp/engine.h"
#include "tests/fuzz/input.h"

#include <algorithm>
#include <cstdlib>

namespace rp::fuzz {
namespace {

enum StreamStep : uint8_t {
    frame_arrives,
    bytes_arrive,
    post_receive,
    post_request,
    expose,
    revoke,
    drain,
    set_mss,
    post_atomic,
    stream_steps
};

constexpr uint8_t untouched = 0xA5;
constexpr uint64_t secret = 1;

Data fpdu_of(const Data& ulpdu, bool has_crc)
{
    Data frame = record({static_cast<uint8_t>(ulpdu.size() >> 8), static_cast<uint8_t>(ulpdu.size())}, ulpdu);
    append(frame, pad_of(frame));
    return xdr(frame, has_crc ? __builtin_bswap32(iwarp::crc32c(0, frame.data(), frame.size())) : 0);
}

bool ends_in_terminate(const Data& bytes)
{
    const Data padded = xdr(zeros(IWARP_MAX_TERMINATE_BYTES), bytes);
    return iwarp_ends_in_terminate(
        slice(padded, padded.size() - IWARP_MAX_TERMINATE_BYTES, IWARP_MAX_TERMINATE_BYTES).data());
}

class StreamEnd {
public:
    StreamEnd(Input stage, bool cuts_input) : cuts_input_{cuts_input}
    {
        const uint8_t traits = stage.u8();
        terms_ = {.inbound_reads = 1U << stage.u8() % 4 >> 1,
                  .rtr = static_cast<uint8_t>(1 << (traits >> 2 & 3) >> 1),
                  .is_responder = (traits & 2) != 0,
                  .crc = (traits & 1) != 0};
        piece_bytes_ = stage.u8();
        const iwarp_host host{
            .complete = on_complete, .secret = secret, .receives = &receives_, .has_atomics = (traits & 16) != 0};
        block_.resize(iwarp_stream_bytes(&terms_));
        stream_ = iwarp_stream_open(block_.data(), &terms_, &host);
    }

    // Returns all that the stream did.
    Data play(Input steps)
    {
        while (!steps.empty() && flow_ != IWARP_FAILED)
            take_step(steps.record());
        if (flow_ == IWARP_FAILED) {
            const iwarp_fault fault = iwarp_stream_fault(stream_);
            REQUIRE(fault.status != RP_OK && fault.detail != nullptr);
            append(log_, fault.status);
        }
        append(output_, data_at(io().staging, iwarp_stream_close(stream_, &io()).count));
        while (!works_.empty())
            finish(works_.back());
        check_output();
        return xdr(log_, output_);
    }

private:
    struct Work : rp_wr {
        StreamEnd* end;
        bool is_exposed;
        os_region region;
        uint64_t region_state[IWARP_EXPOSURE_BYTES / 8];
    };

    static iwarp_io& io()
    {
        static iwarp_io shared;
        return shared;
    }

    // On a page boundary, since the peer's address for exposed memory follows from its offset in the page.
    Work* make(rp_op op, Input& arguments, uint16_t segment_count)
    {
        Work* work =
            works_.emplace_back(new Work{{.op = static_cast<uint16_t>(op), .segment_count = segment_count}, this});
        for (rp_segment& segment : std::span{work->segments, segment_count}) {
            segment.bytes = os_is_atomic(op) ? sizeof(rp_operands) : arguments.u16() + 1U;
            REQUIRE(posix_memalign(&segment.addr, op == RP_OP_EXPOSE ? 4096 : 16, segment.bytes) == 0);
            memset(segment.addr, untouched, segment.bytes);
        }
        return work;
    }

    void finish(Work* work)
    {
        REQUIRE(std::erase(works_, work) == 1);
        const bool is_sink = work->op == RP_OP_RECEIVE || work->op == RP_OP_READ || os_is_atomic(work->op) ||
                             (work->flags & (RP_WR_REMOTE_WRITE | RP_WR_REMOTE_ATOMIC)) != 0;
        for (const rp_segment& segment : std::span{work->segments, work->segment_count}) {
            const auto* bytes = static_cast<const uint8_t*>(segment.addr);
            if (is_sink)
                append(log_, iwarp::crc32c(0, bytes, segment.bytes));
            else
                REQUIRE(bytes[0] == untouched && memcmp(bytes, bytes + 1, segment.bytes - 1) == 0);
            free(segment.addr);
        }
        delete work;
    }

    static void on_complete(rp_wr* wr, rp_status status, uint32_t)
    {
        auto* work = static_cast<Work*>(wr);
        append(work->end->log_, xdr(wr->op, status, wr->bytes, wr->flags, wr->remote_key));
        uint64_t room = 0;
        for (const rp_segment& segment : std::span{wr->segments, wr->segment_count})
            room += segment.bytes;
        REQUIRE(wr->bytes <= room);
        if (wr->op == RP_OP_EXPOSE)
            REQUIRE(!std::exchange(work->is_exposed, true));
        else if (wr->op != RP_OP_REVOKE)
            work->end->finish(work);
    }

    void take_step(Input arguments)
    {
        const uint8_t step = arguments.u8() % stream_steps;
        const uint8_t how = arguments.u8();
        if (step == frame_arrives) {
            const uint16_t filler = arguments.u16();
            Data ulpdu = arguments.rest();
            ulpdu.resize(std::min<size_t>(ulpdu.size() + (how % 2 != 0 ? filler : 0), UINT16_MAX), 'f');
            const Data frame = xdr(std::exchange(held_back_, {}), fpdu_of(ulpdu, terms_.crc));
            // The end of a frame can wait for the next one, so that other steps fall in the middle of it.
            const size_t now = how / 2 % 2 != 0 ? frame.size() * 3 / 4 : frame.size();
            held_back_ = slice(frame, now, frame.size() - now);
            feed(slice(frame, 0, now));
        } else if (step == bytes_arrive) {
            const Data bytes = xdr(std::exchange(held_back_, {}), arguments.rest());
            append(log_, ends_in_terminate(bytes));
            feed(bytes);
        } else if (step == post_receive) {
            iwarp_requests_add(&receives_, make(RP_OP_RECEIVE, arguments, how % (RP_MAX_SEGMENTS + 1)));
        } else if (step == post_request) {
            const auto op = static_cast<rp_op>(RP_OP_SEND + how % 3);
            Work* work = make(op, arguments, how / 4 % (op == RP_OP_SEND ? RP_MAX_SEGMENTS + 1 : 2));
            work->flags = op == RP_OP_SEND ? how / 64 : 0;
            flow_ = iwarp_stream_post(stream_, work);
        } else if (step == post_atomic) {
            flow_ = iwarp_stream_post(stream_, make(how % 2 != 0 ? RP_OP_FETCH_ADD : RP_OP_COMPARE_SWAP, arguments, 1));
        } else if (step == expose) {
            Work* work = make(RP_OP_EXPOSE, arguments, 1);
            work->flags = (how % 8) * RP_WR_REMOTE_READ | ((how & 8) != 0 ? RP_WR_REMOTE_ATOMIC : 0);
            work->region = {.segment = work->segments[0], .flags = work->flags, .state = work->region_state};
            os_wr_of(work)->region = &work->region;
            flow_ = iwarp_stream_post(stream_, work);
        } else if (step == revoke && !works_.empty()) {
            end_exposure(works_[how % works_.size()]);
        } else if (step == drain) {
            send_output(how == 0 ? SIZE_MAX : how + arguments.u16());
        } else if (step == set_mss) {
            iwarp_stream_set_mss(stream_, arguments.u16());
        }
    }

    void end_exposure(Work* work)
    {
        if (!std::exchange(work->is_exposed, false))
            return;
        work->op = RP_OP_REVOKE;
        flow_ = iwarp_stream_post(stream_, work);
        if (flow_ != IWARP_FAILED) // else the memory is the stream's until it closes
            finish(work);
    }

    void feed(ConstBytes input)
    {
        size_t taken = 0;
        if (!cuts_input_) {
            flow_ = iwarp_stream_parse(stream_, input.data(), input.size(), false, &taken);
            return REQUIRE(flow_ == IWARP_FAILED || (flow_ == IWARP_FLOWING && taken == input.size()));
        }
        for (size_t calls = 0; !input.empty() && flow_ != IWARP_FAILED; ++calls) {
            iwarp_stream_scatter(stream_, &io());
            const size_t wanted = calls < 64 ? piece_bytes_ + 1U : 9000;
            const size_t count = std::min({input.size(), io().bytes, wanted});
            size_t copied = 0;
            for (const os_piece& piece : std::span{io().pieces, io().piece_count}) {
                const size_t part = std::min(piece.bytes, count - copied);
                copy_bytes(piece.addr, input.data() + copied, part);
                copied += part;
            }
            REQUIRE(copied == count && count != 0);
            input = input.subspan(count);
            const Data staged = data_at(io().staging, iwarp_stream_placed(stream_, &io(), count));
            flow_ = iwarp_stream_parse(stream_, staged.data(), staged.size(), true, &taken);
            if (flow_ == IWARP_STARVED)
                flow_ = iwarp_stream_parse(stream_, staged.data() + taken, staged.size() - taken, false, &taken);
        }
    }

    void send_output(size_t limit)
    {
        while (limit != 0 && output_.size() < (1 << 20) && iwarp_stream_gather(stream_, &io())) {
            const size_t before = output_.size();
            for (const os_piece& piece : std::span{io().pieces, io().piece_count})
                append(output_, data_at(piece.addr, piece.bytes));
            REQUIRE(output_.size() - before == io().bytes && io().bytes != 0);
            const size_t count = std::min(limit, io().bytes);
            output_.resize(before + count);
            limit -= count;
            iwarp_stream_sent(stream_, &io(), count);
        }
    }

    // Whole FPDUs, with nothing after a Terminate.
    void check_output() const
    {
        for (size_t at = 0; at != output_.size();) {
            const uint32_t first = word_at(output_, at), length = first >> 16;
            REQUIRE(length >= 14 && at + length + 6 <= output_.size() && (first & 0x03C0) == 0x0140);
            const Data frame = fpdu_of(slice(output_, at + 2, length), terms_.crc);
            REQUIRE(at + frame.size() <= output_.size() && memcmp(frame.data(), &output_[at], frame.size()) == 0);
            at += frame.size();
            REQUIRE((first & 0xF) != 7 || (at == output_.size() && flow_ == IWARP_FAILED));
            REQUIRE((first & 0xF) != 7 || ends_in_terminate(frame));
        }
    }

    const bool cuts_input_;
    uint8_t piece_bytes_;
    iwarp_terms terms_;
    iwarp_requests receives_{};
    Data block_;
    iwarp_stream* stream_;
    iwarp_flow flow_ = IWARP_FLOWING;
    std::vector<Work*> works_;
    Data held_back_, output_, log_;
};

void fuzz_iwarp(Input input)
{
    const Input stage = input.record();
    REQUIRE(StreamEnd(stage, false).play(input) == StreamEnd(stage, true).play(input));
}

std::vector<Data> iwarp_seeds()
{
    const auto frame = [](uint8_t ddp, uint8_t opcode, const Data& rest, uint16_t filler = 0, uint8_t how = 1) {
        const auto high = static_cast<uint8_t>(filler >> 8), low = static_cast<uint8_t>(filler);
        return record({frame_arrives, how, high, low, ddp, static_cast<uint8_t>(0x40 | opcode)}, rest);
    };
    KeyTable keys{secret};
    const uint32_t first = keys.fresh_key(), second = keys.fresh_key();
    constexpr uint8_t more = 0x01, last = 0x41, tagged = 0xC1;
    const Data writable{expose, 6, 0x50, 0}, readable{expose, 5, 0x50, 0}, receive{post_receive, 2, 0, 9, 0x50, 0};
    const Data read_request = frame(last, 1, xdr(0, 1, 1, 0, 0x51, 0, 0, 9000, second, 0, 7));
    return {
        script({{3, 2, 4},
                writable,
                readable,
                receive,
                receive,
                frame(tagged, 0, xdr(first, 0, 5), 20000),
                read_request,
                frame(more, 3, xdr(0, 0, 1, 0), 5),
                frame(last, 4, xdr(first, 0, 1, 5), 17000),
                {drain, 9},
                {revoke, 0},
                {drain},
                frame(last, 5, xdr(0, 0, 2, 0), 1),
                {revoke, 0}}),
        script({{12, 1, 200},
                {drain},
                frame(tagged, 2, xdr(1, 0, 0)),
                {post_request, 6, 0, 99},
                {set_mss, 0, 0x20, 0},
                {post_request, 72, 0, 5, 0x30, 0},
                {post_request, 7, 1, 0},
                {drain},
                frame(0x81, 2, xdr(first, 0, 0), 60),
                frame(tagged, 2, xdr(first, 0, 60), 40),
                {post_request, 6, 0, 9},
                {drain},
                frame(last, 7, xdr(0, 2, 1, 0, 0x0100E000, 0x002E4141, 0, 1, 3, 0, zeros(28)))}),
        script({{6, 0, 0},
                frame(last, 3, xdr(0, 0, 1, 0)),
                writable,
                frame(tagged, 0, xdr(first, 0, 0), 99, 3),
                {revoke, 0}}),
        // Each reaches the last byte of its memory.
        script({{2, 1},
                {expose, 7, 0, 15},
                {post_receive, 1, 0, 3},
                frame(tagged, 0, xdr(first, 0, 12, 7)),
                frame(last, 1, xdr(0, 1, 1, 0, 0x51, 0, 0, 4, first, 0, 12)),
                frame(last, 3, xdr(0, 0, 1, 0, 7)),
                {drain}}),
        // Atomics both ways, on the last word of an exposure and around a Read.
        script({{19, 3, 6},
                {expose, 13, 0, 15},
                frame(last, 10, xdr(0, 1, 1, 0, 0, 5, first, 0, 8, 1, 2, 0, 0x80, zeros(16))),
                frame(last, 10, xdr(0, 1, 2, 0, 2, 6, first, 0, 8, 3, 4, 0, 0xFF, zeros(16))),
                {post_atomic, 1},
                {post_request, 2},
                {post_atomic, 0},
                {post_atomic, 0},
                {drain},
                frame(last, 11, xdr(0, 3, 1, 0, 1, 7, 8)),
                frame(tagged, 2, xdr(0, 0, 0)),
                frame(last, 11, xdr(0, 3, 2, 0, 3, 7, 8)),
                frame(last, 7, xdr(0, 2, 1, 0, 0x0207C000, 0x0046414A, 0, 1, 4, 0))}),
        script({{2}, frame(last, 3, xdr(0, 0, 1, 0), 9), {bytes_arrive, 0, 0, 1, 2}}),
    };
}

} // namespace

const Target iwarp_target{"iwarp", fuzz_iwarp, iwarp_seeds};

} // namespace rp::fuzz
