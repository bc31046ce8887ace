// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An RDS node with one socket. The socket may read only datagrams that the peer sent whole, in their order, and its
// queue stays bounded. The node sends only sound frames, within its credits. Regions and transfers end once.
#include "rdmaport/rds.h"

#include "rdsv3/wire.h"
#include "tests/fuzz/rig.h"

#include <algorithm>

namespace rp::fuzz {
namespace {

constexpr uint16_t rds_port = 4000;
constexpr uint32_t rds_queue_bytes = 8 << 10, rds_send_bytes = 24 << 10;

// The first argument of app_sends.
enum RdsSending : uint8_t { offers_region = 1, moves_data = 2, to_other_port = 4, to_self = 8 };

class RdsEnd : public Rig {
public:
    explicit RdsEnd(Input stage) : Rig{stage.u8()}
    {
        const rp_rds_node_options options{.size = sizeof options,
                                          .window = 6,
                                          .local = our_address,
                                          .max_peers = 3,
                                          .give_up_ns = stage.u8() % 2 * 20 * RP_SECOND};
        REQUIRE(rp_rds_node_create(loop, &options, &node_) == RP_OK);
        open();
    }

    ~RdsEnd() override { REQUIRE(loans_.empty()); }

private:
    struct Loan {
        RdsEnd* end;
        Data memory;
        rp_rds_region* region = nullptr;
    };

    struct Arrived {
        Data bytes;
        uint64_t sequence;
    };

    // What the peer has said on one connection.
    struct Stream {
        Data partial;
        uint64_t grants = 0;
        uint64_t frames_sent = 0;
    };

    void open()
    {
        const rp_rds_socket_options options{.size = sizeof options,
                                            .port = rds_port,
                                            .send_bytes = rds_send_bytes,
                                            .receive_bytes = rds_queue_bytes,
                                            .overflow_bytes = rds_queue_bytes};
        if (rp_rds_open(node_, &options, &socket_) != RP_OK)
            socket_ = nullptr;
    }

    static void give_back(void* context, rp_status)
    {
        auto* loan = static_cast<Loan*>(context);
        REQUIRE(std::erase(loan->end->loans_, loan) == 1);
        REQUIRE(!loan->end->is_exposed(loan->memory.data(), loan->memory.size()));
        delete loan;
    }

    Loan* lend(size_t bytes) { return loans_.emplace_back(new Loan{this, Data(bytes)}); }

    void send(Input arguments)
    {
        const uint8_t how = arguments.u8();
        const uint32_t flags = arguments.u8();
        const Data data(arguments.u16() % 16000);
        const size_t rdma_bytes = arguments.u16() % 20000;
        rp_rds_message message{.size = sizeof message,
                               .port = (how & to_other_port) != 0 ? 5000U : rds_port,
                               .node = (how & to_self) != 0 ? our_address : peer_address,
                               .data = data.data(),
                               .bytes = data.size()};
        if ((how & offers_region) != 0) {
            Loan* loan = lend(rdma_bytes);
            const rp_rds_region_options options{sizeof options, flags,     loan->memory.data(),
                                                rdma_bytes,     give_back, loan};
            if (rp_rds_region_create(socket_, &options, &loan->region) != RP_OK)
                return give_back(loan, RP_OK);
            message.region = loan->region;
        }
        Loan* loan = (how & moves_data) != 0 ? lend(rdma_bytes) : nullptr;
        rp_rds_transfer transfer{sizeof transfer, flags, cookie_, 0, nullptr, rdma_bytes, give_back, loan};
        if (loan != nullptr) {
            transfer.addr = loan->memory.data();
            message.transfer = &transfer;
        }
        const rp_status status = rp_rds_send(socket_, &message);
        if (status != RP_OK && loan != nullptr)
            give_back(loan, status);
    }

    bool receive()
    {
        Data data(3 * rds_queue_bytes);
        rp_rds_datagram datagram{.size = sizeof datagram};
        if (rp_rds_receive(socket_, data.data(), data.size(), 0, &datagram) != RP_OK)
            return false;
        cookie_ = datagram.cookie != 0 ? datagram.cookie : cookie_;
        if (memcmp(datagram.node.ip, our_address.ip, 4) == 0)
            return true;
        REQUIRE(datagram.bytes == std::min<size_t>(datagram.full_bytes, data.size()));
        data.resize(datagram.bytes);
        const auto is_it = [&](const Arrived& whole) {
            return whole.bytes.size() == datagram.full_bytes &&
                   std::equal(data.begin(), data.end(), whole.bytes.begin());
        };
        const auto found = std::ranges::find_if(arrived_, is_it);
        REQUIRE(found != arrived_.end());
        // Of those that look alike, it may have been the one with the lowest number.
        for (Arrived& other : arrived_) {
            if (is_it(other) && other.sequence < found->sequence)
                std::swap(other.sequence, found->sequence);
        }
        // What came before it can no longer be read, unless that had overtaken it. But two connections, or one that is
        // not yet up, may each hold datagrams back.
        const auto is_passed = [&](const Arrived& earlier) {
            return is_orderly_ && earlier.sequence <= found->sequence;
        };
        arrived_.erase(std::remove_if(arrived_.begin(), found, is_passed), found + 1);
        return true;
    }

    void act(Step step, Input arguments) override
    {
        if (socket_ == nullptr)
            return open();
        if (step == app_sends)
            return send(arguments);
        if (step == app_takes)
            return void(receive());
        const size_t which = arguments.u8();
        if (which == 0) {
            rp_rds_reset(node_, nullptr);
        } else if (which == 1) {
            rp_rds_cancel(socket_, &peer_address, rds_port);
        } else if (which - 2 < loans_.size()) {
            rp_rds_region_release(std::exchange(loans_[which - 2]->region, nullptr));
        } else {
            rp_rds_close(std::exchange(socket_, nullptr));
        }
    }

    void close() override
    {
        rp_rds_socket_info info{.size = sizeof info};
        if (socket_ != nullptr) {
            // The peer counts apart from ourselves while it is stalled.
            REQUIRE(rp_rds_query(socket_, &info) == RP_OK && info.send_queued_bytes <= 4 * rds_send_bytes);
            REQUIRE(info.receive_queued_bytes <= 2 * rds_queue_bytes + longest_ + RP_RDS_OVERHEAD_BYTES);
            while (receive()) {
            }
        }
        rp_rds_node_destroy(node_);
    }

    // A checksum of zero is not checked.
    void mend(Data& frame) override
    {
        if (frame.size() >= rds::header_bytes)
            frame[30] = frame[31] = 0;
    }

    Stream& stream_of(const Connection& connection)
    {
        streams_.resize(std::max<size_t>(streams_.size(), connection.number + 1));
        return streams_[connection.number];
    }

    void on_delivery(Connection& connection, const Data& frame) override
    {
        rds::Header header, again;
        if (frame.size() < rds::header_bytes || !rds::decode_header(frame.data(), header))
            return;
        Data written(rds::header_bytes), rewritten(rds::header_bytes);
        rds::encode_header(header, written.data());
        REQUIRE(rds::decode_header(written.data(), again));
        rds::encode_header(again, rewritten.data());
        REQUIRE(written == rewritten && slice(written, 0, 26) == slice(frame, 0, 26));

        is_orderly_ = is_orderly_ && connection.is_up;
        Stream& stream = stream_of(connection);
        stream.grants += header.credits;
        if (frame.size() == rds::header_bytes && header.port == 0 && header.source_port == 0)
            return;
        append(stream.partial, slice(frame, rds::header_bytes, frame.size() - rds::header_bytes));
        longest_ = std::max(longest_, stream.partial.size());
        if (stream.partial.size() == header.length)
            arrived_.push_back({std::exchange(stream.partial, {}), header.sequence});
    }

    void on_send(Connection& connection, const Data& frame) override
    {
        rds::Header header;
        REQUIRE(frame.size() >= rds::header_bytes && frame.size() <= rds::frame_bytes);
        REQUIRE(rds::decode_header(frame.data(), header) && frame.size() - rds::header_bytes <= header.length);
        rds::Handshake hello;
        (void)rds::decode_reply(connection.hello, RP_IPV4, hello); // a request's version need not be one that we know
        Stream& stream = stream_of(connection);
        REQUIRE(hello.credits == 0 || ++stream.frames_sent <= hello.credits + stream.grants);
    }

    rp_rds_node* node_ = nullptr;
    rp_rds_socket* socket_ = nullptr;
    std::vector<Loan*> loans_;
    std::vector<Stream> streams_;
    std::vector<Arrived> arrived_;
    bool is_orderly_ = true;
    size_t longest_ = 16000;
    uint64_t cookie_ = 7;
};

void fuzz_rds(Input input)
{
    RdsEnd{input.record()}.play(input);
}

Data rds_frame(const rds::Header& header, const Data& start = {}, uint16_t filler = 0)
{
    Data frame(rds::header_bytes);
    rds::encode_header(header, frame.data());
    return sent(xdr(frame, start), filler);
}

std::vector<Data> rds_seeds()
{
    const Data foreign = xdr(0xC0000202, 0xC0000201, 0x03010003, 0), native = xdr(foreign, 0, 0, 8, 0x72706F31);
    const auto datagram = [](uint64_t sequence, uint32_t length, uint8_t flags = 0) {
        return rds_frame({sequence, 0, length, 9, rds_port, flags}, xdr(sequence), std::min(length, 4096U) - 4);
    };
    const auto ack = [](uint64_t sequence, uint8_t credits = 0) {
        return rds_frame({.ack = sequence, .credits = credits});
    };
    const rds::Header map{.length = 8192, .flags = rds::flag_congestion_map};
    const Data congested = rds_frame(map, xdr(zeros(500), 0xFFFFFFFF), 4096 - 504), clear = rds_frame(map, {}, 4096);
    const Data small{app_sends, 0, 0, 0, 9}, large{app_sends, 0, 0, 0x30, 0};
    const Data offer{app_sends, offers_region, RP_RDS_WRITE | RP_RDS_USE_ONCE, 0, 9, 0x10, 0};
    const Data pull{app_sends, moves_data, RP_RDS_READ | RP_RDS_FENCE, 0, 9, 0x30, 0};
    return {
        script({{0},
                record({peer_dials, 4}, xdr(foreign, 0, 0)),
                {peer_answers},
                datagram(1, 8, rds::flag_ack_required),
                datagram(2, 8192),
                datagram(2, 8192),
                datagram(2, 8, rds::flag_retransmitted),
                {app_takes},
                {app_takes},
                rds_frame({.sequence = 3, .source_port = 9}),
                large,
                ack(2),
                {app_sends, to_self, 0, 0, 9}}),
        script({{like_iwarp, 1},
                small,
                record({peer_answers, 4}, native),
                clear,
                clear,
                large,
                ack(1, 3),
                congested,
                clear,
                small,
                {peer_hangs_up},
                {time_passes, 8},
                record({peer_answers, 4}, native),
                clear,
                clear,
                {time_passes, 15},
                {app_ends, 1}}),
        script({{short_transfers},
                offer,
                record({peer_answers, 4}, xdr(foreign, 0, 0)),
                {peer_writes, 0, 0, 0, 7},
                rds_frame({1, 1, 0, 9, rds_port, 0, 0, 1, rds::make_cookie(5, 16)}),
                {app_takes},
                pull,
                ack(2),
                offer,
                {app_ends, 2},
                {device_stalls, 1},
                pull,
                {peer_hangs_up, 3},
                {device_fails, of_allocation, 3},
                {app_ends, 9}}),
        script({{0},
                record({peer_dials, 4}, xdr(foreign, 0, 0)),
                {peer_answers},
                datagram(1, 4096),
                datagram(2, 4096),
                datagram(3, 4096),
                datagram(4, 4096),
                datagram(5, 4096),
                {app_takes},
                {app_takes},
                {app_takes},
                {app_takes},
                datagram(6, 4096),
                datagram(7, 4096),
                datagram(8, 4096),
                datagram(9, 4096),
                small,
                datagram(10, 8),
                datagram(11, 8),
                datagram(12, 8),
                datagram(13, 8),
                datagram(14, 8),
                ack(1),
                {app_ends, 9}}),
        script({{0},
                small,
                record({peer_dials, 4}, xdr(foreign, 0, 0)),
                {peer_answers},
                record({peer_dials, 4}, native),
                {app_ends, 0},
                {device_fails, of_device},
                {time_passes, 10}}),
    };
}

} // namespace

const Target rds_target{"rds", fuzz_rds, rds_seeds};

} // namespace rp::fuzz
