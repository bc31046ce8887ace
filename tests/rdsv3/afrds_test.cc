// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdmaport/afrds.h, with this process as the system and linux/rds.h's own structures. The lab runs the real modules.
#ifdef __linux__
#include "rdmaport/afrds.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

// After the C library's addresses, which it then does not define again.
#include <linux/rds.h>

#include <atomic>
#include <map>
#include <span>
#include <thread>

#include "tests/rdsv3/fixture.h"

using namespace rp::test;

namespace {

constexpr uint64_t long_wait = 60 * RP_SECOND;

uint64_t address_of(const void* pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

void* pointer_to(uint64_t addr)
{
    return reinterpret_cast<void*>(addr); // NOLINT(performance-no-int-to-ptr)
}

struct Message {
    Payload data;
    rp_addr from{};
    std::multimap<int, Payload> controls;
    bool faults = false;

    template <class T>
    T control(int type) const
    {
        T value{};
        CHECK(controls.count(type) == 1 && controls.find(type)->second.size() == sizeof value);
        std::memcpy(&value, controls.find(type)->second.data(), sizeof value);
        return value;
    }
};

struct Descriptor {
    rp_afrds_socket* handle = nullptr;
    rp_addr name{};
    std::atomic<uint32_t> send_bytes{1 << 20};
    std::atomic<uint32_t> receive_bytes{1 << 20};
    std::atomic<uint32_t> woken{0};

    rp_status send(const rp_addr& to, const Payload& data, uint64_t timeout_ns = long_wait,
                   rp_afrds_control control = {}) const
    {
        Message message{data};
        const rp_afrds_call call{.size = sizeof call,
                                 .timeout_ns = timeout_ns,
                                 .context = &message,
                                 .peer = to,
                                 .bytes = data.size(),
                                 .control_count = control.type != 0 ? 1U : 0U,
                                 .controls = {control}};
        return rp_afrds_send(handle, &call);
    }

    template <class Args>
    rp_status send_with(const rp_addr& to, int type, const Args& args, const Payload& data = text("note")) const
    {
        return send(to, data, long_wait, {type, sizeof args, &args});
    }

    rp_status receive(Message& message, uint64_t timeout_ns, bool peeks = false) const
    {
        rp_afrds_call call{
            .size = sizeof call, .peeks = peeks, .timeout_ns = timeout_ns, .context = &message, .bytes = 1 << 20};
        const rp_status status = rp_afrds_receive(handle, &call);
        message.from = call.peer;
        return status;
    }

    Message receive() const
    {
        Message message;
        CHECK_OK(receive(message, long_wait));
        return message;
    }

    template <class Value>
    rp_status set(int option, const Value& value) const
    {
        return rp_afrds_set_option(handle, option, &value, sizeof value);
    }

    void close() { rp_afrds_close(std::exchange(handle, nullptr)); }
};

struct Pin {
    static inline std::atomic<int> count;
    static inline rp_afrds_loan* latest;

    std::vector<rp_extent> extents;
};

// Addresses in the first page fault.
const rp_afrds_system this_process{
    .size = sizeof this_process,
    .abi = RP_AFRDS_LINUX,
    .copy_in = [](void* to, uint64_t from,
                  size_t bytes) { return from >= 4096 && std::memcpy(to, pointer_to(from), bytes) == to; },
    .copy_out = [](uint64_t to, const void* from,
                   size_t bytes) { return to >= 4096 && std::memcpy(pointer_to(to), from, bytes) == pointer_to(to); },
    .read_data =
        [](void* call, void* to, size_t bytes) {
            std::copy_n(static_cast<Message*>(call)->data.data(), bytes, static_cast<uint8_t*>(to));
            return true;
        },
    .write_data =
        [](void* call, const void* from, size_t bytes) {
            const auto* data = static_cast<const uint8_t*>(from);
            static_cast<Message*>(call)->data.assign(data, data + bytes);
            return !static_cast<Message*>(call)->faults;
        },
    .write_control =
        [](void* call, int type, const void* from, size_t bytes) {
            const auto* data = static_cast<const uint8_t*>(from);
            static_cast<Message*>(call)->controls.emplace(type, Payload{data, data + bytes});
        },
    .pin =
        [](rp_afrds_loan* loan, const rp_afrds_range* ranges, uint32_t count, bool, rp_pages* pages, void** pinned) {
            if (std::any_of(ranges, ranges + count, [](const rp_afrds_range& range) { return range.addr < 4096; }))
                return RP_E_BAD_ADDRESS;
            auto* pin = new Pin;
            for (uint32_t index = 0; index < count; ++index)
                pin->extents.push_back({pointer_to(ranges[index].addr), ranges[index].bytes});
            ++Pin::count;
            Pin::latest = loan;
            *pinned = pin;
            return rp_pages_from_extents(pages, pin->extents.data(), count);
        },
    .unpin =
        [](void* pin) {
            delete static_cast<Pin*>(pin);
            --Pin::count;
        },
    .query =
        [](void* socket, rp_afrds_settings* settings) {
            const auto& self = *static_cast<Descriptor*>(socket);
            *settings = {self.send_bytes, self.receive_bytes, 77};
        },
    .wake = [](void* socket, uint32_t ready) { static_cast<Descriptor*>(socket)->woken |= ready; }};

void eventually(const std::function<bool()>& is_done)
{
    for (int tries = 0; !is_done(); ++tries) {
        CHECK_TEXT(tries < 60'000, "the awaited condition never came");
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
}

uint16_t unused_port()
{
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in name{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t bytes = sizeof name;
    CHECK(bind(probe, reinterpret_cast<sockaddr*>(&name), bytes) == 0);
    CHECK(getsockname(probe, reinterpret_cast<sockaddr*>(&name), &bytes) == 0);
    close(probe);
    return ntohs(name.sin_port);
}

// Two machines, each with one address. Nothing listens on a third.
struct AfRdsTest : Utest {
    const uint16_t cm_port = unused_port();
    rp_afrds_host* hosts[2]{};
    std::list<Descriptor> descriptors;
    Descriptor* left = nullptr;
    Descriptor* right = nullptr;
    const rp_addr vacant = address("127.0.0.3:9");
    Payload memory = random_bytes(100'000, 1);

    void start(int host)
    {
        const rp_afrds_options options{sizeof options, cm_port, &this_process, host == 0 ? "127.0.0.1" : "127.0.0.2"};
        CHECK_OK(rp_afrds_host_create(&options, &hosts[host]));
    }

    void setup() override
    {
        start(0);
        start(1);
        left = &open(0, "127.0.0.1");
        right = &open(1, "127.0.0.2");
    }

    void teardown() override
    {
        for (Descriptor& each : descriptors)
            each.close();
        for (rp_afrds_host* host : hosts)
            CHECK_OK(rp_afrds_host_destroy(host));
        LONGS_EQUAL(0, Pin::count);
    }

    Descriptor& open(int host, const char* local = nullptr)
    {
        Descriptor& made = descriptors.emplace_back();
        CHECK_OK(rp_afrds_open(hosts[host], &made, &made.handle));
        if (local == nullptr)
            return made;
        made.name = address(local);
        CHECK_OK(rp_afrds_bind(made.handle, &made.name));
        rp_afrds_info info{.size = sizeof info};
        CHECK_OK(rp_afrds_query(made.handle, &info));
        made.name = info.local;
        return made;
    }

    template <class Row>
    std::vector<Row> list(int host, int name)
    {
        std::vector<Row> rows(1000);
        rp_afrds_range table{address_of(rows.data()), rows.size() * sizeof(Row)};
        uint32_t row_bytes = 0;
        CHECK_OK(rp_afrds_list(hosts[host], name, &table, &row_bytes));
        UNSIGNED_LONGS_EQUAL(sizeof(Row), row_bytes);
        rows.resize(table.bytes / row_bytes);
        return rows;
    }

    // `left` offers `memory`. Returns the cookie as `right` gets it.
    uint64_t offer(uint64_t flags, uint64_t& handle)
    {
        const rds_get_mr_args region{{address_of(memory.data()), memory.size()}, address_of(&handle), flags};
        CHECK_OK(left->send_with(right->name, RDS_CMSG_RDMA_MAP, region));
        return right->receive().control<uint64_t>(RDS_CMSG_RDMA_DEST);
    }

    void expect_notice(const Descriptor& at, uint64_t token, int status)
    {
        const auto notice = at.receive().control<rds_rdma_notify>(RDS_CMSG_RDMA_STATUS);
        UNSIGNED_LONGS_EQUAL(token, notice.user_token);
        LONGS_EQUAL(status, notice.status);
    }
};

rds_rdma_args transfer_of(uint64_t cookie, std::span<const rds_iovec> parts, uint64_t flags, uint64_t offset = 0)
{
    return {cookie, {offset, 1 << 20}, address_of(parts.data()), parts.size(), flags, 42};
}

} // namespace

TEST_GROUP_BASE(AfRds, AfRdsTest){};

TEST(AfRds, ThreadsThatChangeTheirDestinationKeepEachStreamInOrder)
{
    constexpr uint8_t count = 200;
    const Descriptor* const readers[] = {right, &open(0, "127.0.0.1")};
    left->send_bytes = 20'000;
    std::atomic<int> faults{0};
    std::vector<std::jthread> threads;
    for (const Descriptor* reader : readers) {
        threads.emplace_back([&, reader] {
            for (uint8_t number = 0; number < count; ++number)
                faults += left->send(reader->name, Payload(1 + 50U * number, number)) != RP_OK;
        });
        threads.emplace_back([&, reader] {
            for (uint8_t number = 0; number < count; ++number) {
                Message message;
                faults += reader->receive(message, long_wait) != RP_OK || message.from.port != left->name.port ||
                          message.data != Payload(1 + 50U * number, number);
            }
        });
    }
    threads.clear();
    LONGS_EQUAL(0, faults);
}

TEST(AfRds, PeekAndAFaultLeaveTheDatagram)
{
    CHECK_OK(left->send(right->name, text("first")));
    CHECK_OK(left->send(right->name, text("second")));
    Message message;
    CHECK_OK(right->receive(message, long_wait, true));
    CHECK(message.data == text("first"));
    message.faults = true;
    CHECK_STATUS(RP_E_BAD_ADDRESS, right->receive(message, 0));
    CHECK(right->receive().data == text("first"));
    CHECK(right->receive().data == text("second"));
    CHECK_STATUS(RP_E_AGAIN, right->receive(message, 0));
    CHECK_STATUS(RP_E_TIMEOUT, right->receive(message, RP_MILLISECOND));
}

TEST(AfRds, LoopbackNeedsNoDeviceAndAnotherUnlistedAddressIsRefused)
{
    const Descriptor& reader = open(0, "127.0.0.9");
    Descriptor& writer = open(0, "127.0.0.9");
    CHECK_STATUS(RP_E_UNREACHABLE, writer.send(right->name, {}));
    for (int round = 0; round < 3; ++round)
        CHECK_OK(writer.send(reader.name, text("last words")));
    writer.close();
    for (int round = 0; round < 3; ++round)
        CHECK(reader.receive().data == text("last words"));
    const rp_addr unlisted = address("192.0.2.1");
    CHECK_STATUS(RP_E_ADDRESS_NOT_LOCAL, rp_afrds_bind(open(0).handle, &unlisted));
    CHECK_STATUS(RP_E_BUSY, rp_afrds_host_destroy(hosts[0]));
}

TEST(AfRds, AddressesAreLimitedButAnUnusedOneGivesWay)
{
    for (int last = 1; last <= 128; ++last)
        open(0, ("127.0.1." + std::to_string(last)).c_str());
    Descriptor& latest = descriptors.back();
    const rp_addr further = address("127.0.2.1");
    const Descriptor& waiting = open(0);
    CHECK_STATUS(RP_E_NO_RESOURCES, rp_afrds_bind(waiting.handle, &further));
    const rp_addr not_loopback = address("192.0.2.1");
    CHECK_STATUS(RP_E_ADDRESS_NOT_LOCAL, rp_afrds_bind(waiting.handle, &not_loopback));
    latest.close();
    CHECK_OK(rp_afrds_bind(waiting.handle, &further));
}

TEST(AfRds, ListOfAddressesIsChecked)
{
    for (const char* bad : {"x", "127.0.0.1,,::1", "0.0.0.0", "127.0.0.1:7"}) {
        const rp_afrds_options options{sizeof options, 0, &this_process, bad};
        rp_afrds_host* host = nullptr;
        CHECK_STATUS(RP_E_BAD_ADDRESS, rp_afrds_host_create(&options, &host));
    }
}

TEST(AfRds, DeadPeerFillsTheSendBufferUntilCancelled)
{
    left->send_bytes = 10'000;
    size_t sent = 0;
    while (sent < 100 && left->send(vacant, Payload(872), 0) == RP_OK)
        ++sent;
    UNSIGNED_LONGS_EQUAL(10, sent);
    CHECK_STATUS(RP_E_TIMEOUT, left->send(right->name, {}, RP_MILLISECOND));
    LONGS_EQUAL(0, rp_afrds_poll(left->handle));
    eventually([&] { return list<rds_info_message>(0, RDS_INFO_SEND_MESSAGES).size() == sent; });
    CHECK_OK(rp_afrds_cancel(left->handle, &vacant));
    LONGS_EQUAL(RP_AFRDS_WRITABLE, left->woken);
    LONGS_EQUAL(RP_AFRDS_WRITABLE, rp_afrds_poll(left->handle));
}

TEST(AfRds, UnansweredDatagramIsAcknowledgedInTheEnd)
{
    CHECK_OK(left->send(right->name, text("one way")));
    right->receive();
    eventually([&] { return list<rds_info_message>(0, RDS_INFO_RETRANS_MESSAGES).empty(); });
}

TEST(AfRds, CongestedPortRefusesAndItsRecoveryIsMonitored)
{
    right->receive_bytes = 5000;
    CHECK_OK(left->set(RDS_CONG_MONITOR, 1));
    size_t sent = 0;
    eventually([&] {
        const rp_status status = left->send(right->name, Payload(1000), 0);
        sent += status == RP_OK ? 1 : 0;
        return status == RP_E_CONGESTED;
    });
    CHECK_STATUS(RP_E_TIMEOUT, left->send(right->name, {}, RP_MILLISECOND));
    while (sent-- != 0)
        right->receive();
    CHECK(left->receive().control<uint64_t>(RDS_CMSG_CONG_UPDATE) == RDS_CONG_MONITOR_MASK(right->name.port));
    CHECK_OK(left->send(right->name, {}));
}

TEST(AfRds, ScatteredWriteEndsARegionOfOneUse)
{
    uint64_t handle = 0;
    const uint64_t cookie = offer(RDS_RDMA_USE_ONCE, handle);
    const Payload local = random_bytes(9000, 2);
    const rds_iovec parts[] = {{address_of(&local[5000]), 4000}, {address_of(local.data()), 5000}};
    CHECK_OK(right->send_with(left->name, RDS_CMSG_RDMA_ARGS,
                              transfer_of(cookie, parts, RDS_RDMA_READWRITE | RDS_RDMA_NOTIFY_ME, 10)));
    CHECK(left->receive().data == text("note"));
    CHECK(std::equal(&local[5000], &local[8999], &memory[10]) && std::equal(local.data(), &local[5000], &memory[4010]));
    CHECK_STATUS(RP_E_INVALID, left->set(RDS_FREE_MR, rds_free_mr_args{handle}));
    expect_notice(*right, 42, RDS_RDMA_SUCCESS);
    eventually([] { return Pin::count == 0; });
}

TEST(AfRds, SilentReadIsNoUseAndAFreedRegionRefuses)
{
    uint64_t handle = 0;
    const uint64_t cookie = offer(RDS_RDMA_USE_ONCE, handle);
    Payload local(memory.size());
    const rds_iovec parts[] = {{address_of(local.data()), local.size()}};
    CHECK_OK(right->send_with(left->name, RDS_CMSG_RDMA_ARGS,
                              transfer_of(cookie, parts, RDS_RDMA_SILENT | RDS_RDMA_NOTIFY_ME), {}));
    expect_notice(*right, 42, RDS_RDMA_SUCCESS);
    CHECK(local == memory);
    CHECK_OK(right->send(left->name, text("next")));
    CHECK(left->receive().data == text("next"));

    CHECK_OK(left->set(RDS_FREE_MR, rds_free_mr_args{cookie}));
    LONGS_EQUAL(0, Pin::count);
    CHECK_OK(right->set(RDS_RECVERR, 1));
    CHECK_OK(right->send_with(left->name, RDS_CMSG_RDMA_ARGS, transfer_of(cookie, parts, 0)));
    expect_notice(*right, 42, RDS_RDMA_REMOTE_ERROR);
}

TEST(AfRds, AtomicsReturnTheOldWordAndAreNoUseOfTheRegion)
{
    const auto word = [&] {
        uint64_t value = 0;
        std::memcpy(&value, &memory[16], sizeof value);
        return value;
    };
    const uint64_t first = word();
    uint64_t handle = 0;
    uint64_t before = 0;
    rds_atomic_args args{.cookie = offer(RDS_RDMA_USE_ONCE, handle),
                         .local_addr = address_of(&before),
                         .remote_addr = 16,
                         .fadd = {5},
                         .flags = RDS_RDMA_NOTIFY_ME,
                         .user_token = 7};
    const auto apply = [&](int type) {
        CHECK_OK(right->send_with(left->name, type, args));
        expect_notice(*right, 7, RDS_RDMA_SUCCESS);
        left->receive();
    };
    apply(RDS_CMSG_ATOMIC_FADD);
    CHECK(before == first && word() == first + 5);
    args.m_cswp = {first, 99, UINT64_MAX, UINT64_MAX};
    apply(RDS_CMSG_ATOMIC_CSWP);
    CHECK(before == first + 5 && word() == first + 5);
    args.m_cswp.compare = first + 5;
    apply(RDS_CMSG_MASKED_ATOMIC_CSWP);
    CHECK(before == first + 5 && word() == 99);

    args.m_cswp.swap_mask = 0xff;
    CHECK_STATUS(RP_E_UNSUPPORTED, right->send_with(left->name, RDS_CMSG_MASKED_ATOMIC_CSWP, args));
    args.remote_addr = 17;
    CHECK_STATUS(RP_E_INVALID, right->send_with(left->name, RDS_CMSG_ATOMIC_CSWP, args));
}

TEST(AfRds, LostCookieIsReportedAndItsRegionCanBeOfferedAgain)
{
    uint64_t handle = 0;
    offer(0, handle);
    right->close();
    CHECK_OK(rp_afrds_host_destroy(hosts[1]));
    Message message;
    CHECK_STATUS(RP_E_CONNECTION_LOST, left->receive(message, long_wait));
    start(1);
    right = &open(1, "127.0.0.2");
    CHECK_OK(left->send_with(right->name, RDS_CMSG_RDMA_DEST, handle));
    Payload local(memory.size());
    const rds_iovec parts[] = {{address_of(local.data()), local.size()}};
    const auto cookie = right->receive().control<uint64_t>(RDS_CMSG_RDMA_DEST);
    CHECK_OK(right->send_with(left->name, RDS_CMSG_RDMA_ARGS, transfer_of(cookie, parts, RDS_RDMA_NOTIFY_ME)));
    expect_notice(*right, 42, RDS_RDMA_SUCCESS);
    CHECK(local == memory);
}

TEST(AfRds, RecallEndsARegionAndATransferToADeadPeer)
{
    uint64_t handle = 0;
    offer(0, handle);
    rp_afrds_recall(Pin::latest);
    eventually([] { return Pin::count == 0; });
    const rds_iovec parts[] = {{address_of(memory.data()), 10}};
    CHECK_OK(left->send_with(vacant, RDS_CMSG_RDMA_ARGS, transfer_of(1, parts, RDS_RDMA_NOTIFY_ME)));
    rp_afrds_recall(Pin::latest);
    expect_notice(*left, 42, RDS_RDMA_CANCELED);
}

TEST(AfRds, RefusedSendKeepsNothingPinned)
{
    const rds_get_mr_args region{{address_of(memory.data()), 10}};
    CHECK_STATUS(RP_E_UNSUPPORTED, left->send_with(left->name, RDS_CMSG_RDMA_MAP, region));
    CHECK_STATUS(RP_E_BAD_ADDRESS, left->set(RDS_GET_MR, rds_get_mr_args{region.vec, 8}));
    CHECK_STATUS(RP_E_INVALID, left->set(RDS_GET_MR, rds_get_mr_args{{UINT64_MAX, 2}}));
    CHECK_STATUS(RP_E_TOO_BIG, left->set(RDS_GET_MR, rds_get_mr_args{{4096, (1 << 20) + 1}}));
    CHECK_STATUS(RP_E_STATE, open(0).set(RDS_GET_MR, region));
    const rds_iovec parts[] = {region.vec, {8, 8}};
    CHECK_STATUS(RP_E_BAD_ADDRESS, left->send_with(right->name, RDS_CMSG_RDMA_ARGS, transfer_of(1, parts, 0)));
    uint64_t handle = 0;
    CHECK_OK(left->set(RDS_GET_MR_FOR_DEST, rds_get_mr_for_dest_args{{}, region.vec, address_of(&handle)}));
    CHECK_STATUS(RP_E_INVALID, left->send_with(right->name, RDS_CMSG_RDMA_ARGS, transfer_of(handle, {parts, 1}, 0)));
    CHECK_STATUS(RP_E_INVALID, left->send_with(right->name, RDS_CMSG_RDMA_ARGS, uint64_t{1}));
    CHECK_OK(left->set(RDS_FREE_MR, rds_free_mr_args{handle}));
    LONGS_EQUAL(0, Pin::count);
}

TEST(AfRds, TablesHaveLinuxsLayouts)
{
    CHECK_OK(rp_afrds_set_type_of_service(left->handle, 4));
    CHECK_OK(rp_afrds_connect(left->handle, &right->name));
    CHECK_OK(left->send({}, text("unread")));
    eventually([&] { return (rp_afrds_poll(right->handle) & RP_AFRDS_READABLE) != 0; });

    const rds_info_socket socket = list<rds_info_socket>(0, RDS_INFO_SOCKETS).at(0);
    CHECK(socket.sndbuf == 1 << 20 && socket.inum == 77 && socket.connected_addr == htonl(0x7f000002) &&
          socket.bound_port == htons(left->name.port));
    const rds6_info_socket socket6 = list<rds6_info_socket>(0, RDS6_INFO_SOCKETS).at(0);
    CHECK(socket6.inum == 77 && socket6.bound_addr.s6_addr[11] == 0xff && socket6.bound_addr.s6_addr[15] == 1);
    const rds_info_message unread = list<rds_info_message>(1, RDS_INFO_RECV_MESSAGES).at(0);
    CHECK(unread.len == 6 && unread.faddr == htonl(0x7f000001) && unread.fport == htons(left->name.port));
    CHECK(list<rds6_info_message>(1, RDS6_INFO_RECV_MESSAGES).at(0).lport == htons(right->name.port));
    const rds_info_connection connection = list<rds_info_connection>(1, RDS_INFO_CONNECTIONS).at(0);
    CHECK(connection.flags == RDS_INFO_CONNECTION_FLAG_CONNECTED && connection.tos == 4);
    STRCMP_EQUAL("iwarp", reinterpret_cast<const char*>(connection.transport));
    CHECK(list<rds6_info_connection>(1, RDS6_INFO_CONNECTIONS).at(0).flags == connection.flags);
    CHECK(list<rds_info_rdma_connection>(1, RDS_INFO_IB_CONNECTIONS).at(0).max_recv_wr == 256);
    CHECK(list<rds6_info_rdma_connection>(1, RDS6_INFO_IB_CONNECTIONS).at(0).tos == 4);
    const auto counters = list<rds_info_counter>(1, RDS_INFO_COUNTERS);
    CHECK(std::any_of(counters.begin(), counters.end(), [](const rds_info_counter& counter) {
        return std::strcmp(reinterpret_cast<const char*>(counter.name), "rds_connects") == 0 && counter.value == 1;
    }));

    rp_afrds_range small{0, sizeof socket - 1};
    uint32_t row_bytes = 0;
    CHECK_STATUS(RP_E_TOO_BIG, rp_afrds_list(hosts[0], RDS_INFO_SOCKETS, &small, &row_bytes));
    UNSIGNED_LONGS_EQUAL(sizeof socket, small.bytes);
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_afrds_list(hosts[0], RDS_INFO_TCP_SOCKETS, &small, &row_bytes));
}
#endif
