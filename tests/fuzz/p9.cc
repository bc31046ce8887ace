// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Either end of 9P. The application must get the peer's messages whole and in order, within msize and the depth, and
// only those that 9P allows; the peer must get only well-formed ones.
#include "rdmaport/p9.h"

#include "tests/fuzz/rig.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>

namespace rp::fuzz {
namespace {

constexpr uint32_t p9_msize = 6000, p9_depth = 4;
constexpr uint8_t t_version = 100, r_version = 101, t_flush = 108, r_flush = 109, t_read = 116, r_read = 117;

// One connection at a time, so that one list holds what the peer has sent.
class P9End : public Rig {
public:
    explicit P9End(Input stage)
        : Rig{stage.u8()}, is_server_{stage.u8() % 2 != 0}, answers_at_once_{stage.u8() % 2 != 0}
    {
        const rp_p9_options options{.size = sizeof options, .msize = p9_msize, .depth = p9_depth, .max_connections = 1};
        const auto handler = [](void* self, const rp_p9_event* event) { static_cast<P9End*>(self)->on_event(*event); };
        REQUIRE((is_server_ ? rp_p9_listen(loop, &our_address, &options, handler, this, &listener_)
                            : rp_p9_connect(loop, &peer_address, &options, handler, this, &conn_)) == RP_OK);
    }

private:
    void on_event(const rp_p9_event& event)
    {
        if (event.type == RP_P9_CONNECTED && is_server_) // an earlier one has lost its place, and may be draining
            rp_p9_close(std::exchange(conn_, event.conn));
        REQUIRE(event.conn == conn_);
        if (event.type == RP_P9_CLOSED) {
            REQUIRE(event.problem == nullptr || event.status == RP_E_PROTOCOL || event.status == RP_E_NO_RESOURCES);
            rp_p9_close(std::exchange(conn_, nullptr));
        } else if (event.type == RP_P9_SHUTDOWN) {
            REQUIRE(is_server_ && taken_ < arrived_.size() && arrived_[taken_++].empty());
        } else if (event.type == RP_P9_MESSAGE) {
            on_message(event);
        }
    }

    void on_message(const rp_p9_event& event)
    {
        rp_p9_info info{.size = sizeof info};
        REQUIRE(rp_p9_query(conn_, &info) == RP_OK && info.awaited <= p9_depth && info.msize <= p9_msize);
        const bool is_version = event.message_type == t_version || event.message_type == r_version;
        REQUIRE(event.bytes <= (is_version ? uint32_t{RP_P9_MIN_MSIZE} : info.msize));
        REQUIRE((event.message_type % 2 == 0) == is_server_);

        Data message = data_at(event.message, event.bytes);
        REQUIRE(taken_ < arrived_.size() && message.size() == arrived_[taken_].size());
        const Data& original = arrived_[taken_++];
        if (is_version) {
            REQUIRE(msize_of(message) <= msize_of(original));
            REQUIRE(event.message_type != t_version || msize_of(message) <= p9_msize);
            std::copy_n(&original[7], 4, &message[7]);
        }
        REQUIRE(message == original);

        if (!is_server_) {
            REQUIRE(std::erase(asked_, event.tag) != 0);
        } else if (answers_at_once_) {
            ++message[4];
            send(message);
        }
    }

    static uint32_t msize_of(const Data& message) { return boost::endian::load_little_u32(&message.at(10) - 3); }

    void send(const Data& message)
    {
        const size_t head = std::min<size_t>(message.size(), 9);
        if (rp_p9_send(conn_, message.data(), head, message.data() + head, message.size() - head) == RP_OK &&
            !is_server_)
            asked_.push_back(boost::endian::load_little_u16(&message[5]));
    }

    void act(Step step, Input arguments) override
    {
        if (step == app_sends && conn_ != nullptr) {
            const uint16_t filler = arguments.u16() % (2 * p9_msize);
            Data message = xdr(arguments.rest(), zeros(filler));
            mend(message);
            send(message);
        } else if (step == app_takes) {
            rp_p9_listener_close(std::exchange(listener_, nullptr));
        } else if (step == app_ends) {
            rp_p9_close(std::exchange(conn_, nullptr));
        }
    }

    void close() override
    {
        rp_p9_close(std::exchange(conn_, nullptr));
        rp_p9_listener_close(listener_);
    }

    void mend(Data& message) override
    {
        if (message.size() >= 4)
            boost::endian::store_little_u32(message.data(), message.size());
    }

    void on_delivery(Connection& connection, const Data& message) override
    {
        if (std::exchange(connection_number_, connection.number) != connection.number)
            taken_ = arrived_.size();
        arrived_.push_back(message);
    }

    void on_send(Connection&, const Data& message) override
    {
        REQUIRE(message.size() >= RP_P9_HEADER_BYTES && message.size() <= p9_msize);
        REQUIRE(boost::endian::load_little_u32(message.data()) == message.size());
        REQUIRE((message[4] % 2 != 0) == is_server_);
        REQUIRE(message[4] != t_version || msize_of(message) <= p9_msize);
    }

    const bool is_server_, answers_at_once_;
    rp_p9_listener* listener_ = nullptr;
    rp_p9_conn* conn_ = nullptr;
    uint32_t connection_number_ = 0;
    std::vector<Data> arrived_;
    size_t taken_ = 0;
    std::vector<uint16_t> asked_;
};

void fuzz_p9(Input input)
{
    P9End{input.record()}.play(input);
}

std::vector<Data> p9_seeds()
{
    const auto message = [](uint8_t type, uint8_t tag, const Data& body = {}) {
        return record({0, 0, 0, 0, type, tag, 0}, body);
    };
    const auto ours = [&](uint8_t type, uint8_t tag, const Data& body = {}) {
        return record({app_sends, 0, 0}, message(type, tag, body));
    };
    const Data version{0, 0x20, 0, 0, 6, 0, '9', 'P', '2', '0', '0', '0'};
    return {script({{0, 0},
                    {peer_answers},
                    ours(t_version, 9, version),
                    sent(message(r_version, 9, version)),
                    ours(t_read, 1),
                    ours(t_read, 2),
                    ours(t_read, 3),
                    ours(t_read, 4),
                    ours(t_flush, 5, {1, 0}),
                    sent(message(r_read, 2), 5000),
                    sent(message(r_flush, 5)),
                    {peer_hangs_up}}),
            script({{like_iwarp, 1, 1},
                    {peer_dials},
                    {peer_answers},
                    sent(message(t_version, 9, version)),
                    {device_stalls, 1},
                    sent(message(t_read, 1), 5000),
                    sent(message(t_read, 1)),
                    {device_stalls, 0},
                    {device_fails, of_allocation, 1},
                    sent(message(t_read, 2), 300),
                    {time_passes, 14}}),
            script({{0, 1, 0},
                    {peer_dials},
                    {peer_answers},
                    sent(message(t_read, 1)),
                    sent(message(t_flush, 2, {1, 0})),
                    ours(r_flush, 2),
                    ours(r_read, 1),
                    {peer_dials},
                    {app_takes},
                    {app_ends}}),
            script({{0, 1, 0},
                    {peer_dials},
                    {peer_answers},
                    {peer_dials, 4, 'r', 'p', '9', '1'},
                    {peer_answers},
                    sent(message(t_read, 1)),
                    sent({}),
                    ours(r_read, 1),
                    sent(message(t_read, 2))})};
}

} // namespace

const Target p9_target{"9p", fuzz_p9, p9_seeds};

} // namespace rp::fuzz
