// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Datagrams: each host asks the first for its queue pair, sends to it and to a group, and answers whoever wrote.
// Any datagram may be lost. One that arrives is whole, comes once, and names its sender.
#include "tools/sim/tracked_id.h"

#include <cstring>
#include <set>

namespace rp::trial {
namespace {

constexpr uint16_t datagram_port = 7175;
constexpr uint32_t datagram_receives = 4;
constexpr uint32_t smallest_mtu = 1024;

class DatagramWorkload;

class Port final : public TrackedId {
public:
    Port(DatagramWorkload& workload, Machine& on);

    void open(bool is_listener);
    bool send(const rp_destination& to, bool wants_answer);
    bool act();

    rp_destination server{};
    uint32_t answers = 0;

private:
    void on_event(const rp_cm_event& event) override;
    void on_success(OperationPtr operation) override;
    void shake_hands(bool is_passive);
    void post_receive();

    DatagramWorkload& workload_;
    rp_destination group_{};
    bool is_member_ = false;
    std::set<uint32_t> seen_;
};

class DatagramWorkload final : public Workload {
public:
    struct Datagram {
        uint32_t bytes;
        uint32_t qp_number;
        bool wants_answer;
    };

    explicit DatagramWorkload(Trial& owner);

    void tend(Machine& machine) override;
    bool act(Machine& machine) override;
    void halt(Machine& machine) override;
    const char* unfinished() const override;
    void prove_progress() override;
    size_t outstanding() const override { return requests; }

    Trial& its_trial() const { return trial; }

    size_t requests = 0;
    uint32_t refusals = 0; // with RP_E_UNSUPPORTED
    std::list<Port> ports;
    std::vector<Datagram> datagrams; // by tag, which is also their first word

private:
    bool is_supported_ = true; // by every host
    std::vector<Port*> own_;   // by machine: its listener, or its client
};

Port::Port(DatagramWorkload& workload, Machine& on)
    : TrackedId{workload.its_trial(), on, workload.requests}, workload_{workload}
{
}

void Port::open(bool is_listener)
{
    const rp_addr address = trial.address(0, datagram_port);
    if (!create(true))
        return;
    rp_status status = is_listener ? rp_cm_bind(id, &address) : rp_cm_resolve_addr(id, &address, 2 * RP_SECOND);
    if (is_listener && status == RP_OK)
        status = rp_cm_listen(id, 0);
    workload_.refusals += status == RP_E_UNSUPPORTED ? 1 : 0;
    require(status);
}

void Port::on_event(const rp_cm_event& event)
{
    workload_.refusals += event.status == RP_E_UNSUPPORTED ? 1 : 0;
    if (event.type == RP_CM_ADDR_RESOLVED) {
        require(rp_cm_resolve_route(id, 2 * RP_SECOND));
    } else if (event.type == RP_CM_ROUTE_RESOLVED) {
        shake_hands(false);
    } else if (event.type == RP_CM_CONNECT_REQUEST) {
        Port& accepted = workload_.ports.emplace_back(workload_, machine);
        accepted.adopt(event.id);
        accepted.shake_hands(true);
    } else if (event.type == RP_CM_ESTABLISHED && event.destination != nullptr) {
        server = *event.destination;
    } else if (event.type == RP_CM_MULTICAST_JOIN || event.type == RP_CM_MULTICAST_ERROR) {
        VERIFY(is_member_, "a multicast event came after rp_cm_leave");
        is_member_ = event.type == RP_CM_MULTICAST_JOIN;
        group_ = is_member_ ? *event.destination : rp_destination{};
    }
}

void Port::shake_hands(bool is_passive)
{
    for (uint32_t count = 0; count < datagram_receives; ++count)
        post_receive();
    const rp_cm_params params{.size = sizeof params, .send_depth = trial.between(1, 4), .timeout_ns = 2 * RP_SECOND};
    require(is_passive ? rp_cm_accept(id, &params) : rp_cm_connect(id, &params));
}

void Port::post_receive()
{
    if (id == nullptr || is_ending)
        return;
    auto receive = std::make_unique<Operation>(*this, RP_OP_RECEIVE);
    receive->destination = &receive->peer;
    if (require(receive->add_segment(device().max_datagram_bytes, false) ? RP_OK : RP_E_NO_MEMORY))
        post(std::move(receive));
}

bool Port::send(const rp_destination& to, bool wants_answer)
{
    const auto tag = static_cast<uint32_t>(workload_.datagrams.size());
    std::vector<uint8_t> message(sizeof tag + trial.size(smallest_mtu, smallest_mtu - sizeof tag));
    std::memcpy(message.data(), &tag, sizeof tag);
    fill(message.data() + sizeof tag, tag, message.size() - sizeof tag);
    auto operation = std::make_unique<Operation>(*this, RP_OP_SEND);
    operation->peer = to;
    operation->destination = &operation->peer;
    rp_cm_info info{.size = sizeof info};
    if (rp_cm_query(id, &info) != RP_OK || !operation->add_segment(static_cast<uint32_t>(message.size()), true))
        return false;
    operation->write(message);
    workload_.datagrams.push_back({static_cast<uint32_t>(message.size()), info.qp_number, wants_answer});
    return post(std::move(operation));
}

void Port::on_success(OperationPtr operation)
{
    if (operation->op != RP_OP_RECEIVE)
        return;
    const std::vector<uint8_t> message = operation->read();
    uint32_t tag = UINT32_MAX;
    std::memcpy(&tag, message.data(), std::min(sizeof tag, message.size()));
    if (!VERIFY(tag < workload_.datagrams.size(), "a datagram arrived that nobody sent"))
        return;
    const DatagramWorkload::Datagram sent = workload_.datagrams[tag];
    VERIFY(message.size() == sent.bytes && holds(message.data() + sizeof tag, tag, sent.bytes - sizeof tag),
           "datagram %u holds wrong bytes", tag);
    VERIFY(operation->peer.qp_number == sent.qp_number, "datagram %u names a wrong sender", tag);
    VERIFY(seen_.insert(tag).second, "datagram %u arrived twice", tag);
    trial.count_verified();
    answers += sent.qp_number == server.qp_number && !sent.wants_answer ? 1 : 0;
    post_receive();
    if (sent.wants_answer && is_up())
        send(operation->peer, false);
}

bool Port::act()
{
    const bool is_ipv4 = trial.address(0, 0).family == RP_IPV4;
    const rp_addr group = is_ipv4 ? rp_addr{RP_IPV4, 0, 0, {239, 255, 0, 1}} : rp_addr{RP_IPV6, 0, 0, {0xff, 0x15, 1}};
    if (transmitting > 8)
        return false;
    if (trial.one_in(40)) {
        destroy();
    } else if (trial.one_in(is_member_ ? 16 : 4)) {
        group_ = {};
        is_member_ = !is_member_ ? rp_cm_join(id, &group) == RP_OK : (rp_cm_leave(id, &group), false);
    } else {
        const rp_destination& to = group_.qp_number != 0 && trial.one_in(2) ? group_ : server;
        return to.qp_number != 0 && send(to, trial.one_in(2));
    }
    return true;
}

DatagramWorkload::DatagramWorkload(Trial& owner) : Workload{owner}, own_(owner.machines.size())
{
    for (const Machine& machine : trial.machines) {
        rp_device_info info{.size = sizeof info};
        is_supported_ &= rp_device_list(machine.loop, 0, &info) == RP_OK && (info.capabilities & RP_CAN_DATAGRAM) != 0;
    }
}

void DatagramWorkload::tend(Machine& machine)
{
    Port*& own = own_[machine.index];
    if ((own != nullptr && own->id != nullptr) || refusals > 8)
        return;
    own = &ports.emplace_back(*this, machine);
    own->open(machine.index == 0);
}

bool DatagramWorkload::act(Machine& machine)
{
    std::vector<Port*> up;
    for (Port& port : ports) {
        if (&port.machine == &machine && port.is_up())
            up.push_back(&port);
    }
    return up.empty() ? !is_supported_ : trial.pick(up)->act();
}

void DatagramWorkload::halt(Machine& machine)
{
    for (Port& port : ports) {
        if (&port.machine == &machine)
            port.destroy();
    }
}

const char* DatagramWorkload::unfinished() const
{
    const bool is_sending = std::any_of(ports.begin(), ports.end(), [](const Port& port) { return port.transmitting; });
    return is_sending ? "a Send has not completed" : nullptr;
}

void DatagramWorkload::prove_progress()
{
    if (!is_supported_)
        return trial.insist("a device without datagrams does not say so", [this] { return refusals != 0; });
    VERIFY(refusals == 0, "a device with datagrams refused them");
    trial.insist("no datagram is answered", [this] {
        Port& client = ports.emplace_back(*this, trial.machines[1]);
        client.open(false);
        trial.await(10 * RP_SECOND, [&] { return client.is_up() || client.id == nullptr; });
        return client.is_up() && client.send(client.server, true) &&
               trial.await(RP_SECOND, [&] { return client.answers != 0; });
    });
}

} // namespace

std::unique_ptr<Workload> make_datagram_workload(Trial& trial)
{
    return std::make_unique<DatagramWorkload>(trial);
}

} // namespace rp::trial
