// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/cm/id.h"

#include "core/util/address.h"
#include "linux/run/report.h"

#include <cerrno>
#include <cstring>

namespace rp::run {
namespace {

constexpr uint32_t max_backlog = 1024;
constexpr uint8_t max_retries = 7;
constexpr uint8_t max_dials = 200;
constexpr uint64_t redial_ns = 5 * RP_MILLISECOND;
constexpr uint64_t time_wait_ns = 512 * RP_MILLISECOND;
constexpr uint32_t communication_established = 4; // IBV_EVENT_COMM_EST

// InfiniBand's reasons for a REJ, and the statuses of a SIDR reply.
enum : uint8_t { no_such_service = 8, by_consumer = 28, unsupported_vendor_option = 35 };
enum : uint8_t { sidr_unsupported = 1, sidr_rejected = 2 };

template <class Value>
int read_option(ConstBytes bytes, Value& value)
{
    if (bytes.size() != sizeof value)
        return EINVAL;
    std::memcpy(&value, bytes.data(), sizeof value);
    return 0;
}

} // namespace

CmId::CmId(CmHandles& handles, CmEvents& events, shm::PortSpace space, uint8_t qp_type)
    : Connection{run::node()}, handles_{handles}, events_{&events}, space_{space}, qp_type_{qp_type}
{
    handle = handles_.next++;
    handles_.ids.insert(*this);
    own_.psn = shm::random_number() & shm::psn_mask;
}

CmId::~CmId()
{
    erase(handles_.ids, *this);
    for (auto next = handles_.groups.begin(); next != handles_.groups.end();) {
        if (auto& group = static_cast<CmGroup&>(*next++); group.member == this)
            leave(group);
    }
    events_->extract([&](const CmEvent& event) { return event.owner == this; },
                     [&](std::unique_ptr<CmEvent> event) { overflow_.push_back(*event.release()); });
    // The program has never heard of these children.
    overflow_.clear_and_dispose([&](CmEvent* event) {
        if (event->type() == CmEventType::connect_request)
            delete static_cast<CmId*>(find(handles_.ids, event->body.id));
        delete event;
    });
    end();
}

void CmId::end()
{
    if (request_)
        request_.reject({});
    close();
    listener_.close();
    port_.close();
    alarm_.stop();
}

int CmId::set_option(uint32_t name, ConstBytes value)
{
    int flag = 0;
    switch (name) {
    case RDMA_OPTION_ID_TOS:
        return read_option(value, own_.type_of_service);
    case RDMA_OPTION_ID_ACK_TIMEOUT:
        return qp_type_ == rc ? read_option(value, ack_timeout_) : EINVAL;
    case RDMA_OPTION_ID_REUSEADDR:
        SHM_TRY(read_option(value, flag));
        if (state_ != State::idle && (flag == 0 || state_ == State::listening))
            return EINVAL;
        reuses_address_ = flag != 0;
        return 0;
    case RDMA_OPTION_ID_AFONLY:
        SHM_TRY(read_option(value, flag));
        if (state_ > State::bound)
            return EINVAL;
        is_ipv6_only_ = flag != 0;
        return 0;
    default:
        return ENOSYS;
    }
}

// Linux says EADDRINUSE only if neither address is the wildcard.
int CmId::claim_port(rp_addr& addr)
{
    const shm::Fabric& fabric = run::node().fabric;
    const int error = port_.bind(fabric, space_, addr, is_ipv6_only_);
    const shm::Name wildcard = shm::names_to_dial(shm::service_of(space_, addr.port), addr)[1];
    return error == EADDRINUSE && (is_wildcard(addr) || fabric.is_claimed(wildcard)) ? EADDRNOTAVAIL : error;
}

int CmId::bind(const CmAddress& local)
{
    if (local.size() == 0)
        return EAFNOSUPPORT;
    if (state_ != State::idle)
        return EINVAL;
    // librdmacm binds AF_IB's wildcard to learn that the newer commands are there. On RoCE it leads nowhere.
    if (local.is_native()) {
        if (local.gid() != shm::Gid{})
            return ENODEV;
        local_ = local;
        state_ = State::bound;
        return 0;
    }

    rp_addr addr = local.ip();
    if (lacks_zone(addr))
        return EINVAL;
    if (is_device_removed() && !is_wildcard(addr))
        return ENODEV;
    const bool is_shared = reuses_address_ && addr.port != 0;
    SHM_TRY(claim_port(addr));
    if (is_shared) // until it listens
        port_.close();
    local_ = CmAddress{addr};
    peer_ = CmAddress{rp_addr{.family = addr.family}};
    has_device_ = !is_wildcard(addr);
    state_ = State::bound;
    return 0;
}

int CmId::listen(uint32_t backlog)
{
    if (state_ != State::bound)
        SHM_TRY(bind(CmAddress{rp_addr{.family = RP_IPV4}}));
    if (rp_addr addr = local_.ip(); !local_.is_native() && port_.names().empty())
        SHM_TRY(claim_port(addr));
    if (const int error = is_device_removed() ? 0 : listener_.listen(port_); error != 0) {
        listener_.close();
        return error;
    }
    backlog_ = backlog == 0 || backlog > max_backlog ? max_backlog : backlog;
    state_ = State::listening;
    return 0;
}

int CmId::resolve_address(const CmAddress& local, const CmAddress& peer)
{
    rp_addr destination = peer.ip();
    if (peer.is_native())
        return ENODEV;
    if (state_ != State::bound)
        SHM_TRY(bind(local.size() != 0 ? local : CmAddress{rp_addr{.family = destination.family}}));
    rp_addr source = local_.ip();
    if (source.family != destination.family)
        return EINVAL;

    const uint16_t source_port = source.port, destination_port = destination.port;
    if (is_wildcard(destination))
        destination = is_wildcard(source) ? loopback_of(source.family) : source;
    if (lacks_zone(destination))
        destination.zone = source.zone;
    if (is_device_removed() || !(is_multicast(destination) || shm::is_on_fabric(run::node().fabric, destination))) {
        report(event_of(CmEventType::addr_error, is_device_removed() ? -ENODEV : -EHOSTUNREACH));
        return 0;
    }
    // As the routing table would choose.
    if (is_wildcard(source))
        source = !is_loopback(destination) && shm::is_local(destination) && !is_multicast(destination)
                     ? destination
                     : loopback_of(source.family);
    source.port = source_port;
    destination.port = destination_port;
    local_ = CmAddress{source};
    peer_ = CmAddress{destination};
    has_device_ = true;
    state_ = State::resolved;
    report(event_of(CmEventType::addr_resolved));
    return 0;
}

int CmId::resolve_route()
{
    if (state_ != State::resolved)
        return EINVAL;
    state_ = State::routed;
    report(event_of(CmEventType::route_resolved));
    return 0;
}

// The program's data goes at `offset` of a message that has `room` bytes for it all.
int CmId::say_hello(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece, uint32_t offset, uint32_t room)
{
    if (offer.private_data_len > room - offset)
        return EINVAL;
    own_ = {.qp_number = offer.qp_num & shm::multicast_number,
            .psn = own_.psn,
            .qkey = is_datagram() ? datagram_qkey : 0,
            .responder_resources = offer.responder_resources,
            .initiator_depth = offer.initiator_depth,
            .retry_count = std::min(offer.retry_count, max_retries),
            .rnr_retry_count = std::min(offer.rnr_retry_count, max_retries),
            .flow_control = offer.flow_control != 0,
            .has_srq = offer.srq != 0,
            .type_of_service = own_.type_of_service,
            .is_datagram = is_datagram(),
            .ece = {ece.vendor_id, ece.attr_mod}};
    std::copy_n(offer.private_data, offer.private_data_len, own_.data + offset);
    return 0;
}

int CmId::connect(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece)
{
    if (state_ != State::routed || (qp_type_ != rc && qp_type_ != uc && qp_type_ != ud))
        return EINVAL;
    SHM_TRY(say_hello(offer, ece, shm::ip_header_bytes,
                      is_datagram() ? shm::sidr_request_data_bytes : shm::request_data_bytes));
    shm::write_ip_header(local_.ip(), peer_.ip(), own_);
    state_ = State::calling;
    const int error = dial();
    if (error != 0)
        state_ = State::routed;
    return error;
}

// Some servers count on a real network being slow. qperf's gives out its port before it listens, and perftest's binds
// the port anew while its client dials for the second time.
int CmId::dial()
{
    const rp_addr destination = peer_.ip();
    const uint64_t service_id = shm::service_of(space_, destination.port);
    const int error = Connection::connect(service_id, local_.ip(), destination, own_);
    if (error != ECONNREFUSED)
        return error;
    const auto is_bound = [](shm::Name name) { return run::node().fabric.is_claimed(name); };
    const bool is_expected = service_id == handles_.last_answered ||
                             std::ranges::any_of(shm::names_to_dial(service_id, destination), is_bound);
    if (is_expected && ++dials_ < max_dials) {
        alarm_.start(redial_ns);
    } else {
        handles_.last_answered = 0;
        report_refusal(no_such_service, {});
    }
    return 0;
}

void CmId::on_reply(const shm::Hello& hello)
{
    theirs_ = hello;
    handles_.last_answered = shm::service_of(space_, peer_.ip().port);
    if (is_datagram()) {
        rdma_ucm_event_resp body = event_of(CmEventType::established);
        describe(hello, 0, shm::sidr_reply_data_bytes, body);
        body.param.ud.qp_num = hello.qp_number;
        body.param.ud.qkey = hello.qkey;
        body.param.ud.ah_attr = address_vector(peer_.gid());
        state_ = State::over;
        return report(body);
    }
    pin_queue_pair(own_.qp_number, *link());
    rdma_ucm_event_resp body = event_of(CmEventType::connect_response);
    describe(hello, 0, shm::reply_data_bytes, body);
    state_ = State::answered;
    report(body);
}

void CmId::on_request(shm::Request* request)
{
    const bool is_for_datagrams = request->message.hello.is_datagram != 0;
    if (qp_type_ != any && is_for_datagrams != is_datagram())
        return;
    std::unique_ptr<CmEvent> event{new (std::nothrow) CmEvent{.owner = this}};
    const uint8_t implied = is_for_datagrams ? ud : rc;
    const uint8_t type = qp_type_ != any ? qp_type_ : implied;
    auto* child = event != nullptr ? new (std::nothrow) CmId{handles_, *events_, space_, type} : nullptr;
    if (child == nullptr)
        return;
    child->adopt(*request);
    event->body = event_of(CmEventType::connect_request);
    event->body.id = child->handle;
    describe(child->theirs_, shm::ip_header_bytes,
             is_for_datagrams ? shm::sidr_request_data_bytes : shm::request_data_bytes, event->body);
    overflow_.push_back(*event.release());
    admit_requests();
}

void CmId::adopt(shm::Request& request)
{
    request_ = std::move(request);
    theirs_ = request_.message.hello;
    local_ = CmAddress{request_.message.destination};
    peer_ = CmAddress{request_.message.source};
    own_.type_of_service = theirs_.type_of_service;
    own_.responder_resources = theirs_.initiator_depth;
    own_.initiator_depth = theirs_.responder_resources;
    has_device_ = is_passive_ = true;
    state_ = State::requested;
}

void CmId::admit_requests()
{
    for (; pending_ < backlog_ && !overflow_.empty(); ++pending_)
        events_->push(std::unique_ptr<CmEvent>{take_front(overflow_)});
}

int CmId::accept(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece, uint64_t new_uid)
{
    if (state_ == State::answered && offer.valid == 0) {
        confirm();
        count(Counter::connections);
        state_ = State::connected;
        return 0;
    }
    if (state_ != State::requested)
        return EINVAL;
    const int error = offer.valid != 0 ? reply(offer, ece) : EINVAL;
    if (error == 0) {
        uid = new_uid;
    } else {
        end();
        state_ = State::over;
    }
    return error == ECONNREFUSED ? EINVAL : error;
}

int CmId::reply(const rdma_ucm_conn_param& offer, const rdma_ucm_ece& ece)
{
    SHM_TRY(say_hello(offer, ece, 0, is_datagram() ? shm::sidr_reply_data_bytes : shm::reply_data_bytes));
    if (is_datagram()) {
        request_.resolve(own_);
        state_ = State::over;
        return 0;
    }
    SHM_TRY(request_.is_abandoned() ? ECONNREFUSED : Connection::accept(request_, own_));
    pin_queue_pair(own_.qp_number, *link());
    state_ = State::accepted;
    return 0;
}

void CmId::on_established()
{
    if (std::exchange(state_, State::connected) != State::accepted)
        return;
    count(Counter::connections);
    report(event_of(CmEventType::established));
}

int CmId::notify(uint32_t async_event)
{
    if (async_event != communication_established || (state_ != State::accepted && state_ != State::connected))
        return EINVAL;
    if (state_ == State::connected)
        return EISCONN;
    on_established();
    return 0;
}

int CmId::reject(uint8_t reason, ConstBytes data)
{
    const bool is_known = reason == 0 || reason == by_consumer || reason == unsupported_vendor_option;
    if (!is_known || !is_connecting() || state_ == State::connected ||
        data.size() > (is_datagram() ? shm::sidr_reply_data_bytes : shm::reject_data_bytes))
        return EINVAL;
    if (state_ == State::requested) {
        shm::Hello hello{.is_option_refused = reason == unsupported_vendor_option};
        std::ranges::copy(data, hello.data);
        request_.reject(hello);
    }
    close();
    state_ = State::over;
    return 0;
}

// Before the connection is up, and after its end, this succeeds and does nothing.
int CmId::disconnect()
{
    if (state_ < State::calling)
        return EINVAL;
    if (state_ == State::connected)
        report(event_of(CmEventType::disconnected));
    if (state_ == State::connected || state_ == State::disconnected) {
        close();
        alarm_.start(time_wait_ns);
        state_ = State::time_wait;
    }
    return 0;
}

void CmId::on_alarm()
{
    if (state_ == State::time_wait) {
        state_ = State::over;
        report(event_of(CmEventType::timewait_exit));
    } else if (const int error = state_ == State::calling ? dial() : 0; error != 0) {
        state_ = State::over;
        report(event_of(CmEventType::unreachable, -error));
    }
}

// A peer that is killed looks like one that has destroyed its id, since its kernel would do that.
void CmId::on_ended(End, const shm::Hello* hello)
{
    if (state_ == State::connected) {
        state_ = State::disconnected;
        return report(event_of(CmEventType::disconnected));
    }
    const shm::Hello said = hello != nullptr ? *hello : shm::Hello{};
    report_refusal(said.is_option_refused != 0 ? unsupported_vendor_option : by_consumer, said);
}

void CmId::report_refusal(uint8_t reason, const shm::Hello& hello)
{
    rdma_ucm_event_resp body =
        is_datagram() ? event_of(CmEventType::unreachable, reason == no_such_service ? sidr_unsupported : sidr_rejected)
                      : event_of(CmEventType::rejected, reason);
    shm::Hello only_data{};
    std::ranges::copy(hello.data, only_data.data);
    describe(only_data, 0, is_datagram() ? shm::sidr_reply_data_bytes : shm::reject_data_bytes, body);
    state_ = State::over;
    report(body);
}

// librdmacm attaches the queue pair when it takes the event, and only that makes a member on the fabric.
int CmId::join(const CmAddress& address, uint64_t group_uid, CmGroup*& group)
{
    const rp_addr ip = address.ip();
    if (!is_datagram() || (state_ != State::bound && state_ != State::resolved) ||
        !(address.is_native() ? address.gid()[0] == 0xff : is_multicast(ip)))
        return EINVAL;
    group = new (std::nothrow) CmGroup{{.handle = handles_.next++, .uid = group_uid}, this};
    if (group == nullptr)
        return ENOMEM;
    handles_.groups.insert(*group);
    rdma_ucm_event_resp body = event_of(CmEventType::multicast_join);
    body.uid = group->uid;
    body.id = group->handle;
    body.param.ud = {.qp_num = shm::multicast_number, .qkey = datagram_qkey, .ah_attr = address_vector(address.gid())};
    report(body);
    return 0;
}

void CmId::leave(CmGroup& group)
{
    events_->extract([&](const CmEvent& event) { return event.body.id == group.handle; }, [](auto) {});
    erase(handles_.groups, group);
    delete &group;
}

// The requests that the program has yet to take bring their ids along.
void CmId::move_to(CmEvents& events)
{
    if (&events == events_)
        return;
    const auto move_child = [&](const CmEvent& event) {
        CmHandle* child = event.type() == CmEventType::connect_request ? find(handles_.ids, event.body.id) : nullptr;
        if (child != nullptr)
            static_cast<CmId*>(child)->events_ = &events;
    };
    std::ranges::for_each(overflow_, move_child);
    events_->extract([&](const CmEvent& event) { return event.owner == this; },
                     [&](std::unique_ptr<CmEvent> event) {
                         move_child(*event);
                         events.push(std::move(event));
                     });
    events_ = &events;
}

void CmId::on_event_taken(const CmEvent& event)
{
    ++events_taken;
    if (event.type() == CmEventType::multicast_join)
        ++find(handles_.groups, event.body.id)->events_taken;
    if (event.type() == CmEventType::connect_request) {
        --pending_;
        admit_requests();
    }
}

// A wildcard's listener keeps its port, and is told nothing.
void CmId::on_device_removed()
{
    listener_.close();
    if (!has_device_)
        return;
    end();
    state_ = State::over;
    report(event_of(CmEventType::device_removal));
}

rdma_ucm_event_resp CmId::event_of(CmEventType type, int status) const
{
    rdma_ucm_event_resp body;
    std::memset(&body, 0, sizeof body); // all of its union
    body.uid = uid;
    body.id = handle;
    body.event = static_cast<uint32_t>(type);
    body.status = status;
    return body;
}

// An event gives the peer's depths as this side should take them.
void CmId::describe(const shm::Hello& hello, uint32_t offset, uint32_t bytes, rdma_ucm_event_resp& body) const
{
    const auto copy_data = [&](auto& param) {
        std::copy(hello.data + offset, hello.data + bytes, param.private_data);
        param.private_data_len = bytes - offset;
    };
    if (is_datagram())
        return copy_data(body.param.ud);
    body.param.conn = {.qp_num = hello.qp_number,
                       .srq = hello.has_srq,
                       .responder_resources = hello.initiator_depth,
                       .initiator_depth = hello.responder_resources,
                       .flow_control = hello.flow_control,
                       .retry_count = hello.retry_count,
                       .rnr_retry_count = hello.rnr_retry_count};
    copy_data(body.param.conn);
    body.ece = {hello.ece[0], hello.ece[1]};
}

// A listener's child has no uid, and so no events, until it is accepted.
void CmId::report(const rdma_ucm_event_resp& body)
{
    if (uid == 0)
        return;
    if (std::unique_ptr<CmEvent> event{new (std::nothrow) CmEvent{.owner = this, .body = body}}; event != nullptr)
        events_->push(std::move(event));
}

} // namespace rp::run
