// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The receiving half of a stream: parses FPDUs at any TCP alignment, and places their payload.
//
// Payload is placed once its header has passed every check. Nothing completes, and no Read Request, atomic,
// invalidation or Terminate is acted on, before the FPDU's CRC has passed too. After the first fault no input is taken.
#pragma once

#include "soft/iwarp/transmitter.h"

namespace rp::iwarp {

class Receiver : Pinned {
public:
    Receiver(const iwarp_host& host, const iwarp_terms& terms, KeyTable& keys, Transmitter& transmitter);

    bool scatter(iwarp_io& io) const;
    size_t placed(const iwarp_io& io, size_t count);
    size_t parse(ConstBytes input, bool may_wait);

    iwarp_flow flow() const;
    bool at_boundary() const { return phase_ == Phase::header && filled_ == 0; }
    bool is_writing(const Exposure& exposure) const { return phase_ == Phase::payload && exposure_ == &exposure; }

    // For a fault that no FPDU of the moment is to blame for.
    void fail(Fault fault);
    iwarp_fault fault() const { return outcome_; }
    // The body of the Terminate that the peer is owed; empty if none.
    ConstBytes terminate() const { return {control_, terminate_bytes_}; }
    void abandon_receive(rp_status status);

private:
    enum class Phase : uint8_t { header, starved, payload, trailer, failed };

    uint16_t control() const { return load_big_u16(header_ + at_control); }
    Opcode opcode() const { return static_cast<Opcode>(control() & control_opcode); }
    bool is_last() const { return (control() & control_last) != 0; }
    uint32_t header_bytes() const;
    uint32_t field(uint32_t at) const { return load_big_u32(header_ + at); }

    uint32_t take_send(ConstBytes input);
    size_t take_sends(ConstBytes input);
    size_t take_header(ConstBytes input, bool may_wait);
    size_t take_payload(ConstBytes input);
    size_t take_trailer(ConstBytes input);
    void advance_payload(uint32_t count);
    void aim(const rp_segment* segments, uint32_t offset);
    void aim(const rp_segment& memory);

    void begin_frame(bool may_wait);
    Fault check_header();
    Fault begin_write();
    Fault begin_response();
    Fault begin_send();
    Fault begin_control(uint32_t queue, uint32_t msn, uint32_t bytes);
    Fault begin_atomic_response();
    Fault begin_terminate();

    Fault finish_frame();
    Fault finish_response();
    Fault finish_send();
    Fault finish_read_request();
    Fault finish_atomic_request();
    Fault finish_atomic_response();
    void finish_terminate();
    void reject_frame(Fault fault, bool with_read_request);

    const iwarp_host& host_;
    KeyTable& keys_;
    Transmitter& transmitter_;

    // The FPDU in hand.
    Phase phase_ = Phase::header;
    uint8_t filled_ = 0; // of header_ or trailer_
    uint8_t header_[untagged_header_bytes]{};
    uint8_t trailer_[3 + crc_bytes]{};
    uint32_t payload_ = 0;
    uint32_t remaining_ = 0;
    uint32_t sum_ = 0;
    uint32_t sink_offset_ = 0;
    const rp_segment* sink_ = nullptr;
    rp_segment single_sink_{};
    const Exposure* exposure_ = nullptr; // that a Write is filling
    // The body of a Read Request, atomic or Terminate; after a fault, that of our own Terminate.
    uint8_t control_[64]{};

    // The messages in hand. Tagged FPDUs may come between those of a Send.
    rp_wr* receive_ = nullptr;
    uint32_t receive_offset_ = 0;
    uint32_t response_offset_ = 0;
    uint32_t next_send_msn_ = 1;
    uint32_t next_read_msn_ = 1;
    uint32_t next_atomic_response_msn_ = 1;

    uint32_t lookahead_;
    uint32_t send_frame_bytes_ = 0; // of the latest FPDU, if that was a whole Send
    iwarp_fault outcome_{};
    uint8_t terminate_bytes_ = 0;
    bool crc_;
    bool awaits_send_rtr_;
};

} // namespace rp::iwarp
