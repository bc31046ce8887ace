// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/connection.h"

#include "soft/shm/socket.h"

#include <poll.h>

#include <cerrno>

namespace rp::shm {
namespace {

struct AnswerMessage {
    uint32_t is_accepted;
    Hello hello;
};

using ReplyData = std::array<uint8_t, reply_data_bytes>;

// The rest of the library takes an IPv4 address's last twelve bytes for zeros.
bool is_well_formed(const rp_addr& addr)
{
    const auto is_zero = [](uint8_t byte) { return byte == 0; };
    return addr.family == RP_IPV6 ||
           (addr.family == RP_IPV4 && addr.zone == 0 && std::all_of(addr.ip + 4, std::end(addr.ip), is_zero));
}

} // namespace

void write_ip_header(const rp_addr& source, const rp_addr& destination, Hello& hello)
{
    const size_t bytes = source.family == RP_IPV4 ? 4 : 16;
    std::fill_n(hello.data, ip_header_bytes, 0);
    hello.data[1] = source.family << 4;
    hello.data[2] = source.port >> 8;
    hello.data[3] = source.port;
    std::copy_n(source.ip, bytes, hello.data + 20 - bytes);
    std::copy_n(destination.ip, bytes, hello.data + ip_header_bytes - bytes);
}

void Request::answer(bool is_accepted, const Hello& hello)
{
    const AnswerMessage answer{is_accepted ? 1U : 0U, hello};
    send_message(socket.get(), &answer, sizeof answer);
    socket.close();
}

bool Request::is_abandoned() const
{
    pollfd events{.fd = socket.get()};
    return ::poll(&events, 1, 0) == 1;
}

Listener::Listener(Node& node, Handler* on_request, void* context)
    : on_request_{on_request}, context_{context}, doors_{{node.fabric, method<&Listener::on_caller>, this},
                                                         {node.fabric, method<&Listener::on_caller>, this}}
{
}

int Listener::listen(const Port& port)
{
    port_ = &port;
    Door* door = doors_;
    for (const Name name : port.names())
        SHM_TRY(door++->open(name));
    return 0;
}

void Listener::close()
{
    for (Door& door : doors_)
        door.close();
}

void Listener::on_caller(Descriptor* socket)
{
    Request request;
    const RequestMessage& message = request.message;
    if (receive_message(socket->get(), &request.message, sizeof message) != 0 || message.version != fabric_version ||
        !is_well_formed(message.source) || !is_well_formed(message.destination) ||
        message.source.family != message.destination.family)
        return;
    const auto wanted = names_to_dial(message.service_id, message.destination);
    if (std::ranges::find_first_of(port_->names(), wanted) == port_->names().end())
        return;
    request.socket = std::move(*socket);
    on_request_(context_, &request);
}

int Connection::connect(uint64_t service_id, const rp_addr& source, const rp_addr& destination, const Hello& hello)
{
    if (number() == 0)
        SHM_TRY(take_number());
    request_ = {fabric_version, number(), random_number(), service_id, source, destination, hello};
    int error = ECONNREFUSED;
    for (const Name name : names_to_dial(service_id, destination))
        error = error == ECONNREFUSED ? line_.dial(name) : error;
    if (error == 0)
        state_ = State::calling;
    return error == EAGAIN ? ECONNREFUSED : error; // its backlog is full
}

// If this fails, the socket has hung up.
void Connection::on_connected()
{
    send_message(line_.fd(), &request_, sizeof request_);
}

void Connection::on_readable()
{
    AnswerMessage answer{};
    const int error = receive_message(line_.fd(), &answer, sizeof answer);
    if (error == EAGAIN)
        return;
    if (error != 0 || (answer.is_accepted != 0 && request_.hello.is_datagram == 0))
        return finish(End::refused);
    if (answer.is_accepted == 0)
        return finish(End::rejected, &answer.hello);
    close();
    on_reply(answer.hello);
}

int Connection::accept(Request& request, const Hello& hello)
{
    if (number() == 0)
        SHM_TRY(take_number());
    Link* way = nullptr;
    SHM_TRY(Addressee::node.link_to(request.message.number, way));
    use(way);
    state_ = State::accepted;
    request_ = request.message;
    peer_number_ = request_.number;
    caller_ = std::move(request.socket);

    Packet reply = packet_of(Kind::reply);
    reply.key = hello.qp_number;
    reply.psn = hello.psn;
    reply.bytes = hello.responder_resources | hello.initiator_depth << 8;
    reply.offset = hello.rnr_retry_count | hello.flow_control << 8 | hello.has_srq << 16;
    reply.immediate = hello.ece[0];
    reply.ack = hello.ece[1];
    way->tell(reply, {hello.data, reply_data_bytes});
    return 0;
}

void Connection::take_reply(Link& way, const Packet& packet, const Payload& payload)
{
    ReplyData data;
    if (!payload.read_exactly(data))
        return finish(End::lost);
    const auto byte = [](uint32_t word, int index) { return static_cast<uint8_t>(word >> 8 * index); };
    Hello hello{.qp_number = packet.key,
                .psn = packet.psn,
                .responder_resources = byte(packet.bytes, 0),
                .initiator_depth = byte(packet.bytes, 1),
                .rnr_retry_count = byte(packet.offset, 0),
                .flow_control = byte(packet.offset, 1),
                .has_srq = byte(packet.offset, 2),
                .ece = {packet.immediate, packet.ack}};
    std::ranges::copy(data, hello.data);
    line_.close();
    use(&way);
    state_ = State::connected;
    peer_number_ = packet.from;
    on_reply(hello);
}

void Connection::confirm()
{
    if (state_ == State::connected)
        link()->tell(packet_of(Kind::ready));
}

void Connection::on_packet(Link& way, const Packet& packet, Payload& payload)
{
    const bool is_ours = packet.addr == request_.token;
    if (packet.kind == Kind::reply && is_ours && state_ == State::calling && request_.hello.is_datagram == 0)
        return take_reply(way, packet, payload);
    if (expects_answer(packet))
        return way.tell(nak_of(packet, Fault::no_queue_pair));
    if (!is_ours || &way != link())
        return;
    if (packet.kind == Kind::disconnect || packet.kind == Kind::nak)
        return finish(End::closed);
    if (packet.kind == Kind::ready && state_ == State::accepted) {
        state_ = State::connected;
        caller_.close();
        on_established();
    }
}

Packet Connection::packet_of(Kind kind) const
{
    return {.kind = kind, .to = peer_number_, .from = number(), .addr = request_.token};
}

void Connection::close()
{
    if (link() != nullptr)
        link()->tell(packet_of(Kind::disconnect));
    use(nullptr);
    line_.close();
    caller_.close();
    state_ = State::idle;
}

void Connection::finish(End end, const Hello* hello)
{
    use(nullptr);
    close();
    on_ended(end, hello);
}

} // namespace rp::shm
