// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The half of a client that no protocol changes. An echo is compared with its source, produced a second time, and
// never with the buffer that was sent: a fault that spoils both buffers alike is still seen.
#include "core/util/assert.h"
#include "core/util/sized.h"
#include "echo/service.h"

using namespace rp;
using namespace rp::echo;

namespace {

constexpr uint32_t compare_bytes = 64 << 10; // at a time, so that the copy stays in the cache

// A timed job's payloads are windows into one text. With a prime number of them, neither a neighbour's echo nor the one
// that last filled a sink can pass for the right one.
constexpr uint32_t window_count = 4099, window_step = 8;
static_assert(window_count > ECHO_MAX_TIMED_DEPTH);

// From this depth on, the echoes that come back together share one reading of the clock, which else takes a sixth of
// the client's time.
constexpr uint32_t batched_depth = 32;

// Eight printable characters that depend on both numbers.
uint64_t text_word(uint64_t number, uint64_t index)
{
    const uint64_t mixed = ((number << 20) + index + 1) * 0x9e3779b97f4a7c15;
    return ((mixed ^ mixed >> 29) & 0x3f3f3f3f3f3f3f3f) + 0x3030303030303030;
}

// The text ends in a NUL, because rping's server echoes a string. `at` is a multiple of 8.
void generate(const Echo& echo, uint32_t at, Bytes text)
{
    const size_t words = text.size() / 8;
    for (size_t index = 0; index < words; ++index) {
        const uint64_t word = text_word(echo.number, at / 8 + index);
        copy_bytes(&text[index * 8], &word, 8);
    }
    const uint64_t last = text_word(echo.number, at / 8 + words);
    copy_bytes(text.data() + words * 8, &last, text.size() % 8);
    if (!text.empty() && at + text.size() == echo.bytes)
        text.back() = 0;
}

bool ends_match(const Echo& echo, ConstBytes returned)
{
    const auto* sent = static_cast<const uint8_t*>(echo.payload);
    return returned.size() == echo.bytes && echo.bytes >= 8 && __builtin_memcmp(sent, returned.data(), 8) == 0 &&
           __builtin_memcmp(sent + echo.bytes - 8, &returned[echo.bytes - 8], 8) == 0;
}

} // namespace

void echo_client::spoil(const Echo& echo, void* sink) const
{
    if (echo.bytes != 0 && !is_sampled(echo))
        __builtin_memset(sink, 0xa5, echo.bytes);
}

echo_client::echo_client(const Order& order, rp_callback* close)
    : order_{order}, deadline_{order.loop, method<&echo_client::expire>, this}, close_{order.loop, close, this},
      forget_time_{order.loop, method<&echo_client::forget_time>, this}
{
    order_.job.depth = or_default(job().depth, 1);
    order_.job.count = or_default(job().count, 1);
    order_.job.timeout_ns = or_default(job().timeout_ns, 10 * RP_SECOND);
    deadline_.start(job().timeout_ns);
}

void echo_client::end(rp_status status, const char* problem)
{
    if (std::exchange(ended_, true))
        return;
    outcome_ = status;
    order_.result->problem = problem;
    deadline_.stop();
    close_.post();
}

bool echo_client::connected(uint32_t max_bytes)
{
    if (ended_)
        return false;
    order_.result->connected = true;
    deadline_.start(job().timeout_ns);
    if (job().bytes > max_bytes && (job().read == nullptr || max_bytes == 0))
        end(RP_E_TOO_BIG, "the connection cannot carry that many bytes at once");
    order_.job.bytes = std::min(job().bytes, max_bytes);
    if (const rp_status status = expected_.allocate(loop(), std::min(job().bytes, compare_bytes)); status != RP_OK)
        end(status);
    if (job().timer == nullptr)
        return !ended_;
    if (const rp_status status = text_.allocate(loop(), job().bytes + window_count * window_step); status != RP_OK)
        end(status);
    generate({}, 0, {text_.data(), text_.size()});
    return !ended_;
}

rp_status echo_client::produce(const Echo& echo, uint32_t at, void* data, uint32_t& bytes) const
{
    if (job().read != nullptr)
        return job().read(job().read_context, echo.offset + at, data, &bytes);
    if (job().timer != nullptr)
        generate({}, echo.number % window_count * window_step + at, {static_cast<uint8_t*>(data), bytes});
    else
        generate(echo, at, {static_cast<uint8_t*>(data), bytes});
    return RP_OK;
}

bool echo_client::load(Echo& echo, void* payload)
{
    if (!wants_more())
        return false;
    echo = {.number = next_number_, .offset = next_offset_, .payload = payload, .bytes = job().bytes};
    if (job().timer != nullptr) {
        echo.payload = &text_[echo.number % window_count * window_step];
    } else if (const rp_status status = produce(echo, 0, payload, echo.bytes); status != RP_OK) {
        end(status);
        return false;
    }
    const bool is_stream = job().read != nullptr;
    if (job().timer == nullptr)
        exhausted_ = is_stream ? echo.bytes < job().bytes : echo.number + 1 == job().count;
    // An empty stream still makes one trip.
    if (is_stream && echo.bytes == 0 && echo.number != 0) {
        if (in_flight_ == 0)
            end(RP_OK);
        return false;
    }
    ++next_number_;
    next_offset_ += echo.bytes;
    ++in_flight_;
    // A sampled echo takes the place of one that has just come back, which saves reading the clock again.
    echo.sent_ns = is_sampled(echo) ? now_ns_ : rp_now_ns(loop());
    return true;
}

rp_status echo_client::compare(const Echo& echo, ConstBytes returned)
{
    bool same = returned.size() == echo.bytes;
    for (uint32_t at = 0; same && at < echo.bytes; at += compare_bytes) {
        const uint32_t wanted = std::min(echo.bytes - at, compare_bytes);
        uint32_t bytes = wanted;
        RP_TRY(produce(echo, at, expected_.data(), bytes));
        same = bytes == wanted && __builtin_memcmp(expected_.data(), &returned[at], bytes) == 0;
    }
    order_.result->mismatch = !same;
    return same ? RP_OK : RP_E_PROTOCOL;
}

void echo_client::read_clock()
{
    now_ns_ = rp_now_ns(loop());
    knows_time_ = job().depth >= batched_depth;
    if (knows_time_)
        forget_time_.post();
    // The deadline moves at most once a millisecond, since that costs as much as a small echo.
    if (now_ns_ < restart_ns_)
        return;
    restart_ns_ = now_ns_ + RP_MILLISECOND;
    deadline_.start(std::max<uint64_t>(job().timeout_ns, job().timeout_ns + RP_MILLISECOND));
}

void echo_client::verify(const Echo& echo, ConstBytes returned)
{
    if (ended_)
        return;
    if (!knows_time_)
        read_clock();
    const uint64_t trip_ns = now_ns_ - echo.sent_ns;
    echo_result& result = *order_.result;
    const bool passes = is_sampled(echo) && ends_match(echo, returned);
    if (const rp_status status = passes ? RP_OK : compare(echo, returned); status != RP_OK)
        return end(status, result.mismatch ? "an echo differs from what was sent" : nullptr);

    result.min_ns = result.echoes == 0 ? trip_ns : std::min(result.min_ns, trip_ns);
    result.max_ns = std::max(result.max_ns, trip_ns);
    result.total_ns += trip_ns;
    result.bytes += echo.bytes;
    ++result.echoes;
    if (job().timer != nullptr && !exhausted_)
        exhausted_ = !job().timer(job().timer_context, now_ns_, trip_ns);
    if (--in_flight_ == 0 && exhausted_)
        end(RP_OK);
}
