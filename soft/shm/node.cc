// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/node.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace rp::shm {
namespace {

constexpr uint32_t block_numbers = 1024;
// The first block has InfiniBand's special queue pairs, and the last one its multicast number.
constexpr uint32_t usable_blocks = (multicast_number + 1) / block_numbers - 2;

} // namespace

// A name at which links are accepted.
struct Node::Outlet {
    explicit Outlet(Node& node) : door{node.fabric, method<&Node::on_caller>, &node} {}

    int open(const Fabric& names, Name name)
    {
        SHM_TRY(names.claim(name, claim));
        return door.open(name);
    }

    Descriptor claim;
    Door door;
};

struct Node::Block : Outlet, ListHook<> {
    using Outlet::Outlet;

    uint32_t first = 0;
    uint32_t used = 0;
    uint32_t next = 0;
    uint32_t ever_given = 0; // all below this
    Addressee* addressees[block_numbers] = {};
};

int Addressee::take_number()
{
    // Half of a block stays free, so that a number rests for a while.
    if (node.blocks_.empty() || node.blocks_.back().used >= block_numbers / 2)
        SHM_TRY(node.add_block());
    Node::Block& block = node.blocks_.back();
    while (block.addressees[block.next] != nullptr)
        block.next = (block.next + 1) % block_numbers;
    block.addressees[block.next] = this;
    ++block.used;
    block.ever_given = std::max(block.ever_given, block.next + 1);
    number_ = block.first + std::exchange(block.next, (block.next + 1) % block_numbers);
    return 0;
}

Addressee::~Addressee()
{
    if (Node::Block* block = node.block_of(number_)) {
        block->addressees[number_ - block->first] = nullptr;
        --block->used;
    }
}

bool Node::read_environment(Options& options)
{
    const char* directory = secure_getenv("RDMAPORT_FABRIC");
    options.directory = directory != nullptr && *directory != '\0' ? directory : nullptr;
    return parse_copy_mode(secure_getenv("RDMAPORT_FABRIC_COPY"), options.copy_mode);
}

Node::Node() = default;

Node::~Node()
{
    flush();
    links.clear_and_dispose(std::default_delete<Link>{});
    blocks_.clear_and_dispose(std::default_delete<Block>{});
}

int Node::open(const Options& options)
{
    copy_mode = options.copy_mode;
    advert = options.advert;
    return fabric.open(options.directory, options.admits_other_users);
}

// Puts a block with room last.
int Node::add_block()
{
    for (Block& block : blocks_) {
        if (block.used < block_numbers / 2) {
            blocks_.splice(blocks_.end(), blocks_, blocks_.iterator_to(block));
            return 0;
        }
    }
    std::unique_ptr<Block> block{new (std::nothrow) Block{*this}};
    if (block == nullptr)
        return ENOMEM;
    const uint64_t start = random_number() % usable_blocks;
    for (uint32_t tried = 0; tried < usable_blocks; ++tried) {
        block->first = (1 + (start + tried) % usable_blocks) * block_numbers;
        const int error = block->open(fabric, make_name(Space::numbers, block->first));
        if (error == 0)
            blocks_.push_back(*block.release());
        if (error != EADDRINUSE)
            return error;
    }
    return ENOSPC;
}

// The newest first.
Node::Block* Node::block_of(uint32_t number)
{
    for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
        if (number - block->first < block_numbers)
            return &*block;
    }
    return nullptr;
}

int Node::find_link(Name name, Link*& link)
{
    for (Link& known : links) {
        if (known.was_dialed_as(name)) {
            link = &known;
            return 0;
        }
    }
    const int error = fabric.is_claimed(name) ? Link::dial(*this, name, link) : ECONNREFUSED;
    if (error == EFBIG)
        fabric.complain("RLIMIT_FSIZE (ulimit -f) is too low for a link of the shm fabric", error);
    else if (error == EMFILE || error == ENFILE || error == ENOMEM)
        fabric.complain("the shm fabric cannot call a peer", error);
    return error;
}

int Node::link_to(uint32_t number, Link*& link)
{
    return find_link(make_name(Space::numbers, number - number % block_numbers), link);
}

void Node::dispatch()
{
    fabric.poller.dispatch();
    flush();
}

bool Node::poll()
{
    send_acks();
    bool has_worked = false;
    for (auto next = awake.begin(); next != awake.end();)
        has_worked = (next++)->poll() || has_worked;
    flush();
    return has_worked;
}

void Node::flush()
{
    while (Link* link = take_front(unflushed))
        link->flush();
}

void Node::acknowledge()
{
    send_acks();
    flush();
}

bool Node::arm()
{
    acknowledge();
    while (!awake.empty()) {
        if (!awake.front().arm())
            return false;
    }
    return true;
}

void Node::wake(uint32_t max_links)
{
    for (auto link = links.begin(); link != links.end() && max_links-- != 0; ++link)
        link->wake();
}

void Node::hand_over()
{
    if (!arm())
        handing_over_.start(0);
}

void Node::owe_ack(Addressee& addressee)
{
    if (!addressee.is_linked())
        owing_.push_back(addressee);
}

void Node::send_acks()
{
    while (Addressee* addressee = take_front(owing_))
        addressee->send_ack();
}

void Node::on_packet(Link& link, const Packet& packet, Payload& payload)
{
    const Block* block = block_of(packet.to);
    if (Addressee* addressee = block != nullptr ? block->addressees[packet.to - block->first] : nullptr)
        return addressee->on_packet(link, packet, payload);
    if (expects_answer(packet))
        return link.tell(nak_of(packet, Fault::no_queue_pair));
    const bool is_message = packet.kind <= Kind::write || packet.kind == Kind::datagram;
    if (is_message && block != nullptr && packet.to - block->first >= block->ever_given && on_stray != nullptr)
        return on_stray(packet);
    if (packet.to != multicast_number || packet.kind != Kind::datagram)
        return;
    for (const Membership& membership : memberships_) {
        if (Payload copy = payload; membership.group == packet.addr)
            membership.member->on_packet(link, packet, copy);
    }
}

int Node::join(Membership& membership, Addressee& member, const Gid& group)
{
    for (uint32_t index = 0; multicast_ == nullptr; ++index) {
        if (index == max_multicast_nodes)
            return ENOSPC;
        std::unique_ptr<Outlet> outlet{new (std::nothrow) Outlet{*this}};
        const int error = outlet != nullptr ? outlet->open(fabric, make_name(Space::multicast, index)) : ENOMEM;
        if (error == 0)
            multicast_ = std::move(outlet);
        else if (error != EADDRINUSE)
            return error;
    }
    membership.member = &member;
    membership.group = hash_bytes(group);
    memberships_.push_back(membership);
    return 0;
}

int Node::link_to_multicast_node(uint32_t index, Link*& link)
{
    return find_link(make_name(Space::multicast, index), link);
}

} // namespace rp::shm
