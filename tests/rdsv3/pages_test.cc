// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Datagrams, regions and transfers in scattered memory.
#include "tests/rdsv3/fixture.h"

using namespace rp::test;

namespace {

// Pieces of these lengths, each in a block of its own.
class List {
public:
    List(std::initializer_list<size_t> lengths, uint32_t seed)
    {
        for (const size_t bytes : lengths) {
            Payload& block = blocks_.emplace_back(random_bytes(bytes, seed++));
            extents_.push_back({block.data(), bytes});
        }
        CHECK_OK(rp_pages_from_extents(&pages, extents_.data(), extents_.size()));
    }

    Payload joined() const
    {
        Payload all;
        for (const Payload& block : blocks_)
            all.insert(all.end(), block.begin(), block.end());
        return all;
    }

    rp_pages pages{};

private:
    std::list<Payload> blocks_;
    std::vector<rp_extent> extents_;
};

struct PagesTest : RdsTest {
    TestSocket* owner = nullptr;
    TestSocket* user = nullptr;

    void setup() override
    {
        owner = &open(node());
        user = &open(node());
    }
};

} // namespace

TEST_GROUP_BASE(RdsPages, PagesTest){};

TEST(RdsPages, ListFollowsTheHeaderInOneDatagram)
{
    const List list{{1, 0, 4095, 70000}, 1};
    Payload whole = text("header");
    rp_rds_message message = user->message(whole);
    message.pages = &list.pages;
    CHECK_OK(rp_rds_send(owner->handle, &message));
    const Payload rest = list.joined();
    whole.insert(whole.end(), rest.begin(), rest.end());
    expect(*user, whole);
}

TEST(RdsPages, HeaderAndListCountTogetherAgainstTheLimit)
{
    const List list{{RP_RDS_MAX_BYTES - 1}, 1};
    const Payload header = text("ab");
    rp_rds_message message = user->message(header);
    message.pages = &list.pages;
    CHECK_STATUS(RP_E_TOO_BIG, rp_rds_send(owner->handle, &message));
    message.bytes = 1;
    CHECK_OK(rp_rds_send(owner->handle, &message));
    UNSIGNED_LONGS_EQUAL(RP_RDS_MAX_BYTES, receive(*user).bytes);
    drain(*owner);
}

TEST(RdsPages, DatagramIsCutToFitAListAndLeavesTheRestOfALongerOne)
{
    const Payload data = random_bytes(9000, 9);
    CHECK_OK(owner->send(*user, data));
    const List shorter{{3, 5000}, 1};
    rp_rds_datagram datagram{.size = sizeof datagram};
    CHECK_OK(rp_rds_receive_pages_wait(user->handle, &shorter.pages, RP_RDS_PEEK, &datagram, 60 * RP_SECOND));
    CHECK(datagram.bytes == 5003 && datagram.full_bytes == 9000);
    CHECK(shorter.joined() == Payload(data.begin(), data.begin() + 5003));

    const List longer{{4096, 1, 8000}, 2};
    Payload wanted = longer.joined();
    std::copy(data.begin(), data.end(), wanted.begin());
    CHECK_OK(rp_rds_receive_pages(user->handle, &longer.pages, 0, &datagram));
    CHECK(datagram.bytes == 9000 && longer.joined() == wanted);
    CHECK_STATUS(RP_E_AGAIN, rp_rds_receive_pages(user->handle, &longer.pages, 0, &datagram));
    CHECK_STATUS(RP_E_INVALID, rp_rds_receive_pages(user->handle, nullptr, 0, &datagram));
    drain(*owner);
}

TEST(RdsPages, OneCookieCoversAListThatAnotherReadsAndWrites)
{
    for (const uint32_t direction : {RP_RDS_READ, RP_RDS_WRITE}) {
        const List remote{{100, 8192, 7, 30000}, 1};
        const List local{{20000, 1, 18198}, 11};
        Payload wanted = remote.joined();
        if (const Payload written = local.joined(); direction == RP_RDS_WRITE)
            std::copy(written.begin(), written.end(), wanted.begin() + 50);

        Outcome released;
        const rp_rds_region_options options{.size = sizeof options,
                                            .flags = direction | RP_RDS_USE_ONCE,
                                            .done = Outcome::record,
                                            .context = &released,
                                            .pages = &remote.pages};
        rp_rds_message offer = user->message({});
        CHECK_OK(rp_rds_region_create(owner->handle, &options, &offer.region));
        CHECK_OK(rp_rds_send(owner->handle, &offer));

        Outcome moved;
        const rp_rds_transfer transfer{.size = sizeof transfer,
                                       .flags = direction | RP_RDS_FENCE,
                                       .cookie = receive(*user).cookie,
                                       .offset = 50,
                                       .done = Outcome::record,
                                       .context = &moved,
                                       .pages = &local.pages};
        rp_rds_message note = owner->message({});
        note.transfer = &transfer;
        CHECK_OK(rp_rds_send(user->handle, &note));
        receive(*owner);
        CHECK(remote.joined() == wanted);
        expect(moved, RP_OK);
        expect(released, RP_OK);
        CHECK(local.joined() == Payload(wanted.begin() + 50, wanted.end() - 50));
    }
}

TEST(RdsPages, RegionRefusesAnEmptyListAndAListBesideARange)
{
    const List list{{10}, 1};
    const rp_pages empty{};
    uint8_t byte = 0;
    rp_rds_region* region = nullptr;
    rp_rds_region_options options{
        .size = sizeof options, .flags = RP_RDS_READ, .done = Outcome::record, .pages = &empty};
    CHECK_STATUS(RP_E_INVALID, rp_rds_region_create(owner->handle, &options, &region));
    options.pages = &list.pages;
    options.addr = &byte;
    options.bytes = 1;
    CHECK_STATUS(RP_E_INVALID, rp_rds_region_create(owner->handle, &options, &region));
}
