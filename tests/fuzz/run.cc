// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The device of `rdmaport run`, against a program that writes any command and any ring.
//
// It starts with two RC queue pairs that are connected to each other, and a UD one with a shared receive queue. Keys
// and queue pair numbers differ from run to run, so a script names them by small numbers. Memory outside what has been
// registered for writing must never change.
#include "tests/fuzz/input.h"

#include "linux/run/context.h"
#include "linux/run/descriptors.h"
#include "linux/run/device.h"
#include "linux/run/report.h"

#include <unistd.h>

namespace rp::fuzz {
namespace {

using namespace rp::run;

enum Step : uint8_t { any_command, any_send, any_receive, any_index, step_count };
// The handles, in the order of their making.
enum Handle : uint32_t { the_pd, the_cq, the_srq, writable_mr, readable_mr, the_mw, the_ah, first_qp };

constexpr uint32_t qp_count = 3, region_bytes = 32 << 10, the_qkey = 9;
constexpr uint64_t first_iova = 0x100000;

// The middle third may be written.
alignas(65536) uint8_t memory[3][region_bytes];

template <class T>
Data bytes_of(const T& value)
{
    return data_at(reinterpret_cast<const uint8_t*>(&value), sizeof value);
}

template <class T>
Data command_of(uint32_t number, const T& request)
{
    return record(bytes_of(ib_uverbs_cmd_hdr{number, (8 + sizeof request) / 4, 64}), bytes_of(request));
}

ib_uverbs_modify_qp change_of(uint32_t qp, QpState state, uint32_t mask)
{
    return {.dest = {.dgid = {1}, .is_global = 1, .port_num = 1},
            .qp_handle = first_qp + qp,
            .attr_mask = mask | 1,
            .qkey = the_qkey,
            .dest_qp_num = qp ^ 1,
            .qp_access_flags = remote_read | remote_write | remote_atomic,
            .qp_state = static_cast<uint8_t>(state),
            .path_mtu = 1,
            .min_rnr_timer = 1,
            .port_num = 1,
            .timeout = 1};
}

class Program {
public:
    Program();
    ~Program();
    void take(Input step);

private:
    int write(Data command);
    template <class T>
    void must(uint32_t number, const T& request)
    {
        REQUIRE(write(command_of(number, request)) == 0);
    }
    template <class T>
    T answer(size_t offset) const
    {
        T value;
        copy_bytes(&value, answer_ + offset, sizeof value);
        return value;
    }
    void map_ring(size_t offset);
    void translate_key(uint32_t& key) const { key = key < keys_.size() ? keys_[key] : key; }
    void translate_number(uint32_t& number) const { number = number < numbers_.size() ? numbers_[number] : number; }
    template <class Entry, class Translate>
    void post(size_t ring, Data entry, Translate translate);

    Context context_;
    uint8_t answer_[16 << 10];
    std::vector<uint32_t> keys_, numbers_;
    // The completion queue, the shared queue, then each RC queue pair's two and the UD one's send ring.
    std::vector<Mapping> rings_;
    std::vector<RingShape> shapes_;
};

Program::Program()
{
    must(IB_USER_VERBS_CMD_GET_CONTEXT, ib_uverbs_get_context{});
    must(IB_USER_VERBS_CMD_ALLOC_PD, ib_uverbs_alloc_pd{});
    must(IB_USER_VERBS_CMD_CREATE_CQ, ib_uverbs_create_cq{.cqe = 31, .comp_channel = -1});
    map_ring(sizeof(ib_uverbs_create_cq_resp));
    must(IB_USER_VERBS_CMD_CREATE_SRQ, ib_uverbs_create_srq{.max_wr = 3, .max_sge = 2});
    map_ring(sizeof(ib_uverbs_create_srq_resp));
    for (const uint32_t access :
         {local_write | remote_read | remote_write | remote_atomic | window_bind, +remote_read | 0}) {
        must(IB_USER_VERBS_CMD_REG_MR,
             ib_uverbs_reg_mr{.length = region_bytes, .hca_va = first_iova, .access_flags = access});
        keys_.push_back(answer<uint32_t>(4));
    }
    must(IB_USER_VERBS_CMD_ALLOC_MW, ib_uverbs_alloc_mw{.mw_type = 2});
    keys_.push_back(answer<uint32_t>(4));
    must(IB_USER_VERBS_CMD_CREATE_AH,
         ib_uverbs_create_ah{.attr = {.grh = {.dgid = {1}}, .is_global = 1, .port_num = 1}});
    for (uint32_t qp = 0; qp < qp_count; ++qp) {
        const bool is_ud = qp == 2;
        const uint8_t type = is_ud ? IB_UVERBS_QPT_UD : IB_UVERBS_QPT_RC;
        must(IB_USER_VERBS_CMD_CREATE_QP,
             ib_uverbs_create_qp{0, 0, the_pd, the_cq, the_cq, the_srq, 7, 7, 2, 2, 0, 1, type, is_ud});
        numbers_.push_back(answer<uint32_t>(4));
        map_ring(sizeof(ib_uverbs_create_qp_resp) + sizeof(mminfo));
        if (!is_ud)
            map_ring(sizeof(ib_uverbs_create_qp_resp));
    }
    // The attributes that INIT, RTR and RTS require, of RC and of UD.
    constexpr uint32_t masks[2][3] = {{0x38, 0x129180, 0x12e00}, {0x70, 0, 0x10000}};
    for (uint32_t qp = 0; qp < qp_count; ++qp) {
        for (uint32_t state = 0; state < 3; ++state)
            must(IB_USER_VERBS_CMD_MODIFY_QP, change_of(qp, static_cast<QpState>(state + 1), masks[qp / 2][state]));
    }
}

Program::~Program()
{
    for (int fd = 0; fd < end_of_roles(); ++fd) {
        if (role_of(fd) == Role::file)
            close_file(fd);
    }
}

void Program::map_ring(size_t offset)
{
    const auto place = answer<mminfo>(offset);
    REQUIRE(rings_.emplace_back().map(device().arena.descriptor(), place.offset, place.size) == 0);
    const auto* head = reinterpret_cast<rxe_queue_buf*>(rings_.back().data());
    shapes_.push_back({place.offset, head->index_mask, head->log2_elem_size});
}

// A program can always harm itself, so each address that it gives is made one that is meant for that.
int Program::write(Data command)
{
    const auto field = [&]<class T>(size_t offset, T, auto change) {
        if (T value; offset + sizeof value <= command.size()) {
            copy_bytes(&value, &command[offset], sizeof value);
            change(value);
            copy_bytes(&command[offset], &value, sizeof value);
        }
    };
    ib_uverbs_cmd_hdr header{};
    field(0, header, [&](const ib_uverbs_cmd_hdr& given) { header = given; });
    const bool is_extended = (header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0;
    const auto point_at_answer = [&](uint64_t& address) { address = address_of(answer_); };
    switch (header.command) {
    case IB_USER_VERBS_CMD_DEALLOC_PD:
    case IB_USER_VERBS_CMD_DESTROY_AH:
    case IB_USER_VERBS_CMD_DEREG_MR:
    case IB_USER_VERBS_CMD_DEALLOC_MW:
    case IB_USER_VERBS_CMD_REQ_NOTIFY_CQ:
    case IB_USER_VERBS_CMD_ATTACH_MCAST:
    case IB_USER_VERBS_CMD_DETACH_MCAST:
        break;
    case IB_USER_VERBS_CMD_MODIFY_SRQ:
        field(8 + sizeof(ib_uverbs_modify_srq), uint64_t{}, point_at_answer);
        break;
    case IB_USER_VERBS_CMD_MODIFY_QP:
    case IB_USER_VERBS_CMD_MODIFY_QP | IB_USER_VERBS_CMD_FLAG_EXTENDED:
        // It must never call another process.
        field((is_extended ? 24 : 8) + offsetof(ib_uverbs_modify_qp, dest_qp_num), uint32_t{}, [&](uint32_t& number) {
            number %= 8;
            translate_number(number);
        });
        break;
    case IB_USER_VERBS_CMD_REG_MR:
        field(8, ib_uverbs_reg_mr{}, [](ib_uverbs_reg_mr& request) {
            request.start %= region_bytes;
            request.length = std::min<uint64_t>(request.length, region_bytes - request.start);
            request.start += address_of(memory[(request.access_flags & local_write) != 0 ? 1 : 0]);
        });
        [[fallthrough]];
    default:
        field(8, uint64_t{}, point_at_answer);
    }
    if (is_extended && header.out_words * size_t{8} > sizeof answer_ / 2)
        return EINVAL;
    return context_.write(command);
}

template <class Entry, class Translate>
void Program::post(size_t ring, Data entry, Translate translate)
{
    const RingShape& shape = shapes_[ring];
    entry.resize(size_t{1} << shape.shift);
    auto& head = *reinterpret_cast<Entry*>(entry.data());
    translate(head);
    for (size_t at = sizeof head; at + sizeof(rxe_sge) <= entry.size(); at += sizeof(rxe_sge))
        translate_key(reinterpret_cast<rxe_sge*>(&entry[at])->lkey);
    auto* queue = reinterpret_cast<rxe_queue_buf*>(rings_[ring].data());
    copy_bytes(queue->data + (size_t{queue->producer_index & shape.mask} << shape.shift), entry.data(), entry.size());
    ++queue->producer_index;
}

void Program::take(Input step)
{
    const uint8_t kind = step.u8() % step_count;
    const uint32_t qp = kind != any_command ? step.u8() % qp_count : 0;
    if (kind == any_command) {
        const int error = write(step.rest());
        REQUIRE(error >= 0 && error != EAGAIN && error != EFAULT);
    } else if (kind == any_send) {
        post<SendEntry>(2 + 2 * qp, step.rest(), [&](SendEntry& entry) {
            auto& wr = entry.wr.wr;
            const auto opcode = static_cast<Opcode>(entry.wr.opcode);
            translate_key(entry.wr.ex.invalidate_rkey);
            if (qp == 2) {
                wr.ud.remote_qpn %= 8;
                translate_number(wr.ud.remote_qpn);
            } else if (opcode == Opcode::bind_window) {
                for (uint32_t* key : {&wr.mw.mr_lkey, &wr.mw.mw_rkey, &wr.mw.rkey})
                    translate_key(*key);
            } else {
                translate_key(opcode == Opcode::compare_swap || opcode == Opcode::fetch_add ? wr.atomic.rkey
                                                                                            : wr.rdma.rkey);
            }
        });
        write(command_of(IB_USER_VERBS_CMD_POST_SEND, ib_uverbs_post_send{.qp_handle = first_qp + qp}));
    } else if (kind == any_receive) {
        post<ReceiveEntry>(qp == 2 ? 1 : 3 + 2 * qp, step.rest(), [](ReceiveEntry&) {});
    } else {
        auto* words = reinterpret_cast<uint32_t*>(rings_[step.u8() % rings_.size()].data());
        constexpr size_t places[] = {0, 1, 32, 33, 64, 65}; // the shape, and the two cursors
        words[places[step.u8() % std::size(places)]] = step.u16() * 0x10001U;
    }
    for (int turns = 0; turns < 3; ++turns) {
        device().turn();
        device().settle();
    }
}

void run_program(Input input)
{
    findings_descriptor = -1;
    REQUIRE(Device::open() == 0);
    std::fill_n(memory[1], region_bytes, 0x5a);
    {
        const auto program = std::make_unique<Program>();
        while (!input.empty())
            program->take(input.record());
    }
    REQUIRE(device().qps.empty());
    static const uint8_t zeros[region_bytes] = {};
    REQUIRE(std::memcmp(memory[0], zeros, region_bytes) == 0 && std::memcmp(memory[2], zeros, region_bytes) == 0);
}

Data send_of(uint8_t qp, Opcode opcode, uint32_t bytes, uint32_t remote_key = 0)
{
    SendEntry entry{.wr = {.opcode = static_cast<uint32_t>(opcode), .ex = {.invalidate_rkey = 2}},
                    .tail = {.bytes = bytes, .segments = 1}};
    if (qp == 2)
        entry.wr.wr.ud = {.remote_qpn = 2, .remote_qkey = the_qkey, .ah_num = the_ah + 1};
    else if (opcode == Opcode::bind_window)
        entry.wr.wr.mw = {first_iova, bytes, 0, 2, 2, remote_read | remote_write};
    else if (opcode == Opcode::compare_swap || opcode == Opcode::fetch_add)
        entry.wr.wr.atomic = {first_iova, 1, 2, remote_key};
    else
        entry.wr.wr.rdma = {first_iova, remote_key};
    return record(record({any_send, qp}, bytes_of(entry)), bytes_of(rxe_sge{first_iova + 8, bytes, 0}));
}

Data receive_of(uint8_t qp)
{
    return record(record({any_receive, qp}, bytes_of(ReceiveEntry{.tail = {.segments = 1}})),
                  bytes_of(rxe_sge{first_iova, 20000, 0}));
}

std::vector<Data> program_seeds()
{
    const auto command = [](uint32_t number, const auto& request) {
        return record({any_command}, command_of(number, request));
    };
    const ib_uverbs_attach_mcast group{.gid = {0xff}, .qp_handle = first_qp + 2};
    const Data extended =
        record(record({any_command},
                      bytes_of(ib_uverbs_cmd_hdr{IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_CMD_CREATE_CQ, 4, 2})),
               record(bytes_of(ib_uverbs_ex_cmd_hdr{.provider_out_words = 2}),
                      bytes_of(ib_uverbs_ex_create_cq{.cqe = 1, .comp_channel = -1})));
    return {
        script({send_of(0, Opcode::write, 8),
                receive_of(1),
                send_of(0, Opcode::send_with_immediate, 20000),
                receive_of(1),
                send_of(0, Opcode::write_with_immediate, 5000),
                send_of(1, Opcode::read, 20000, 1),
                send_of(0, Opcode::fetch_add, 8),
                send_of(0, Opcode::compare_swap, 8),
                send_of(0, Opcode::atomic_write, 8),
                {any_index, 0, 0, 4, 0, 9}}),
        script({send_of(1, Opcode::bind_window, 64), send_of(0, Opcode::write, 64, 2), receive_of(1),
                send_of(0, Opcode::send_with_invalidate, 1), send_of(1, Opcode::bind_window, 64),
                send_of(1, Opcode::local_invalidate, 0), command(IB_USER_VERBS_CMD_DEALLOC_MW, uint32_t{the_mw}),
                command(IB_USER_VERBS_CMD_DEREG_MR, uint32_t{writable_mr}), send_of(0, Opcode::write, 8)}),
        script({receive_of(2), receive_of(2), command(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, ib_uverbs_req_notify_cq{the_cq}),
                command(IB_USER_VERBS_CMD_MODIFY_SRQ, std::array<uint32_t, 6>{the_srq, 3, 9, 2}),
                send_of(2, Opcode::send, 100), command(IB_USER_VERBS_CMD_RESIZE_CQ, ib_uverbs_resize_cq{0, the_cq, 2}),
                send_of(2, Opcode::send, 100), command(IB_USER_VERBS_CMD_ATTACH_MCAST, group),
                command(IB_USER_VERBS_CMD_DETACH_MCAST, group),
                command(IB_USER_VERBS_CMD_DESTROY_AH, uint32_t{the_ah})}),
        script({command(IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, uint64_t{}), extended, send_of(0, Opcode::send, 8),
                command(IB_USER_VERBS_CMD_MODIFY_QP, change_of(0, QpState::sqd, 4)), send_of(0, Opcode::write, 8),
                command(IB_USER_VERBS_CMD_MODIFY_QP, change_of(0, QpState::error, 0)),
                command(IB_USER_VERBS_CMD_MODIFY_QP, change_of(1, QpState::reset, 0)),
                command(IB_USER_VERBS_CMD_QUERY_QP, ib_uverbs_query_qp{0, first_qp}),
                command(IB_USER_VERBS_CMD_DESTROY_QP, ib_uverbs_destroy_qp{0, first_qp}),
                command(IB_USER_VERBS_CMD_REG_MR, ib_uverbs_reg_mr{.length = 1, .access_flags = local_write}),
                command(IB_USER_VERBS_CMD_CREATE_QP,
                        ib_uverbs_create_qp{0, 0, the_pd, the_cq, the_cq, 0, 1, 1, 1, 1, 0, 0, IB_UVERBS_QPT_UC})}),
    };
}

} // namespace

const Target run_target{"run", run_program, program_seeds, 250};

} // namespace rp::fuzz
