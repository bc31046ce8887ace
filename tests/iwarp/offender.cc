// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Plays the script's offences at a contract_target. The lab names one in a kernel, as IWARP_TARGET=ADDR:PORT.
// Without that, the target runs here.
#include "tests/contract/contract.h"
#include "tests/iwarp/peer.h"

using namespace script;

namespace {

static_assert(target_bytes == CONTRACT_TARGET_BYTES);

struct Visit {
    Visit(TestLoop& loop, const rp_addr& target) : socket{Socket::connect(loop, target)}
    {
        socket.write(mpa_request(enhanced | crc, 2, depths(2, 2, peer_to_peer | write_rtr)));
        CHECK_EQUAL(0, socket.read_mpa().at(16) & rejected);
        socket.write(write_of(1, 0, {}).fpdu());
        windows = socket.read_segment().payload;
    }

    Window window(size_t index) const
    {
        return {static_cast<uint32_t>(number_at(windows, 12 * index, 4)), number_at(windows, 12 * index + 4, 8)};
    }

    Socket socket;
    Data windows;
};

} // namespace

TEST_GROUP(Offender)
{
    void setup() override
    {
        const char* named = std::getenv("IWARP_TARGET");
        addr = rp::test::address(named != nullptr ? named : "127.0.0.1");
        if (named == nullptr)
            CHECK_OK(contract_target_start(loop, &addr, &own_target));
    }

    void teardown() override
    {
        contract_target_stop(own_target);
        loop.finish();
    }

    TestLoop loop;
    rp_addr addr{};
    contract_target* own_target = nullptr;
};

TEST(Offender, EachOffenceCostsOnlyItsConnection)
{
    Visit bystander{loop, addr};
    const size_t count = offences({}, {}).size();
    for (size_t index = 0; index < count; ++index) {
        Visit visit{loop, addr};
        const Offence offence = offences(visit.window(0), visit.window(1))[index];
        visit.socket.write(offence.bytes + Data(30000));
        LONGS_EQUAL_TEXT(offence.code, terminate_code(parse(visit.socket.read_to_end()).at(0)), offence.name);
    }
    const Data message = rp::test::random_bytes(target_bytes, 1);
    bystander.socket.write(send_of(1, message).fpdu());
    CHECK(bystander.socket.read_segment().payload == message);
    std::printf("%zu offences\n", count);
}

TEST(Offender, BadStartupFramesAreDropped)
{
    const Data too_long = slice(mpa_request(0, 2, {}), 0, 18) + big_endian(513, 2);
    for (const Data& bytes : {text("GET / HTTP/1.1\r\n\r\n"), too_long, mpa_request(enhanced, 2, Data(3))}) {
        Socket socket = Socket::connect(loop, addr);
        socket.write(bytes);
        CHECK(socket.read_to_end(true).empty());
    }
    const Visit honest{loop, addr};
    CHECK(honest.window(0).key != honest.window(1).key);
}
