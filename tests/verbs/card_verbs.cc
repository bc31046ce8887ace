// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The model's libibverbs.
#include "tests/verbs/card.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utility>

#undef ibv_query_port

namespace rp::test {

Card* card;

namespace {

struct CompletionQueue : ibv_cq {
    std::deque<ibv_wc> entries;
    bool is_armed;
    bool has_fired;
};

size_t pages_of(const void* addr, size_t bytes)
{
    return (reinterpret_cast<uintptr_t>(addr) % Card::page_bytes + bytes + Card::page_bytes - 1) / Card::page_bytes;
}

bool covers(const ibv_pd* pd, uint32_t key, uint64_t addr, size_t bytes)
{
    const auto found = card->regions.find(key);
    if (found == card->regions.end())
        return false;
    const Card::Region& region = found->second;
    return region.pd == pd && addr >= region.iova && addr + bytes <= region.iova + region.length;
}

// A card uses a request's keys at any time until it completes.
void finish(ibv_qp& qp, const ibv_pd* pd, std::deque<Card::Posted>& posted, ibv_wc completion)
{
    const Card::Posted request = posted.front();
    posted.pop_front();
    for (const ibv_sge& entry : request.list) {
        if (completion.status == IBV_WC_SUCCESS && entry.length != 0 &&
            !covers(pd, entry.lkey, entry.addr, entry.length))
            completion.status = IBV_WC_LOC_PROT_ERR;
    }
    if (completion.status == IBV_WC_SUCCESS && !request.is_signalled)
        return;
    completion.wr_id = request.id;
    completion.qp_num = qp.qp_num;
    auto& queue = *static_cast<CompletionQueue*>(qp.send_cq);
    queue.entries.push_back(completion);
    if (std::exchange(queue.is_armed, false) && !std::exchange(queue.has_fired, true))
        eventfd_write(queue.channel->fd, 1);
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr**)
{
    const std::lock_guard lock{card->mutex};
    auto& pair = *static_cast<Card::QueuePair*>(qp);
    for (; request != nullptr; request = request->next) {
        const int keyed = (request->send_flags & IBV_SEND_INLINE) != 0 ? 0 : request->num_sge;
        pair.sends.push_back({request->wr_id, (request->send_flags & IBV_SEND_SIGNALED) != 0,
                              std::vector<ibv_sge>(request->sg_list, request->sg_list + keyed)});
    }
    if (!card->holds_sends)
        card->complete_sends(pair);
    return 0;
}

int post_receives(std::deque<Card::Posted>& posted, const ibv_recv_wr* request)
{
    const std::lock_guard lock{card->mutex};
    for (; request != nullptr; request = request->next)
        posted.push_back({request->wr_id, true, {request->sg_list, request->sg_list + request->num_sge}});
    return 0;
}

int poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions)
{
    const std::lock_guard lock{card->mutex};
    auto& entries = static_cast<CompletionQueue*>(cq)->entries;
    const int count = std::min(wanted, static_cast<int>(entries.size()));
    std::copy_n(entries.begin(), count, completions);
    entries.erase(entries.begin(), entries.begin() + count);
    return count;
}

int arm(ibv_cq* cq, int)
{
    const std::lock_guard lock{card->mutex};
    static_cast<CompletionQueue*>(cq)->is_armed = true;
    return 0;
}

uint32_t take_key(size_t size_class)
{
    std::vector<uint32_t>& freed = card->freed_keys[size_class];
    if (freed.empty())
        return card->next_number++ << 8;
    const auto chosen = card->driver.keys == Keys::lowest_free ? std::ranges::min_element(freed) : freed.end() - 1;
    const uint32_t key = *chosen;
    freed.erase(chosen);
    return key;
}

} // namespace

Card::Card(const Driver& chosen)
    : driver{chosen}, answer{chosen.transport == IBV_TRANSPORT_IWARP ? RDMA_CM_EVENT_ESTABLISHED
                                                                     : RDMA_CM_EVENT_CONNECT_RESPONSE,
                             0, 4, 4}
{
    device.transport_type = driver.transport;
    std::strcpy(device.dev_path, "/");
    cm_context.device = &device;
    card = this;
}

Card::~Card()
{
    for (const int descriptor : diagnostics)
        close(descriptor);
    for (ibv_cq* cq : completion_queues) { // those that an unplug stranded
        delete cq->channel;
        delete static_cast<CompletionQueue*>(cq);
    }
    card = nullptr;
}

bool Card::may_write(const QueuePair& through, uint32_t key, uint64_t addr)
{
    const std::lock_guard lock{mutex};
    return covers(through.pd, key, addr, 1) && (regions[key].access & IBV_ACCESS_REMOTE_WRITE) != 0;
}

void Card::receive(QueuePair& on, ibv_wc_opcode opcode, uint32_t bytes)
{
    const std::lock_guard lock{mutex};
    const ibv_wc completion{
        .opcode = opcode, .byte_len = bytes, .wc_flags = opcode == IBV_WC_RECV ? 0U : unsigned{IBV_WC_WITH_IMM}};
    if (on.srq == nullptr)
        return finish(on, on.pd, on.receives, completion);
    finish(on, driver.vendor == rxe.vendor ? on.pd : on.srq->pd, static_cast<SharedQueue*>(on.srq)->receives,
           completion);
}

void Card::complete_sends(QueuePair& on)
{
    const std::lock_guard lock{mutex};
    while (!on.sends.empty())
        finish(on, on.pd, on.sends, {});
}

size_t Card::pinned_bytes()
{
    const std::lock_guard lock{mutex};
    size_t pages = 0;
    for (const auto& [key, region] : regions)
        pages += pages_of(region.addr, region.length);
    return pages * page_bytes;
}

// These have C linkage, so they are the library's, whatever the namespace.
extern "C" {

ibv_device** ibv_get_device_list(int* count)
{
    if (count != nullptr)
        *count = 1;
    return new ibv_device* [2] { &card->device, nullptr };
}

void ibv_free_device_list(ibv_device** list)
{
    delete[] list;
}

const char* ibv_get_device_name(ibv_device*)
{
    return card->driver.name;
}

int ibv_get_device_index(ibv_device*)
{
    return 0;
}

ibv_context* ibv_open_device(ibv_device* device)
{
    auto* context = new ibv_context{.device = device, .async_fd = eventfd(0, EFD_CLOEXEC)};
    context->ops.post_send = post_send;
    context->ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr**) {
        return post_receives(static_cast<Card::QueuePair*>(qp)->receives, request);
    };
    context->ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr**) {
        return post_receives(static_cast<Card::SharedQueue*>(srq)->receives, request);
    };
    context->ops.poll_cq = poll_cq;
    context->ops.req_notify_cq = arm;
    return context;
}

int ibv_close_device(ibv_context* context)
{
    close(context->async_fd);
    delete context;
    return 0;
}

int ibv_get_async_event(ibv_context*, ibv_async_event*)
{
    errno = EAGAIN;
    return -1;
}

int ibv_query_device(ibv_context*, ibv_device_attr* limits)
{
    *limits = {.vendor_id = card->driver.vendor,
               .max_qp_wr = 32768,
               .device_cap_flags = IBV_DEVICE_MEM_MGT_EXTENSIONS,
               .max_sge = 30,
               .max_cqe = 1 << 20,
               .max_qp_rd_atom = Card::max_read_depth,
               .max_qp_init_rd_atom = Card::max_read_depth,
               .max_srq = 1,
               .max_srq_sge = 30};
    return 0;
}

int ibv_query_port(ibv_context*, uint8_t, _compat_ibv_port_attr* compatible)
{
    auto& port = *reinterpret_cast<ibv_port_attr*>(compatible);
    port.active_mtu = IBV_MTU_1024;
    port.gid_tbl_len = static_cast<int>(card->gids.size());
    port.max_msg_sz = 1 << 30;
    port.link_layer = card->driver.link_layer;
    return 0;
}

int _ibv_query_gid_ex(ibv_context*, uint32_t, uint32_t index, ibv_gid_entry* entry, uint32_t, size_t)
{
    *entry = card->gids[index];
    return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context)
{
    const std::lock_guard lock{card->mutex};
    ++card->domains;
    return new ibv_pd{.context = context};
}

int ibv_dealloc_pd(ibv_pd* pd)
{
    const std::lock_guard lock{card->mutex};
    if (std::ranges::any_of(card->regions, [&](const auto& entry) { return entry.second.pd == pd; }))
        return EBUSY;
    --card->domains;
    delete pd;
    return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t bytes, uint64_t iova, unsigned access)
{
    const std::lock_guard lock{card->mutex};
    const size_t pages = pages_of(addr, bytes);
    if (card->pin_limit != SIZE_MAX && card->pinned_bytes() + pages * Card::page_bytes > card->pin_limit) {
        errno = ENOMEM;
        return nullptr;
    }
    ++card->registrations;
    const size_t size_class = card->driver.keys == Keys::lowest_free ? 0 : std::bit_ceil(pages);
    const uint32_t key = take_key(size_class);
    return &(card->regions[key] = {{pd->context, pd, addr, bytes, 0, key, key}, iova, access, size_class});
}

int ibv_rereg_mr(ibv_mr* mr, int, ibv_pd* pd, void* addr, size_t bytes, int access)
{
    const std::lock_guard lock{card->mutex};
    if (card->driver.keys == Keys::lowest_free)
        return IBV_REREG_MR_ERR_CMD;
    auto& region = *static_cast<Card::Region*>(mr);
    region.pd = pd;
    region.addr = addr;
    region.iova = reinterpret_cast<uintptr_t>(addr);
    region.length = bytes;
    region.access = access;
    return 0;
}

int ibv_dereg_mr(ibv_mr* mr)
{
    const std::lock_guard lock{card->mutex};
    const uint32_t key = mr->rkey;
    card->freed_keys[static_cast<Card::Region*>(mr)->size_class].push_back(key);
    card->regions.erase(key);
    return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context)
{
    card->completion_descriptor = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
    return new ibv_comp_channel{.context = context, .fd = card->completion_descriptor};
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel)
{
    const std::lock_guard lock{card->mutex};
    if (std::ranges::count(card->completion_queues, channel, &ibv_cq::channel) != 0)
        return EBUSY;
    close(channel->fd);
    delete channel;
    return 0;
}

ibv_cq* ibv_create_cq(ibv_context* context, int, void* owner, ibv_comp_channel* channel, int)
{
    const std::lock_guard lock{card->mutex};
    return card->completion_queues.emplace_back(
        new CompletionQueue{{.context = context, .channel = channel, .cq_context = owner}});
}

int ibv_destroy_cq(ibv_cq* cq)
{
    const std::lock_guard lock{card->mutex};
    if (card->is_unplugged)
        return EIO;
    card->completion_queues.remove(cq);
    delete static_cast<CompletionQueue*>(cq);
    return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** fired, void** owner)
{
    const std::lock_guard lock{card->mutex};
    eventfd_t one = 0;
    eventfd_read(channel->fd, &one);
    for (ibv_cq* cq : card->completion_queues) {
        if (cq->channel == channel && std::exchange(static_cast<CompletionQueue*>(cq)->has_fired, false)) {
            *fired = cq;
            *owner = cq->cq_context;
            return 0;
        }
    }
    return -1;
}

void ibv_ack_cq_events(ibv_cq*, unsigned)
{
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr*)
{
    return new Card::SharedQueue{{.context = pd->context, .pd = pd}};
}

int ibv_destroy_srq(ibv_srq* srq)
{
    delete static_cast<Card::SharedQueue*>(srq);
    return 0;
}

// As mlx5: the stated depth counts blocks of 64 bytes, and a request with inline data or several segments takes four.
ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted)
{
    const std::lock_guard lock{card->mutex};
    if (wanted->cap.max_send_wr * 4 > 32768) {
        errno = ENOMEM;
        return nullptr;
    }
    return card->newest = new Card::QueuePair{{.context = pd->context,
                                               .qp_context = wanted->qp_context,
                                               .pd = pd,
                                               .send_cq = wanted->send_cq,
                                               .srq = wanted->srq,
                                               .qp_num = card->next_number++}};
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int)
{
    const std::lock_guard lock{card->mutex};
    auto& pair = *static_cast<Card::QueuePair*>(qp);
    pair.state = attributes->qp_state;
    if (pair.state == IBV_QPS_RTS)
        pair.rnr_retry = attributes->rnr_retry;
    for (auto* posted : {&pair.sends, &pair.receives}) {
        while (pair.state == IBV_QPS_ERR && !posted->empty())
            finish(pair, pair.pd, *posted, {.status = IBV_WC_WR_FLUSH_ERR});
    }
    return 0;
}

int ibv_destroy_qp(ibv_qp* qp)
{
    delete static_cast<Card::QueuePair*>(qp);
    return 0;
}

ibv_ah* ibv_create_ah(ibv_pd*, ibv_ah_attr* route)
{
    const std::lock_guard lock{card->mutex};
    card->handle_gid_index = route->grh.sgid_index;
    return new ibv_ah{};
}

int ibv_destroy_ah(ibv_ah* handle)
{
    delete handle;
    return 0;
}

} // extern "C"

} // namespace rp::test
