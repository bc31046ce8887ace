// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The rdma_cm device of `rdmaport run`, against a program that writes any command to either of two descriptors.
//
// It starts with a listener for connections and one for datagrams. A script names ids and groups by small numbers, and
// the only ports that it can name are those two, so it never calls another process. An event must be for something
// that still exists, a descriptor is readable just when it has one, and nothing outlives its descriptor.
#include "tests/fuzz/input.h"

#include "linux/run/cm/address.h"
#include "linux/run/cm/cm.h"
#include "linux/run/cm/events.h"
#include "linux/run/descriptors.h"
#include "linux/run/device.h"

#include <poll.h>

#include <map>
#include <set>

namespace rp::fuzz {
namespace {

using namespace rp::run;

enum : uint32_t { tcp_listener, udp_listener, first_free };

template <class T>
Data cm_command(uint32_t number, const T& body)
{
    const rdma_ucm_cmd_hdr header{number, sizeof body, 512};
    return record(data_at(reinterpret_cast<const uint8_t*>(&header), sizeof header),
                  data_at(reinterpret_cast<const uint8_t*>(&body), sizeof body));
}

template <class Address>
Address native_of(const rp_addr& addr)
{
    Address address{};
    CmAddress{addr}.copy_to(&address, sizeof address);
    return address;
}

rp_addr some_port()
{
    rp_addr addr = loopback_of(RP_IPV4);
    addr.port = 1;
    return addr;
}

class CmProgram {
public:
    CmProgram();
    ~CmProgram();
    int write(int file, Data command);

private:
    template <class Command>
    void tame(Data& command);
    template <class Address>
    void tame_port(uint32_t handle, Address& address) const;
    void learn(const Data& command);
    template <class T>
    T answer() const
    {
        T value;
        copy_bytes(&value, answer_, sizeof value);
        return value;
    }

    int descriptors_[2] = {};
    uint8_t answer_[512] = {};
    uint32_t first_ = 0;                  // handle
    uint32_t subject_ = 0;                // of the command in hand
    std::map<uint32_t, uint16_t> spaces_; // by handle
    std::map<uint16_t, uint16_t> ports_;  // by port space, while its listener lives
    std::set<uint32_t> ended_;
};

CmProgram::CmProgram()
{
    for (int& fd : descriptors_) {
        const std::shared_ptr<EventFile> file = make_cm_file();
        REQUIRE(file->open(fd) == 0 && give_role(fd, Role::file, file) == 0);
    }
    for (const uint32_t id : {tcp_listener, udp_listener}) {
        const uint16_t space = id == tcp_listener ? RDMA_PS_TCP : RDMA_PS_UDP;
        REQUIRE(write(0, cm_command(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{.uid = 1, .ps = space})) == 0);
        first_ = answer<uint32_t>() - id;
        const rdma_ucm_bind_ip bind{.addr = native_of<sockaddr_in6>(loopback_of(RP_IPV4)), .id = id};
        REQUIRE(write(0, cm_command(RDMA_USER_CM_CMD_BIND_IP, bind)) == 0);
        REQUIRE(write(0, cm_command(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id, 1})) == 0);
        REQUIRE(write(0, cm_command(RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query{.id = id})) == 0);
        ports_[space] = ntohs(answer<rdma_ucm_query_route_resp>().src_addr.sin6_port);
    }
}

CmProgram::~CmProgram()
{
    close_file(descriptors_[0]);
    for (uint32_t id = 0; id < 8; ++id) {
        const int error = write(1, cm_command(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{.id = id}));
        REQUIRE(error == 0 || error == ENOENT);
    }
    close_file(descriptors_[1]);
}

template <class Address>
void CmProgram::tame_port(uint32_t handle, Address& address) const
{
    rp_addr addr = CmAddress{&address, sizeof address}.ip();
    const auto space = spaces_.find(handle);
    const auto port = space != spaces_.end() ? ports_.find(space->second) : ports_.end();
    const bool is_ours = addr.port != 0 && port != ports_.end() && shm::gid_of(addr) == shm::gid_of(some_port());
    addr.port = is_ours ? port->second : 0;
    CmAddress{addr}.copy_to(&address, sizeof address);
}

// Gives it our handles, memory, ports and descriptors.
template <class Command>
void CmProgram::tame(Data& command)
{
    constexpr size_t at = sizeof(rdma_ucm_cmd_hdr);
    const size_t bytes = std::min(command.size() - at, sizeof(Command));
    Command body{};
    std::copy_n(command.begin() + at, bytes, reinterpret_cast<uint8_t*>(&body));
    if constexpr (requires { body.id; })
        subject_ = body.id += first_;
    if constexpr (requires { body.response; })
        body.response = address_of(answer_);
    if constexpr (requires { body.optval; })
        body.optval = address_of(command.data() + at);
    if constexpr (requires { body.optlen; })
        body.optlen = std::min<size_t>(body.optlen, command.size() - at);
    if constexpr (requires { body.fd; })
        body.fd = descriptors_[body.fd % 2];
    if constexpr (requires { body.addr; })
        tame_port(body.id, body.addr);
    if constexpr (requires { body.dst_addr; }) {
        tame_port(body.id, body.src_addr);
        tame_port(body.id, body.dst_addr);
    }
    std::copy_n(reinterpret_cast<uint8_t*>(&body), bytes, command.begin() + at);
}

int CmProgram::write(int file, Data command)
{
    // By command number.
    static constexpr void (CmProgram::*tamers[])(Data&) = {
        &CmProgram::tame<rdma_ucm_create_id>,     &CmProgram::tame<rdma_ucm_destroy_id>,
        &CmProgram::tame<rdma_ucm_bind_ip>,       &CmProgram::tame<rdma_ucm_resolve_ip>,
        &CmProgram::tame<rdma_ucm_resolve_route>, &CmProgram::tame<rdma_ucm_query>,
        &CmProgram::tame<rdma_ucm_connect>,       &CmProgram::tame<rdma_ucm_listen>,
        &CmProgram::tame<rdma_ucm_accept>,        &CmProgram::tame<rdma_ucm_reject>,
        &CmProgram::tame<rdma_ucm_disconnect>,    &CmProgram::tame<rdma_ucm_init_qp_attr>,
        &CmProgram::tame<rdma_ucm_get_event>,     &CmProgram::tame<rdma_ucm_set_option>,
        &CmProgram::tame<rdma_ucm_set_option>,    &CmProgram::tame<rdma_ucm_notify>,
        &CmProgram::tame<rdma_ucm_join_ip_mcast>, &CmProgram::tame<rdma_ucm_destroy_id>,
        &CmProgram::tame<rdma_ucm_migrate_id>,    &CmProgram::tame<rdma_ucm_query>,
        &CmProgram::tame<rdma_ucm_bind>,          &CmProgram::tame<rdma_ucm_resolve_addr>,
        &CmProgram::tame<rdma_ucm_join_mcast>};
    rdma_ucm_cmd_hdr header{.cmd = UINT32_MAX};
    if (command.size() >= sizeof header)
        copy_bytes(&header, command.data(), sizeof header);
    if (header.cmd < std::size(tamers)) {
        const auto tamer = tamers[header.cmd]; // g++'s UBSan misreads an index inside a call through a member pointer
        (this->*tamer)(command);
    }

    pollfd readable{.fd = descriptors_[file], .events = POLLIN};
    const bool has_event = poll(&readable, 1, 0) == 1;
    const int error = peek_file(descriptors_[file])->write(command);
    REQUIRE(error >= 0 && error != EFAULT);
    REQUIRE(error != EAGAIN || (header.cmd == RDMA_USER_CM_CMD_GET_EVENT && !has_event));
    REQUIRE(error != 0 || header.cmd != RDMA_USER_CM_CMD_GET_EVENT || has_event);
    if (error == 0)
        learn(command);
    for (int turns = 0; turns < 4; ++turns) {
        device().turn();
        device().settle();
    }
    return error;
}

void CmProgram::learn(const Data& command)
{
    struct {
        rdma_ucm_cmd_hdr header;
        rdma_ucm_create_id create;
    } done{};
    copy_bytes(&done, command.data(), std::min(sizeof done, command.size()));
    if (done.header.cmd == RDMA_USER_CM_CMD_CREATE_ID) {
        spaces_[answer<uint32_t>()] = done.create.ps;
    } else if (done.header.cmd == RDMA_USER_CM_CMD_GET_EVENT) {
        REQUIRE(!ended_.contains(answer<rdma_ucm_event_resp>().id));
    } else if (done.header.cmd == RDMA_USER_CM_CMD_DESTROY_ID || done.header.cmd == RDMA_USER_CM_CMD_LEAVE_MCAST) {
        REQUIRE(ended_.insert(subject_).second);
        if (subject_ - first_ < first_free)
            ports_.erase(spaces_[subject_]);
    }
}

void run_cm_program(Input input)
{
    REQUIRE(Device::open() == 0);
    CmProgram program;
    while (!input.empty()) {
        Input step = input.record();
        const int file = step.u8() % 2;
        program.write(file, step.rest());
    }
}

std::vector<Data> cm_program_seeds()
{
    const auto on = [](uint8_t file, uint32_t number, const auto& body) {
        return record({file}, cm_command(number, body));
    };
    const auto event = [&](uint8_t file) { return on(file, RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{}); };
    constexpr uint32_t caller = first_free, child = first_free + 1;
    const rdma_ucm_conn_param offer{.qp_num = 1, .private_data_len = 9, .valid = 1};
    const auto resolve = [&](uint16_t space) {
        const rdma_ucm_resolve_addr where{
            .id = caller, .dst_size = 16, .dst_addr = native_of<__kernel_sockaddr_storage>(some_port())};
        return script({on(1, RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{.uid = 2, .ps = space}),
                       on(1, RDMA_USER_CM_CMD_SET_OPTION, rdma_ucm_set_option{.id = caller, .optlen = 1}),
                       on(1, RDMA_USER_CM_CMD_RESOLVE_ADDR, where), event(1)});
    };
    const auto call = [&](uint16_t space) {
        return script({resolve(space), on(1, RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{caller}), event(1),
                       on(1, RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{offer, caller})});
    };
    const Data accept = on(0, RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{3, offer, child});
    const rdma_ucm_join_ip_mcast join{.uid = 4, .addr = native_of<sockaddr_in6>({RP_IPV4, 0, 0, {239}}), .id = caller};
    return {
        script({call(RDMA_PS_TCP), event(0), on(0, RDMA_USER_CM_CMD_INIT_QP_ATTR, rdma_ucm_init_qp_attr{0, child, 2}),
                accept, event(1), on(1, RDMA_USER_CM_CMD_QUERY, rdma_ucm_query{0, caller, RDMA_USER_CM_QUERY_PATH}),
                on(0, RDMA_USER_CM_CMD_NOTIFY, rdma_ucm_notify{child, 4}),
                on(1, RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{.id = caller}),
                on(1, RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{caller}), event(0), event(0), event(1)}),
        script({call(RDMA_PS_TCP), on(1, RDMA_USER_CM_CMD_MIGRATE_ID, rdma_ucm_migrate_id{.id = tcp_listener}),
                event(1), on(1, RDMA_USER_CM_CMD_REJECT, rdma_ucm_reject{child, 5}), event(1),
                on(1, RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{.id = tcp_listener})}),
        script({call(RDMA_PS_UDP), event(0), accept, event(1),
                on(1, RDMA_USER_CM_CMD_QUERY, rdma_ucm_query{0, caller, RDMA_USER_CM_QUERY_GID})}),
        script({resolve(RDMA_PS_UDP), on(1, RDMA_USER_CM_CMD_JOIN_IP_MCAST, join), event(1),
                on(1, RDMA_USER_CM_CMD_JOIN_IP_MCAST, join),
                on(1, RDMA_USER_CM_CMD_LEAVE_MCAST, rdma_ucm_destroy_id{.id = child + 1}), event(1)}),
    };
}

} // namespace

const Target run_cm_target{"run-cm", run_cm_program, cm_program_seeds, 250};

} // namespace rp::fuzz
