// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/transmitter.h"

#include "soft/iwarp/atomics.h"
#include "soft/iwarp/crc32c.h"

namespace rp::iwarp {
namespace {

static_assert(sizeof(Message) <= sizeof(os_wr::scratch));

// Up to here, copying a message costs less than the kernel's walk over separate pieces.
constexpr uint32_t max_copied_bytes = 8192;
// A batch holds a Write of 1 MiB and the Send behind it. With CRC it is read twice, so it should stay in the cache;
// and a short write wastes the CRCs beyond it.
constexpr size_t batch_bytes_plain = 1100 << 10, batch_bytes_crc = 512 << 10;
constexpr uint32_t max_header_bytes = untagged_header_bytes + atomic_request_bytes;
constexpr uint32_t default_mss = 536, min_fpdu_bytes = 64;
// Some peers refuse key 0 even where it is not used.
constexpr uint32_t rtr_key = 1;
constexpr uint32_t no_marker = UINT32_MAX;

constexpr uint32_t header_bytes_of(Opcode opcode)
{
    if (opcode == Opcode::read_request)
        return untagged_header_bytes + read_body_bytes;
    if (is_atomic(opcode))
        return untagged_header_bytes +
               (opcode == Opcode::atomic_request ? atomic_request_bytes : atomic_response_bytes);
    return is_tagged(opcode) ? tagged_header_bytes : untagged_header_bytes;
}

constexpr uint32_t frame_bytes(Opcode opcode, uint32_t payload)
{
    return header_bytes_of(opcode) + payload + pad_after(payload) + crc_bytes;
}

uint32_t payload_of(const Message& message)
{
    return message.opcode != Opcode::read_request ? message.bytes : 0;
}

const rp_segment* segments_of(const Message& message)
{
    if (message.opcode == Opcode::read_response || message.opcode == Opcode::terminate)
        return &static_cast<const Response&>(message).source;
    return message.is_rtr || is_atomic(message.opcode) ? nullptr : request_of(message).segments;
}

Opcode opcode_of(const rp_wr& wr)
{
    if (os_is_atomic(wr.op))
        return Opcode::atomic_request;
    if (wr.op != RP_OP_SEND)
        return wr.op == RP_OP_WRITE ? Opcode::write : Opcode::read_request;
    if ((wr.flags & RP_WR_INVALIDATE) != 0)
        return (wr.flags & RP_WR_SOLICITED) != 0 ? Opcode::send_solicited_invalidate : Opcode::send_invalidate;
    return (wr.flags & RP_WR_SOLICITED) != 0 ? Opcode::send_solicited : Opcode::send;
}

void encode_control(uint8_t* header, Opcode opcode, uint32_t payload, bool last)
{
    store_big_u16(header, header_bytes_of(opcode) - length_bytes + payload);
    store_big_u16(header + at_control, (is_tagged(opcode) ? control_tagged : 0) | (last ? control_last : 0) |
                                           control_ddp_v1 | control_rdmap_v1 | static_cast<uint16_t>(opcode));
}

void encode_untagged(uint8_t* header, uint32_t key, uint32_t queue, uint32_t msn, uint32_t offset)
{
    store_big_u32(header + at_key, key);
    store_big_u32(header + at_queue, queue);
    store_big_u32(header + at_msn, msn);
    store_big_u32(header + at_offset, offset);
}

// A request's identifier is its MSN.
void encode_atomic(uint8_t* header, const Message& message)
{
    uint8_t* body = header + untagged_header_bytes;
    if (message.opcode == Opcode::atomic_request) {
        encode_untagged(header, 0, read_queue, message.msn, 0);
        return AtomicRequest::of(request_of(message), message.msn).encode(body);
    }
    encode_untagged(header, 0, atomic_response_queue, message.msn, 0);
    store_big_u32(body + at_original_id, message.sink_key);
    store_big_u64(body + at_original_value, static_cast<const Response&>(message).sink_addr);
}

void encode_header(uint8_t* header, const Message& message, uint32_t offset, uint32_t payload)
{
    encode_control(header, message.opcode, payload, offset + payload == payload_of(message));
    if (is_atomic(message.opcode))
        return encode_atomic(header, message);
    uint32_t key = rtr_key;
    uint64_t addr = 0;
    if (message.opcode == Opcode::read_response) {
        key = message.sink_key;
        addr = static_cast<const Response&>(message).sink_addr;
    } else if (!message.is_rtr && message.opcode != Opcode::terminate) {
        key = request_of(message).remote_key;
        addr = request_of(message).remote_addr;
    }

    if (is_tagged(message.opcode)) {
        store_big_u32(header + at_key, key);
        store_big_u64(header + at_tagged_addr, addr + offset);
    } else if (message.opcode == Opcode::read_request) {
        encode_untagged(header, 0, read_queue, message.msn, 0);
        uint8_t* body = header + untagged_header_bytes;
        store_big_u32(body + at_sink_key, message.sink_key);
        store_big_u64(body + at_sink_addr, 0);
        store_big_u32(body + at_read_bytes, message.bytes);
        store_big_u32(body + at_source_key, key);
        store_big_u64(body + at_source_addr, addr);
    } else {
        const uint32_t queue = message.opcode == Opcode::terminate ? terminate_queue : send_queue;
        encode_untagged(header, invalidates(message.opcode) ? key : 0, queue, message.msn, offset);
    }
}

// Adds pad and CRC to the `count` bytes at `frame`, and returns the whole length.
uint32_t seal(uint8_t* frame, uint32_t count, bool crc)
{
    store_little_u32(frame + count, 0);
    count += pad_after(count);
    store_little_u32(frame + count, crc ? crc32c(0, frame, count) : 0);
    return count + crc_bytes;
}

} // namespace

// The bytes of one FPDU that its CRC covers, where they lie. They include each marker that comes before the CRC.
class Frame {
public:
    Frame(const Message& message, uint32_t offset, uint32_t payload, uint32_t first_marker = no_marker)
        : segments_{segments_of(message)}, offset_{offset}, payload_start_{header_bytes_of(message.opcode)},
          payload_end_{payload_start_ + payload}, first_marker_{first_marker}, is_response_{message.opcode ==
                                                                                            Opcode::read_response}
    {
        encode_header(header_, message, offset, payload);
    }

    bool is_response() const { return is_response_; }

    bool has_list() const
    {
        const uint32_t end = offset_ + payload_end_ - payload_start_;
        for (uint32_t index = 0, start = 0; start < end; start += segments_[index++].bytes) {
            if (is_list(segments_[index]))
                return true;
        }
        return false;
    }

    uint32_t size() const { return unmarked_size() + marker_count() * marker_bytes; }

    // The `first_marker` of the FPDU that follows.
    uint32_t next_marker() const
    {
        return first_marker_ == no_marker ? no_marker : (first_marker_ - size() - crc_bytes) % marker_interval;
    }

    // Calls `visit(addr, bytes, is_payload)` over the range. Only payload outlives the call.
    template <class Visit>
    void walk(uint32_t from, uint32_t to, Visit visit) const
    {
        to = std::min(to, size());
        uint32_t skipped = 0;
        for (uint32_t at = first_marker_; at < to; at += marker_interval, skipped += marker_bytes) {
            if (from < at)
                walk_unmarked(from - skipped, at - skipped, visit);
            uint8_t marker[marker_bytes];
            store_big_u32(marker, at != 0 && first_marker_ == 0 ? at - marker_bytes : at);
            const uint32_t first = std::max(from, at), last = std::min(to, at + marker_bytes);
            if (first < last)
                visit(marker + (first - at), last - first, false);
            from = std::max(from, at + marker_bytes);
        }
        if (from < to)
            walk_unmarked(from - skipped, to - skipped, visit);
    }

private:
    uint32_t unmarked_size() const { return payload_end_ + pad_after(payload_end_); }

    uint32_t marker_count() const
    {
        if (first_marker_ > unmarked_size())
            return 0;
        return (unmarked_size() - first_marker_) / (marker_interval - marker_bytes) + 1;
    }

    template <class Visit>
    void walk_unmarked(uint32_t from, uint32_t to, Visit visit) const
    {
        static constexpr uint8_t pad[3]{};
        const auto part = [&](uint32_t start, uint32_t end, auto take) {
            const uint32_t first = std::max(from, start), last = std::min(to, end);
            if (first < last)
                take(first - start, last - first);
        };
        part(0, payload_start_, [&](uint32_t at, uint32_t count) { visit(header_ + at, count, false); });
        part(payload_start_, payload_end_, [&](uint32_t at, uint32_t count) {
            each_piece(segments_, offset_ + at, count,
                       [&](uint8_t* addr, uint32_t bytes) { visit(addr, bytes, true); });
        });
        part(payload_end_, unmarked_size(), [&](uint32_t, uint32_t count) { visit(pad, count, false); });
    }

    uint8_t header_[max_header_bytes]{};
    const rp_segment* segments_;
    uint32_t offset_;
    uint32_t payload_start_;
    uint32_t payload_end_;
    uint32_t first_marker_; // its distance from the start, which may be beyond the end
    bool is_response_;
};

// Fills an iwarp_io, joining neighbours in the staging area into one piece.
class Output {
public:
    // With a limit of 0 everything is copied, and there is room for one FPDU and a Terminate.
    Output(iwarp_io& io, size_t limit) : io_{io}, limit_{limit}
    {
        io.piece_count = 0;
        io.may_lend = false;
        io.bytes = 0;
    }

    bool has_room() const
    {
        return io_.bytes < limit_ && io_.piece_count + RP_MAX_SEGMENTS + 2 <= IWARP_MAX_PIECES &&
               staged_ + max_fpdu_bytes <= sizeof io_.staging;
    }

    uint8_t* space() const { return io_.staging + staged_; }

    // From here on, a small Send might not fit.
    const uint8_t* last_space() const
    {
        return std::end(io_.staging) - (max_header_bytes + max_copied_bytes + 2 * crc_bytes);
    }

    // Takes in what was written at space().
    void stage(size_t count)
    {
        if (!ends_in_staging_)
            io_.pieces[io_.piece_count++] = {space(), 0};
        ends_in_staging_ = true;
        io_.pieces[io_.piece_count - 1].bytes += count;
        io_.bytes += count;
        staged_ += count;
    }

    // A list of very small fragments may use up the pieces. The output then ends within its FPDU, as after a short
    // write.
    void add(const uint8_t* bytes, size_t count, bool by_reference)
    {
        if (io_.piece_count == IWARP_MAX_PIECES)
            return;
        if (by_reference && limit_ != 0) {
            io_.pieces[io_.piece_count++] = {const_cast<uint8_t*>(bytes), count};
            io_.bytes += count;
            io_.may_lend = !has_exposed_memory_;
            ends_in_staging_ = false;
        } else {
            copy_bytes(space(), bytes, count);
            stage(count);
        }
    }

    // The frame from byte `from` on. `sum` is the CRC of what came before.
    void add(const Frame& frame, uint32_t from, bool crc, uint32_t sum)
    {
        has_exposed_memory_ |= frame.is_response();
        // A list's pages may be a page cache's, which change at any time. Only a copy is sure to match its CRC.
        const bool sums_copy = crc && frame.has_list();
        const uint8_t* copy = space();
        frame.walk(from, frame.size(), [&](const uint8_t* bytes, uint32_t count, bool is_payload) {
            sum = crc && !sums_copy ? crc32c(sum, bytes, count) : sum;
            add(bytes, count, is_payload && !sums_copy);
        });
        if (sums_copy)
            sum = crc32c(sum, copy, space() - copy);
        uint8_t trailer[crc_bytes];
        store_little_u32(trailer, sum);
        const uint32_t gone = std::max(from, frame.size()) - frame.size();
        add(trailer + gone, crc_bytes - gone, false);
    }

private:
    iwarp_io& io_;
    size_t limit_;
    size_t staged_ = 0;
    bool ends_in_staging_ = false;
    bool has_exposed_memory_ = false;
};

Transmitter::Transmitter(const iwarp_host& host, const iwarp_terms& terms, KeyTable& keys,
                         std::span<Response> responses)
    : host_{host}, keys_{keys}, responses_{responses}, next_marker_{terms.markers ? 0 : no_marker}, crc_{terms.crc},
      awaits_peer_{terms.is_responder}
{
    set_mss(default_mss);
    if (terms.is_responder || terms.rtr == 0)
        return;
    rtr_ = {.sink_key = rtr_key, .opcode = Opcode::write, .is_rtr = true};
    if (terms.rtr == IWARP_RTR_READ) {
        rtr_.opcode = Opcode::read_request;
        rtr_.msn = next_read_msn_++;
    } else if (terms.rtr == IWARP_RTR_SEND) {
        rtr_.opcode = Opcode::send;
        rtr_.msn = next_send_msn_++;
    }
    queue_.push(rtr_);
}

void Transmitter::set_mss(uint32_t mss)
{
    fpdu_bytes_ = std::clamp(mss, min_fpdu_bytes, max_fpdu_bytes) & ~3U;
    if (next_marker_ != no_marker)
        fpdu_bytes_ -= (fpdu_bytes_ + marker_interval - 1) / marker_interval * marker_bytes;
    else
        small_send_limit_ = std::min(max_copied_bytes, fpdu_bytes_ - untagged_header_bytes - crc_bytes) + 1;
}

void Transmitter::queue(rp_wr& wr)
{
    auto& message =
        *new (os_wr_of(&wr)->scratch) Message{.bytes = static_cast<uint32_t>(total_bytes(wr)), .opcode = opcode_of(wr)};
    if (wr.op == RP_OP_SEND) {
        message.msn = next_send_msn_++;
    } else if (wr.op == RP_OP_READ) {
        message.msn = next_read_msn_++;
        message.sink_key = keys_.fresh_key(); // never in the table, so no Write can use it
    } else if (os_is_atomic(wr.op)) {
        message.msn = next_read_msn_++;
        message.bytes = 0;
    }
    queue_.push(message);
}

void Transmitter::push_response(const Response& response)
{
    Response& slot = responses_[responses_begun_++ & (responses_.size() - 1)];
    slot = response;
    queue_.push(slot);
}

void Transmitter::queue_response(uint32_t sink_key, uint64_t sink_addr, uint32_t bytes, const Grant& source)
{
    push_response({{.bytes = bytes, .sink_key = sink_key, .opcode = Opcode::read_response},
                   source.memory,
                   sink_addr,
                   source.exposure});
}

void Transmitter::queue_atomic_response(uint32_t id, uint64_t original)
{
    push_response(
        {{.msn = next_atomic_response_msn_++, .sink_key = id, .opcode = Opcode::atomic_response}, {}, original});
}

bool Transmitter::is_reading(const Exposure& exposure) const
{
    for (uint32_t index = responses_done_; index != responses_begun_; ++index) {
        if (responses_[index & (responses_.size() - 1)].exposure == &exposure)
            return true;
    }
    return false;
}

void Transmitter::finish_oldest_read()
{
    const Message& read = *reads_.front();
    reads_.pop();
    if (!read.is_rtr)
        host_.complete(&request_of(read), RP_OK, host_.qp_number);
}

void Transmitter::fail_read(uint32_t msn, rp_status status)
{
    const Message* read = reads_.front();
    while (read != nullptr && read->msn != msn)
        read = read->next;
    reads_ = {};
    if (read != nullptr && !read->is_rtr)
        host_.complete(&request_of(*read), status, host_.qp_number);
}

uint32_t Transmitter::payload_at(const Message& message, uint32_t offset) const
{
    return std::min(payload_of(message) - offset, fpdu_bytes_ - header_bytes_of(message.opcode) - crc_bytes);
}

uint32_t Transmitter::next_payload() const
{
    return partial_sent_ != 0 ? partial_payload_ : payload_at(*queue_.front(), offset_);
}

Frame Transmitter::front_frame(uint32_t payload) const
{
    return {*queue_.front(), offset_, payload, next_marker_};
}

void Transmitter::emit(Output& output, const Message& message, uint32_t offset, uint32_t payload) const
{
    if (payload_of(message) > max_copied_bytes)
        return output.add(Frame{message, offset, payload}, 0, crc_, 0);
    uint8_t* frame = output.space();
    encode_header(frame, message, offset, payload);
    const uint32_t header_bytes = header_bytes_of(message.opcode);
    copy_from(segments_of(message), offset, payload, frame + header_bytes);
    output.stage(seal(frame, header_bytes + payload, crc_));
}

bool Transmitter::is_small_send(const Message& message) const
{
    return (message.opcode == Opcode::send || message.opcode == Opcode::send_solicited) &&
           message.bytes < small_send_limit_ && !message.is_rtr;
}

// As emit does, for a run of small Sends. Returns the last that there was room for.
const Message& Transmitter::emit_sends(Output& output, const Message& first) const
{
    uint8_t* const start = output.space();
    const uint8_t* const last_start = output.last_space();
    uint8_t* frame = start;
    for (const Message* message = &first;; message = message->next) {
        const rp_wr& wr = request_of(*message);
        store_big_u16(frame, untagged_header_bytes - length_bytes + message->bytes);
        store_big_u16(frame + at_control, final_control(message->opcode));
        encode_untagged(frame, 0, send_queue, message->msn, 0);
        uint32_t count = untagged_header_bytes;
        for (const rp_segment& segment : std::span{wr.segments, wr.segment_count}) {
            if (is_list(segment))
                copy_from(&segment, 0, segment.bytes, frame + count);
            else
                copy_bytes(frame + count, segment.addr, segment.bytes);
            count += segment.bytes;
        }
        frame += seal(frame, count, crc_);
        if (message->next == nullptr || !is_small_send(*message->next) || frame > last_start) {
            output.stage(frame - start);
            return *message;
        }
    }
}

void Transmitter::emit_rest(Output& output) const
{
    output.add(front_frame(next_payload()), partial_sent_, crc_, partial_crc_);
}

RP_HOT_PATH bool Transmitter::gather(iwarp_io& io) const
{
    // A ready-to-receive Read takes a slot that the core does not count, so everything waits for its response.
    const Message* message = queue_.front();
    if (message == nullptr || awaits_peer_ || reads_.front() == &rtr_)
        return false;
    if (next_marker_ != no_marker) { // rare, so simple: one copied FPDU for each write
        Output single{io, 0};
        emit_rest(single);
        return true;
    }
    Output output{io, crc_ ? batch_bytes_crc : batch_bytes_plain};
    uint32_t offset = offset_;
    for (bool is_partial = partial_sent_ != 0;; is_partial = false) {
        if (is_partial) {
            emit_rest(output);
            offset += partial_payload_;
        } else if (offset == 0 && is_small_send(*message)) {
            message = &emit_sends(output, *message);
            offset = message->bytes;
        } else {
            const uint32_t payload = payload_at(*message, offset);
            emit(output, *message, offset, payload);
            offset += payload;
        }
        if (offset == payload_of(*message)) {
            if (message->is_rtr || message->next == nullptr)
                return true;
            message = message->next;
            offset = 0;
        }
        if (!output.has_room())
            return true;
    }
}

RP_HOT_PATH void Transmitter::sent(const iwarp_io& io, size_t count)
{
    const size_t total = count;
    spare_bytes_ += count;
    while (count != 0) {
        const Message& message = *queue_.front();
        if (const uint32_t whole = frame_bytes(Opcode::send, message.bytes);
            is_small_send(message) && partial_sent_ == 0 && offset_ == 0 && count >= whole) {
            count -= whole;
            finish_front(count);
            continue;
        }
        const uint32_t payload = next_payload();
        const bool is_marked = next_marker_ != no_marker;
        const uint32_t rest =
            (is_marked ? front_frame(payload).size() + crc_bytes : frame_bytes(message.opcode, payload)) -
            partial_sent_;
        if (count < rest)
            return stop_within_frame(payload, io, total - count, static_cast<uint32_t>(count));
        count -= rest;
        if (is_marked)
            next_marker_ = front_frame(payload).next_marker();
        partial_sent_ = partial_crc_ = 0;
        offset_ += payload;
        if (offset_ == payload_of(message))
            finish_front(count);
    }
}

// The CRC is taken now, and of what went out, since the memory may change before the rest does.
void Transmitter::stop_within_frame(uint32_t payload, const iwarp_io& io, size_t start, uint32_t count)
{
    const uint32_t covered = crc_ ? front_frame(payload).size() : 0;
    size_t left = std::min(count, covered - std::min(covered, partial_sent_));
    for (const os_piece* piece = io.pieces; left != 0; ++piece) {
        const size_t skipped = std::min(start, piece->bytes), bytes = std::min(left, piece->bytes - skipped);
        partial_crc_ = crc32c(partial_crc_, static_cast<const uint8_t*>(piece->addr) + skipped, bytes);
        start -= skipped;
        left -= bytes;
    }
    partial_sent_ += count;
    partial_payload_ = payload;
}

void Transmitter::finish_front(size_t later_bytes)
{
    Message& message = *queue_.front();
    queue_.pop();
    offset_ = 0;
    if (message.opcode == Opcode::read_request || message.opcode == Opcode::atomic_request) {
        reads_.push(message);
    } else if (message.opcode == Opcode::read_response || message.opcode == Opcode::atomic_response) {
        ++responses_done_;
    } else if (!message.is_rtr) {
        if (message.bytes != 0 || message.opcode != Opcode::write) { // an empty Write delivers nothing
            has_sent_ = true;
            spare_bytes_ = later_bytes;
        }
        rp_wr& wr = request_of(message);
        if (deferred_ == nullptr)
            return host_.complete(&wr, RP_OK, host_.qp_number);
        os_wr_of(&wr)->next = nullptr;
        iwarp_requests_add(deferred_, &wr);
    }
}

iwarp_unsent Transmitter::finish(iwarp_io& io, ConstBytes terminate) const
{
    Output output{io, 0};
    uint32_t marker = next_marker_;
    if (partial_sent_ != 0) {
        emit_rest(output);
        marker = front_frame(partial_payload_).next_marker();
    }
    if (!terminate.empty()) {
        const auto payload = static_cast<uint32_t>(terminate.size());
        const Response message{{.bytes = payload, .msn = 1, .opcode = Opcode::terminate},
                               {.addr = const_cast<uint8_t*>(terminate.data()), .bytes = payload}};
        output.add(Frame{message, 0, payload, marker}, 0, crc_, 0);
    }
    return {.count = io.bytes, .has_sent = has_sent_, .spare_bytes = spare_bytes_};
}

} // namespace rp::iwarp
