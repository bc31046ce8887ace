// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The shm provider, under a peer that writes what it likes into the memory that they share: packets, and bytes
// anywhere. That may end the peer's connection. It must not reach beyond what is exposed, or disturb another
// connection.
#include "tests/fuzz/input.h"
#include "tests/shm/raw_peer.h"
#include "tests/shm/subject.h"

#include <algorithm>

namespace rp::fuzz {
namespace {

using shm::Kind;

enum ShmStep : uint8_t {
    peer_asks,       // kind, flags, two bytes each of length, offset and place, which exposure, PSN error; the payload
    peer_responds,   // kind, flags, fault, two bytes of offset, PSN error, two bytes of payload length
    peer_writes_raw, // to whom; a whole packet and its payload
    peer_scribbles,  // which part, two bytes of offset; the bytes
    peer_reads,
    peer_leaves,
    subject_posts, // op, two bytes of length
    subject_revokes,
    shm_step_count
};

constexpr uint32_t window_bytes = 40000;
constexpr uint8_t read_only_fill = 0x5a;

template <class T>
void overlay(T& object, const Data& bytes, size_t offset = 0)
{
    offset %= sizeof object;
    copy_bytes(reinterpret_cast<uint8_t*>(&object) + offset, bytes.data(),
               std::min(bytes.size(), sizeof object - offset));
}

class ShmRun {
public:
    void play(Input input)
    {
        Input stage = input.record();
        const bool pulls = (stage.u8() & 1) != 0;
        const uint8_t offset = stage.u8();
        shm::RequestMessage request = raw_.request_for(subject_.address);
        overlay(request, stage.rest(), offset);
        if (raw_.connect(subject_.address, request)) {
            if (pulls)
                raw_.offer_to_pull();
            take_steps(input);
        }
        REQUIRE(subject_.serves_others());
    }

private:
    void take_steps(Input steps)
    {
        const Subject::End& end = subject_.latest();
        exposures_[0] = &subject_.expose(end, window_bytes, RP_WR_REMOTE_WRITE | RP_WR_REMOTE_ATOMIC);
        exposures_[1] = &subject_.expose(end, window_bytes, RP_WR_REMOTE_READ, read_only_fill);
        for (int left = 64; left != 0 && !steps.empty(); --left) {
            Input arguments = steps.record();
            take_step(static_cast<ShmStep>(arguments.u8() % shm_step_count), arguments);
            if (revoke_ != nullptr && !revoke_->is_pending && at_revoke_.empty())
                at_revoke_ = exposures_[0]->memory;
        }
        REQUIRE(at_revoke_.empty() || at_revoke_ == exposures_[0]->memory);
        REQUIRE(std::ranges::count(exposures_[1]->memory, read_only_fill) == window_bytes);
    }

    void take_step(ShmStep step, Input& arguments)
    {
        switch (step) {
        case peer_asks:
            return ask(arguments);
        case peer_responds:
            return respond(arguments);
        case peer_writes_raw: {
            const uint8_t to = arguments.u8();
            shm::Packet packet{};
            const Data bytes = arguments.rest();
            overlay(packet, bytes);
            packet.to = to < 8 ? raw_.their_connection - to : packet.to;
            return raw_.put(packet, ConstBytes{bytes}.subspan(std::min(bytes.size(), sizeof packet)));
        }
        case peer_scribbles: {
            const uint8_t part = arguments.u8();
            const uint16_t offset = arguments.u16();
            if ((part & 2) != 0)
                overlay(raw_.layout().status[part & 1], arguments.rest(), offset);
            else
                overlay(raw_.layout().rings[part & 1].slots, arguments.rest(), offset);
            return raw_.ring();
        }
        case peer_reads:
            for (uint32_t left = shm::ring_slots; left != 0 && raw_.reader.has_packet(); --left) {
                if (const shm::Packet packet = raw_.take().value_or(shm::Packet{}); packet.kind <= Kind::compare_swap)
                    their_psn_ = packet.psn;
            }
            return raw_.ring();
        case peer_leaves:
            raw_.hang_up();
            return subject_.turn();
        case subject_posts:
            return post(arguments);
        default:
            if (revoke_ == nullptr && exposures_[0]->status == RP_OK)
                revoke_ = &subject_.revoke(subject_.latest(), *exposures_[0]);
        }
    }

    void ask(Input& arguments)
    {
        const auto kind = static_cast<Kind>(arguments.u8() % 7);
        const uint8_t flags = arguments.u8();
        const uint16_t bytes = arguments.u16(), offset = arguments.u16(), place = arguments.u16();
        const Subject::Request& exposure = *exposures_[arguments.u8() % 2];
        raw_.next_psn = (raw_.next_psn - arguments.u8()) & shm::psn_mask;
        shm::Packet packet = raw_.request(kind, bytes, exposure.remote_key, exposure.remote_addr + place);
        packet.flags = flags;
        packet.offset = offset;
        const Data payload = arguments.rest();
        payload.empty() && kind <= Kind::write ? put_bulk(packet, bytes) : raw_.put(packet, payload);
    }

    void respond(Input& arguments)
    {
        shm::Packet packet = raw_.response(static_cast<Kind>(7 + arguments.u8() % 4), their_psn_);
        packet.flags = arguments.u8();
        packet.fault = static_cast<shm::Fault>(arguments.u8());
        packet.offset = arguments.u16();
        packet.psn = (packet.psn - arguments.u8()) & shm::psn_mask;
        packet.ack = packet.psn + 1;
        put_bulk(packet, arguments.u16());
    }

    void put_bulk(const shm::Packet& packet, uint32_t bytes)
    {
        const iovec extent{bulk_.data(), bytes};
        if ((packet.flags & shm::lent) != 0)
            raw_.put(packet, {reinterpret_cast<const uint8_t*>(&extent), sizeof extent});
        else
            raw_.put(packet, ConstBytes{bulk_}.first(std::min(bytes, shm::max_staged_bytes)));
    }

    void post(Input& arguments)
    {
        constexpr rp_op ops[] = {RP_OP_RECEIVE, RP_OP_SEND, RP_OP_WRITE, RP_OP_READ, RP_OP_FETCH_ADD};
        const rp_op op = ops[arguments.u8() % std::size(ops)];
        const uint32_t bytes = op == RP_OP_FETCH_ADD ? sizeof(rp_operands) : arguments.u16();
        subject_.post(subject_.latest(), subject_.prepare(subject_.latest(), op, bytes));
    }

    Data bulk_ = Data(1 << 16, 1);
    Subject subject_;
    RawPeer raw_{[this] { subject_.turn(); }};
    const Subject::Request* exposures_[2] = {};
    const Subject::Request* revoke_ = nullptr;
    Data at_revoke_;
    uint32_t their_psn_ = 0;
};

void fuzz_shm(Input input)
{
    ShmRun{}.play(input);
}

std::vector<Data> shm_seeds()
{
    constexpr uint8_t send = 0, write = 1, read = 2, add = 3, release = 5;      // requests
    constexpr uint8_t ack = 0, nak = 1, read_response = 2, atomic_response = 3; // responses
    constexpr uint8_t acks = shm::with_ack, lends = shm::lent,
                      no_receive = static_cast<uint8_t>(shm::Fault::no_receive);
    const Data operands(sizeof(shm::Operands), 3);
    return {script({{0},
                    {subject_posts, 0, 1, 0},
                    {peer_asks, send, 0, 0, 200, 0, 0, 0, 0, 0, 0},
                    {peer_asks, write, 0, 0x90, 0, 0, 0, 0, 8, 0, 0},
                    {peer_asks, write, 0, 0x10, 0, 0x80, 0, 0, 8, 0, 1},
                    record({peer_asks, add, 0, 0, 8, 0, 0, 0, 16, 0, 0}, operands),
                    {peer_asks, read, 0, 0x90, 0, 0, 0, 0, 0, 1, 0},
                    {peer_reads},
                    {subject_revokes},
                    {peer_asks, write, 0, 0, 9, 0, 0, 0, 0, 0, 0}}),
            script({{1},
                    {subject_posts, 0, 0x80, 0},
                    {peer_asks, send, lends | shm::with_invalidate, 0x80, 0, 0, 0, 0, 0, 0, 0},
                    {peer_asks, read, 0, 0x90, 0, 0, 0, 0, 0, 1, 0},
                    {peer_asks, release, shm::again, 0, 0, 0, 0, 0, 0, 0, 1},
                    {peer_scribbles, 3, 0, 0, 9},
                    {peer_leaves}}),
            script({{1},
                    {subject_posts, 1, 0xf0, 0},
                    {peer_reads},
                    {peer_responds, nak, 0, 0, 0, 0, 0, 0, 0},
                    {peer_responds, ack, acks, 0, 0, 0, 0, 0, 0},
                    {subject_posts, 3, 0x80, 0},
                    {peer_reads},
                    {peer_responds, read_response, acks | lends | shm::again, 0, 0, 0, 0, 0x80, 0},
                    {subject_posts, 4},
                    {peer_reads},
                    {peer_responds, atomic_response, acks, 0, 0, 0, 0, 0, 0},
                    {subject_posts, 1, 0, 10},
                    {peer_reads},
                    {peer_responds, nak, acks, no_receive, 0, 0, 0, 0, 0}}),
            script({{0, 24, 6},
                    record({peer_writes_raw, 1}, Data(sizeof(shm::Packet) + 20, 0)),
                    {peer_scribbles, 1, 1, 0, 1, 0, 0, 0x80},
                    {peer_scribbles, 0, 0, 8, 0xff}}),
            script({{0},
                    record({peer_writes_raw, 1}, Data(sizeof(shm::Packet) + 20, 0)),
                    {peer_scribbles, 1, 2, 44, 0xff, 0x7f},
                    {peer_scribbles, 1, 2, 0, 2, 0, 0, 0x80}})};
}

} // namespace

const Target shm_target{"shm", fuzz_shm, shm_seeds, 250};

} // namespace rp::fuzz
