// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/receiver.h"

#include "soft/iwarp/atomics.h"
#include "soft/iwarp/crc32c.h"

namespace rp::iwarp {
namespace {

// From this payload on, a system call for each FPDU costs less than a copy. It is also how far we first read ahead.
constexpr uint32_t bulk_bytes = 16 << 10;
constexpr uint32_t next_header_bytes = 3 + crc_bytes + untagged_header_bytes;
// Below these, a capped read is too little work to pay for a write of its own.
constexpr uint32_t min_cap_bytes = 4096, min_capped_depth = 64;
constexpr uint32_t error_word_bytes = 4;

Fault fault_of(Denial denial, Fault key, Fault wrap, Fault bounds)
{
    const Fault faults[] = {Fault::none, key, Fault::access, wrap, bounds};
    return faults[static_cast<size_t>(denial)];
}

} // namespace

Receiver::Receiver(const iwarp_host& host, const iwarp_terms& terms, KeyTable& keys, Transmitter& transmitter)
    : host_{host}, keys_{keys}, transmitter_{transmitter}, lookahead_{bulk_bytes}, crc_{terms.crc},
      awaits_send_rtr_{terms.is_responder && terms.rtr == IWARP_RTR_SEND}
{
}

iwarp_flow Receiver::flow() const
{
    if (phase_ == Phase::failed)
        return IWARP_FAILED;
    return phase_ == Phase::starved ? IWARP_STARVED : IWARP_FLOWING;
}

bool Receiver::scatter(iwarp_io& io) const
{
    const uint64_t half_window = uint64_t{send_frame_bytes_} * (host_.receive_depth / 2);
    const uint64_t cap = std::max<uint64_t>(half_window, min_cap_bytes);
    const bool is_capped = half_window != 0 && host_.receive_depth >= min_capped_depth && cap < lookahead_;
    const size_t ahead = is_capped ? cap : lookahead_;
    io.piece_count = 0;
    io.bytes = 0;
    each_piece(sink_, sink_offset_, remaining_, [&](uint8_t* addr, uint32_t bytes) {
        if (io.piece_count == IWARP_MAX_PIECES)
            return;
        io.pieces[io.piece_count++] = {addr, bytes};
        io.bytes += bytes;
    });
    // A list of very small fragments may use up the pieces. The rest of it then comes with the next read.
    if (io.piece_count != IWARP_MAX_PIECES) {
        io.pieces[io.piece_count++] = {io.staging, ahead};
        io.bytes += ahead;
    }
    return is_capped;
}

size_t Receiver::placed(const iwarp_io& io, size_t count)
{
    // A full read suggests a run of small FPDUs. The next bulk header takes this back.
    if (count == io.bytes && lookahead_ >= bulk_bytes)
        lookahead_ = std::min<uint32_t>(4 * lookahead_, IWARP_STAGING_BYTES);
    const auto direct = static_cast<uint32_t>(std::min<size_t>(count, remaining_));
    if (direct == 0)
        return count;
    if (crc_) {
        each_piece(sink_, sink_offset_, direct,
                   [&](const uint8_t* addr, uint32_t bytes) { sum_ = crc32c(sum_, addr, bytes); });
    }
    advance_payload(direct);
    return count - direct;
}

RP_HOT_PATH size_t Receiver::parse(ConstBytes input, bool may_wait)
{
    if (phase_ == Phase::starved)
        begin_frame(may_wait);
    size_t taken = 0;
    while (taken != input.size()) {
        const ConstBytes rest = input.subspan(taken);
        if (const size_t sends = take_sends(rest); sends != 0)
            taken += sends;
        else if (phase_ == Phase::header)
            taken += take_header(rest, may_wait);
        else if (phase_ == Phase::payload)
            taken += take_payload(rest);
        else if (phase_ == Phase::trailer)
            taken += take_trailer(rest);
        else
            break;
    }
    return taken;
}

uint32_t Receiver::header_bytes() const
{
    return (control() & control_tagged) != 0 ? tagged_header_bytes : untagged_header_bytes;
}

// The usual small message, in one step: a Send in one whole FPDU that invalidates nothing, passes every check and fits
// the first segment of its receive, which is no list. Returns its length, or 0 to leave anything else, and every fault,
// to the steps below.
uint32_t Receiver::take_send(ConstBytes input)
{
    const uint8_t* frame = input.data();
    rp_wr* wr = host_.receives->head;
    if (input.size() < untagged_header_bytes || wr == nullptr || wr->segment_count == 0 || is_list(wr->segments[0]))
        return 0;
    const bool is_solicited = load_big_u16(frame + at_control) == final_control(Opcode::send_solicited);
    if ((!is_solicited && load_big_u16(frame + at_control) != final_control(Opcode::send)) ||
        load_big_u32(frame + at_queue) != send_queue || load_big_u32(frame + at_msn) != next_send_msn_ ||
        load_big_u32(frame + at_offset) != 0)
        return 0;
    const uint32_t payload = load_big_u16(frame) + length_bytes - untagged_header_bytes; // wraps if too short
    const uint32_t covered = untagged_header_bytes + payload + pad_after(payload);
    if (payload >= bulk_bytes || payload > wr->segments[0].bytes || covered + crc_bytes > input.size() ||
        (crc_ && crc32c(0, frame, covered) != load_little_u32(frame + covered)))
        return 0;
    host_.receives->head = os_wr_of(wr)->next;
    ++next_send_msn_;
    wr->flags = is_solicited ? RP_WR_SOLICITED : 0;
    wr->bytes = payload;
    copy_bytes(wr->segments[0].addr, frame + untagged_header_bytes, payload);
    host_.complete(wr, RP_OK, host_.qp_number);
    return covered + crc_bytes;
}

size_t Receiver::take_sends(ConstBytes input)
{
    if (!at_boundary() || receive_ != nullptr || awaits_send_rtr_)
        return 0;
    size_t taken = 0;
    while (const uint32_t bytes = take_send(input.subspan(taken))) {
        taken += bytes;
        send_frame_bytes_ = bytes;
    }
    if (taken != 0) {
        transmitter_.heard_from_peer();
        lookahead_ = std::max(lookahead_, bulk_bytes);
    }
    return taken;
}

size_t Receiver::take_header(ConstBytes input, bool may_wait)
{
    // This may copy beyond a tagged header, but takes only what belongs to it.
    const uint32_t had = filled_;
    const auto copied = static_cast<uint32_t>(std::min(input.size(), sizeof header_ - had));
    if (copied == sizeof header_)
        copy_bytes(header_, input.data(), sizeof header_);
    else
        copy_bytes(header_ + had, input.data(), copied);
    filled_ = had + copied;
    if (filled_ < at_key)
        return copied;
    const uint32_t wanted = header_bytes();
    if (load_big_u16(header_) + length_bytes < wanted) {
        fail(Fault::length);
        return copied;
    }
    if (filled_ < wanted)
        return copied;
    filled_ = 0;
    begin_frame(may_wait);
    return wanted - had;
}

size_t Receiver::take_payload(ConstBytes input)
{
    const auto count = static_cast<uint32_t>(std::min<size_t>(input.size(), remaining_));
    const uint8_t* from = input.data();
    if (crc_)
        sum_ = crc32c(sum_, from, count);
    each_piece(sink_, sink_offset_, count, [&](uint8_t* addr, uint32_t bytes) {
        copy_bytes(addr, from, bytes);
        from += bytes;
    });
    advance_payload(count);
    return count;
}

void Receiver::advance_payload(uint32_t count)
{
    sink_offset_ += count;
    remaining_ -= count;
    if (remaining_ == 0)
        phase_ = Phase::trailer;
}

size_t Receiver::take_trailer(ConstBytes input)
{
    const uint32_t pad = pad_after(payload_);
    const size_t count = std::min<size_t>(input.size(), pad + crc_bytes - filled_);
    if (crc_)
        copy_bytes(trailer_ + filled_, input.data(), count);
    filled_ += count;
    if (filled_ < pad + crc_bytes)
        return count;
    filled_ = 0;
    phase_ = Phase::header;
    if (crc_ && crc32c(sum_, trailer_, pad) != load_little_u32(trailer_ + pad))
        fail(Fault::crc);
    else if (const Fault fault = finish_frame(); fault != Fault::none)
        reject_frame(fault, opcode() == Opcode::read_request);
    return count;
}

void Receiver::aim(const rp_segment* segments, uint32_t offset)
{
    sink_ = segments;
    sink_offset_ = offset;
}

void Receiver::aim(const rp_segment& memory)
{
    single_sink_ = memory;
    aim(&single_sink_, 0);
}

void Receiver::begin_frame(bool may_wait)
{
    payload_ = load_big_u16(header_) + length_bytes - header_bytes();
    exposure_ = nullptr;
    send_frame_bytes_ = 0;
    const Fault fault = check_header();
    if (fault == Fault::no_receive && may_wait) {
        phase_ = Phase::starved;
        return;
    }
    if (fault != Fault::none)
        return reject_frame(fault, false);
    sum_ = crc_ ? crc32c(0, header_, header_bytes()) : 0;
    remaining_ = payload_;
    phase_ = payload_ != 0 ? Phase::payload : Phase::trailer;
    if (payload_ >= (host_.direct_bytes != 0 ? host_.direct_bytes : bulk_bytes))
        lookahead_ = is_last() ? bulk_bytes : next_header_bytes;
    else
        lookahead_ = std::max(lookahead_, bulk_bytes);
}

Fault Receiver::check_header()
{
    const bool tagged = (control() & control_tagged) != 0;
    if ((control() & control_ddp_mask) != control_ddp_v1)
        return tagged ? Fault::tagged_version : Fault::untagged_version;
    if ((control() & control_rdmap_mask) != control_rdmap_v1)
        return Fault::rdmap_version;
    const bool is_known = opcode() <= Opcode::terminate || (is_atomic(opcode()) && host_.has_atomics);
    if (!is_known || tagged != is_tagged(opcode()))
        return Fault::opcode;
    switch (opcode()) {
    case Opcode::write:
        return begin_write();
    case Opcode::read_response:
        return begin_response();
    case Opcode::read_request:
        return begin_control(read_queue, next_read_msn_, read_body_bytes);
    case Opcode::atomic_request:
        return begin_control(read_queue, next_read_msn_, atomic_request_bytes);
    case Opcode::atomic_response:
        return begin_atomic_response();
    case Opcode::terminate:
        return begin_terminate();
    default:
        return begin_send();
    }
}

Fault Receiver::begin_write()
{
    if (payload_ == 0)
        return Fault::none;
    const Grant grant =
        keys_.check(field(at_key), load_big_u64(header_ + at_tagged_addr), payload_, RP_WR_REMOTE_WRITE);
    exposure_ = grant.exposure;
    aim(grant.memory);
    return fault_of(grant.denial, Fault::tagged_key, Fault::tagged_wrap, Fault::tagged_bounds);
}

Fault Receiver::begin_response()
{
    const Message* read = transmitter_.oldest_read();
    if (read == nullptr || read->opcode != Opcode::read_request)
        return Fault::opcode;
    const uint32_t missing = read->bytes - response_offset_;
    if (payload_ != 0) {
        if (field(at_key) != read->sink_key)
            return Fault::tagged_key;
        if (load_big_u64(header_ + at_tagged_addr) != response_offset_ || payload_ > missing)
            return Fault::tagged_bounds;
        aim(request_of(*read).segments, response_offset_);
    }
    return is_last() && payload_ != missing ? Fault::malformed : Fault::none;
}

Fault Receiver::begin_send()
{
    if (field(at_queue) != send_queue)
        return Fault::queue;
    if (field(at_msn) != next_send_msn_)
        return Fault::msn;
    if (field(at_offset) != receive_offset_)
        return Fault::offset;
    awaits_send_rtr_ = awaits_send_rtr_ && payload_ == 0 && is_last();
    if (awaits_send_rtr_)
        return Fault::none;
    if (receive_ == nullptr) {
        receive_ = host_.receives->head;
        if (receive_ == nullptr)
            return Fault::no_receive;
        host_.receives->head = os_wr_of(receive_)->next;
    }
    if (uint64_t{receive_offset_} + payload_ > std::min<uint64_t>(total_bytes(*receive_), UINT32_MAX)) {
        abandon_receive(RP_E_TOO_BIG);
        return Fault::too_long;
    }
    aim(receive_->segments, receive_offset_);
    if (receive_offset_ == 0 && is_last())
        send_frame_bytes_ = untagged_header_bytes + payload_ + pad_after(payload_) + crc_bytes;
    return Fault::none;
}

// A message of RDMAP's own, with a body of a fixed size in one FPDU.
Fault Receiver::begin_control(uint32_t queue, uint32_t msn, uint32_t bytes)
{
    if (field(at_queue) != queue)
        return Fault::queue;
    if (field(at_msn) != msn)
        return Fault::msn;
    if (field(at_offset) != 0)
        return Fault::offset;
    aim({.addr = control_, .bytes = payload_});
    return payload_ == bytes && is_last() ? Fault::none : Fault::malformed;
}

// Reads and atomics are answered in the one order in which they were asked.
Fault Receiver::begin_atomic_response()
{
    const Message* request = transmitter_.oldest_read();
    if (request == nullptr || request->opcode != Opcode::atomic_request)
        return Fault::opcode;
    return begin_control(atomic_response_queue, next_atomic_response_msn_, atomic_response_bytes);
}

Fault Receiver::begin_terminate()
{
    if (field(at_queue) != terminate_queue)
        return Fault::queue;
    aim({.addr = control_, .bytes = payload_});
    return payload_ >= error_word_bytes && payload_ <= sizeof control_ ? Fault::none : Fault::malformed;
}

Fault Receiver::finish_frame()
{
    transmitter_.heard_from_peer();
    switch (opcode()) {
    case Opcode::write:
        return Fault::none;
    case Opcode::read_response:
        return finish_response();
    case Opcode::read_request:
        return finish_read_request();
    case Opcode::atomic_request:
        return finish_atomic_request();
    case Opcode::atomic_response:
        return finish_atomic_response();
    case Opcode::terminate:
        finish_terminate();
        return Fault::none;
    default:
        return finish_send();
    }
}

Fault Receiver::finish_response()
{
    response_offset_ += payload_;
    if (is_last()) {
        response_offset_ = 0;
        transmitter_.finish_oldest_read();
    }
    return Fault::none;
}

Fault Receiver::finish_send()
{
    receive_offset_ += payload_;
    if (!is_last())
        return Fault::none;
    ++next_send_msn_;
    if (std::exchange(awaits_send_rtr_, false))
        return Fault::none;
    rp_wr& wr = *receive_;
    wr.flags = solicits(opcode()) ? RP_WR_SOLICITED : 0;
    if (invalidates(opcode())) {
        if (!keys_.invalidate(field(at_key)))
            return Fault::cannot_invalidate;
        wr.flags |= RP_WR_INVALIDATE;
        wr.remote_key = field(at_key);
    }
    wr.bytes = std::exchange(receive_offset_, 0);
    receive_ = nullptr;
    host_.complete(&wr, RP_OK, host_.qp_number);
    return Fault::none;
}

Fault Receiver::finish_read_request()
{
    ++next_read_msn_;
    const uint32_t bytes = load_big_u32(control_ + at_read_bytes);
    Grant source{};
    if (bytes != 0) {
        source = keys_.check(load_big_u32(control_ + at_source_key), load_big_u64(control_ + at_source_addr), bytes,
                             RP_WR_REMOTE_READ);
    }
    if (source.denial != Denial::none)
        return fault_of(source.denial, Fault::read_key, Fault::read_wrap, Fault::read_bounds);
    if (!transmitter_.can_respond())
        return Fault::too_many_reads;
    transmitter_.queue_response(load_big_u32(control_ + at_sink_key), load_big_u64(control_ + at_sink_addr), bytes,
                                source);
    return Fault::none;
}

// The word changes now, so the response needs nothing of the exposure.
Fault Receiver::finish_atomic_request()
{
    ++next_read_msn_;
    const AtomicRequest request = AtomicRequest::decode(control_);
    if (!request.is_known())
        return Fault::opcode;
    const Grant target = keys_.check(request.key, request.addr, sizeof(uint64_t), RP_WR_REMOTE_ATOMIC);
    if (target.denial != Denial::none)
        return fault_of(target.denial, Fault::read_key, Fault::read_wrap, Fault::read_bounds);
    if (request.addr % sizeof(uint64_t) != 0)
        return Fault::misaligned;
    if (!transmitter_.can_respond())
        return Fault::too_many_reads;
    // One piece: the core gives this right to no list that would split a word.
    each_piece(&target.memory, 0, sizeof(uint64_t), [&](uint8_t* word, uint32_t) {
        transmitter_.queue_atomic_response(request.id, request.execute(*reinterpret_cast<uint64_t*>(word)));
    });
    return Fault::none;
}

Fault Receiver::finish_atomic_response()
{
    ++next_atomic_response_msn_;
    const Message& request = *transmitter_.oldest_read();
    if (load_big_u32(control_ + at_original_id) != request.msn)
        return Fault::msn;
    os_operands_of(&request_of(request))->fetched = load_big_u64(control_ + at_original_value);
    transmitter_.finish_oldest_read();
    return Fault::none;
}

void Receiver::finish_terminate()
{
    phase_ = Phase::failed;
    outcome_ = explain_reported(load_big_u16(control_));
    outcome_.by_peer = true;
    const uint8_t* quoted = control_ + error_word_bytes;
    const bool blames_atomic = payload_ >= error_word_bytes + untagged_header_bytes &&
                               load_big_u16(quoted + at_control) == final_control(Opcode::atomic_request);
    if (blames_atomic || payload_ == error_word_bytes + untagged_header_bytes + read_body_bytes)
        transmitter_.fail_read(load_big_u32(quoted + at_msn), outcome_.status);
}

void Receiver::fail(Fault fault)
{
    if (phase_ == Phase::failed)
        return;
    phase_ = Phase::failed;
    remaining_ = 0;
    outcome_ = explain_detected(fault);
    store_big_u32(control_, static_cast<uint32_t>(fault) << 16);
    terminate_bytes_ = error_word_bytes;
}

// The Terminate quotes the offending headers.
void Receiver::reject_frame(Fault fault, bool with_read_request)
{
    uint8_t* quoted = control_ + error_word_bytes;
    if (with_read_request)
        __builtin_memmove(quoted + untagged_header_bytes, control_, read_body_bytes);
    fail(fault);
    store_big_u16(control_ + 2,
                  terminate_has_length | terminate_has_ddp | (with_read_request ? terminate_has_rdmap : 0));
    copy_bytes(quoted, header_, header_bytes());
    terminate_bytes_ += header_bytes() + (with_read_request ? read_body_bytes : 0);
}

void Receiver::abandon_receive(rp_status status)
{
    if (receive_ != nullptr)
        host_.complete(std::exchange(receive_, nullptr), status, host_.qp_number);
}

} // namespace rp::iwarp
