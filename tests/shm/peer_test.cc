// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The shm provider against a peer that stalls or lies at a chosen step.
#include "tests/shm/raw_peer.h"
#include "tests/shm/subject.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/test_loop.h"

namespace rp::test {
namespace {

using shm::Kind;

constexpr uint32_t bulk_bytes = 64 << 10;
const size_t page_bytes = sysconf(_SC_PAGESIZE);

ConstBytes bytes_of(const iovec& extent)
{
    return {reinterpret_cast<const uint8_t*>(&extent), sizeof extent};
}

size_t resident_bytes(shm::Layout& layout)
{
    std::vector<uint8_t> pages(sizeof layout / page_bytes);
    LONGS_EQUAL(0, mincore(&layout, sizeof layout, pages.data()));
    return std::ranges::count_if(pages, [](uint8_t page) { return (page & 1) != 0; }) * page_bytes;
}

} // namespace

TEST_GROUP(peer)
{
    Subject subject;
    RawPeer raw{[this] { subject.turn(); }};
    std::vector<uint8_t> bulk = random_bytes(bulk_bytes, 1);

    void setup() override
    {
        CHECK(raw.connect(subject.address, raw.request_for(subject.address)));
        CHECK(subject.latest().is_up);
    }

    void teardown() override
    {
        CHECK(subject.serves_others());
    }

    // Where the system forbids it, the subject neither lends nor pulls for long.
    bool can_pull()
    {
        const shm::Obstacle obstacle = shm::obstacle_to_pulling(shm::CopyMode::automatic);
        if (obstacle != shm::Obstacle::none && obstacle != shm::Obstacle::yama) {
            UT_PRINT("skipped: process_vm_readv is not available");
            return false;
        }
        raw.offer_to_pull();
        return true;
    }

    shm::Packet next_packet()
    {
        const std::optional<shm::Packet> packet = raw.take();
        CHECK(packet.has_value());
        return packet.value_or(shm::Packet{});
    }

    shm::Packet lent_send(void* memory)
    {
        shm::Packet packet = raw.request(Kind::send, bulk_bytes);
        packet.flags = shm::lent;
        raw.write(packet, bytes_of({memory, bulk_bytes}));
        return packet;
    }

    void expect_resend_to_arrive(shm::Packet packet, const Subject::Request& received)
    {
        const shm::Packet nak = next_packet();
        CHECK(nak.kind == Kind::nak && nak.fault == shm::Fault::none && received.is_pending);
        packet.flags = 0;
        for (; packet.offset < bulk_bytes; packet.offset += shm::max_staged_bytes)
            raw.put(packet, ConstBytes{bulk}.subspan(packet.offset, shm::max_staged_bytes));
        CHECK(!received.is_pending && received.memory == bulk);
    }

    void await_end(rp_status status)
    {
        TestLoop{subject.loop}.run_until([&] { return subject.latest().is_over; });
        CHECK_STATUS(status, subject.latest().status);
    }
};

TEST(peer, LentSendIsPulled)
{
    if (!can_pull())
        return;
    const Subject::Request& received = subject.receive(subject.latest(), bulk_bytes);
    lent_send(bulk.data());
    raw.ring();
    CHECK(!received.is_pending && received.memory == bulk);
    LONGS_EQUAL(bulk_bytes, TestLoop{subject.loop}.counter("shm_bytes_pulled"));
}

TEST(peer, WithdrawnSendIsNotDelivered)
{
    if (!can_pull())
        return;
    const Subject::Request& received = subject.receive(subject.latest(), bulk_bytes);
    const shm::Packet packet = lent_send(bulk.data());
    raw.withdraw();
    raw.ring();
    expect_resend_to_arrive(packet, received);
    LONGS_EQUAL(0, TestLoop{subject.loop}.counter("shm_bytes_pulled"));
}

TEST(peer, SendThatCannotBePulledIsAskedForAgain)
{
    if (!can_pull())
        return;
    const Subject::Request& received = subject.receive(subject.latest(), bulk_bytes);
    const shm::Packet packet = lent_send(nullptr);
    raw.ring();
    expect_resend_to_arrive(packet, received);
    LONGS_EQUAL(0, raw.layout().status[0].pulls);
}

TEST(peer, NothingIsPulledFromAnAddressSpaceThatLacksTheSegment)
{
    if (!can_pull())
        return;
    raw.layout().status[1].mapped_at = reinterpret_cast<uintptr_t>(bulk.data());
    const Subject::Request& received = subject.receive(subject.latest(), bulk_bytes);
    const shm::Packet packet = lent_send(bulk.data());
    raw.ring();
    LONGS_EQUAL(bulk_bytes, std::ranges::count(received.memory, 0));
    expect_resend_to_arrive(packet, received);
}

TEST(peer, RevokeWaitsForTheCopyAndHoldsUpNobodyElse)
{
    raw.offer_to_pull();
    const Subject::Request& exposure = subject.expose(subject.latest(), bulk_bytes, RP_WR_REMOTE_READ);
    const shm::Packet read = raw.request(Kind::read, bulk_bytes, exposure.remote_key, exposure.remote_addr);
    raw.put(read);
    LONGS_EQUAL(shm::lent | shm::again | shm::with_ack, next_packet().flags);

    const Subject::Request& revoke = subject.revoke(subject.latest(), exposure);
    CHECK(subject.serves_others() && revoke.is_pending);
    raw.put(raw.response(Kind::read_release, read.psn));
    CHECK(!revoke.is_pending && !subject.latest().is_over);
}

TEST(peer, CloseDoesNotWaitForTheCopyButWithdrawsIt)
{
    raw.offer_to_pull();
    const Subject::Request& exposure = subject.expose(subject.latest(), bulk_bytes, RP_WR_REMOTE_READ);
    raw.put(raw.request(Kind::read, bulk_bytes, exposure.remote_key, exposure.remote_addr));
    const Subject::Request& revoke = subject.revoke(subject.latest(), exposure);
    CHECK(raw.reader.has_packet() && !raw.reader.is_withdrawn());
    rp_cm_disconnect(subject.latest().id);
    await_end(RP_OK);
    CHECK(!revoke.is_pending && raw.reader.is_withdrawn());
}

TEST(peer, ReadThatCannotBePulledIsStaged)
{
    raw.offer_to_pull();
    const Subject::Request& exposure = subject.expose(subject.latest(), bulk_bytes, RP_WR_REMOTE_READ);
    const shm::Packet read = raw.request(Kind::read, bulk_bytes, exposure.remote_key, exposure.remote_addr);
    raw.put(read);
    next_packet();
    shm::Packet release = raw.response(Kind::read_release, read.psn);
    release.flags = shm::again;
    raw.put(release);
    for (uint32_t offset = 0; offset < bulk_bytes; offset += shm::max_staged_bytes) {
        const shm::Packet part = next_packet();
        CHECK(part.flags == shm::with_ack && part.offset == offset && part.payload_bytes == shm::max_staged_bytes);
    }
    CHECK_FALSE(subject.revoke(subject.latest(), exposure).is_pending);
}

TEST(peer, KeyIsCheckedForEachPacketOfAWrite)
{
    const Subject::Request& exposure = subject.expose(subject.latest(), 200, RP_WR_REMOTE_WRITE);
    shm::Packet write = raw.request(Kind::write, 200, exposure.remote_key, exposure.remote_addr);
    raw.put(write, ConstBytes{bulk}.first(100));
    CHECK_FALSE(subject.revoke(subject.latest(), exposure).is_pending);
    const std::vector<uint8_t> before = exposure.memory;
    write.offset = 100;
    raw.put(write, ConstBytes{bulk}.first(100));
    await_end(RP_E_BAD_KEY);
    CHECK(exposure.memory == before);
}

TEST(peer, OthersConnectionsCannotBeSpokenFor)
{
    // The subject's own two connections and their queue pairs have the numbers just before ours.
    for (uint32_t to = raw.their_pair - 4; to != raw.their_pair; ++to) {
        for (uint32_t from = raw.their_pair - 4; from != raw.their_pair; ++from) {
            for (const Kind kind : {Kind::send, Kind::nak, Kind::reply, Kind::disconnect})
                raw.put({.kind = kind, .flags = shm::oldest, .fault = shm::Fault::malformed, .to = to, .from = from});
        }
    }
    const shm::Packet answer = next_packet();
    CHECK(answer.kind == Kind::nak && answer.fault == shm::Fault::wrong_peer);
}

TEST(peer, OneThatAsksAndNeverListensIsCutOff)
{
    for (int rounds = 0; rounds < 1000 && !subject.latest().is_over; ++rounds) {
        for (uint32_t count = 0; count < shm::ring_slots; ++count)
            raw.write({.kind = Kind::send, .to = 5}, {});
        raw.ring();
    }
    await_end(RP_E_CONNECTION_LOST);
}

TEST(peer, OneThatDoesNotReadHoldsUpNobodyElse)
{
    const Subject::Request& sent =
        subject.post(subject.latest(), subject.prepare(subject.latest(), RP_OP_SEND, 4 << 20));
    CHECK(subject.serves_others() && sent.is_pending);
    raw.hang_up();
    await_end(RP_E_CONNECTION_LOST);
    CHECK(sent.status != RP_OK);
}

TEST(peer, IdleLinkGivesItsPagesBack)
{
    if (std::getenv("RDMAPORT_EMULATED") != nullptr) {
        UT_PRINT("skipped: qemu-user ignores MADV_REMOVE");
        return;
    }
    subject.post(subject.latest(), subject.prepare(subject.latest(), RP_OP_SEND, shm::staging_bytes));
    while (raw.take())
        continue;
    CHECK(resident_bytes(raw.layout()) >= shm::staging_bytes);
    TestLoop{subject.loop}.run_until([&] { return resident_bytes(raw.layout()) <= 4 * page_bytes; });
}

TEST_GROUP(turn){};

// Its program may now wait for the sender in some other way, and the sender for its completion.
TEST(turn, ThatDeliversAMessageAlsoAcknowledgesIt)
{
    Subject subject{false};
    RawPeer raw{[&] { subject.turn(); }};
    CHECK(raw.connect(subject.address, raw.request_for(subject.address)));
    const Subject::Request& received = subject.receive(subject.latest(), 10);
    raw.write(raw.request(Kind::send, 0), {});
    raw.ring_only();
    while (received.is_pending)
        rp_loop_run(subject.loop, RP_SECOND);
    CHECK(raw.take().value_or(shm::Packet{}).kind == Kind::ack);
}

TEST_GROUP(segment){};

TEST(segment, OnlyMemoryThatCannotFaultIsMapped)
{
    const auto map = [](off_t bytes, int seals) {
        shm::Descriptor file;
        LONGS_EQUAL(0, file.open([] { return memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING); }));
        CHECK(ftruncate(file.get(), bytes) == 0 && fcntl(file.get(), F_ADD_SEALS, seals) == 0);
        return shm::Segment{}.map(file);
    };
    LONGS_EQUAL(0, map(sizeof(shm::Layout), F_SEAL_SHRINK));
    LONGS_EQUAL(EPROTO, map(sizeof(shm::Layout), F_SEAL_GROW));
    LONGS_EQUAL(EPROTO, map(sizeof(shm::Layout) - 4096, F_SEAL_SHRINK));
    LONGS_EQUAL(EPERM, map(sizeof(shm::Layout), F_SEAL_SHRINK | F_SEAL_WRITE));
}

} // namespace rp::test
