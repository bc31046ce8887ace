// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/afrds_loan.h"

#include "rdsv3/afrds_host.h"
#include "rdsv3/socket.h"

namespace rp::rds {

namespace {

template <class Kind>
rp_status make_loan(File& file, bool option, Kind*& loan)
{
    loan = create<Kind>(file.loop(), file, option);
    if (loan == nullptr)
        return RP_E_NO_MEMORY;
    if (file.add_loan())
        return RP_OK;
    destroy(file.loop(), std::exchange(loan, nullptr));
    return RP_E_NO_RESOURCES;
}

abi::Outcome outcome_of(rp_status status)
{
    switch (status) {
    case RP_OK:
        return abi::Outcome::success;
    case RP_E_REMOTE_ACCESS:
        return abi::Outcome::remote_error;
    case RP_E_CANCELED:
        return abi::Outcome::canceled;
    case RP_E_CONNECTION_LOST:
        return abi::Outcome::dropped;
    default:
        return abi::Outcome::other_error;
    }
}

} // namespace

Loan::Loan(File& file, rp_callback* on_recall, void* context) : file_{file}
{
    rp_task_init(&recall_, on_recall, context);
}

rp_status Loan::pin(std::span<const rp_afrds_range> ranges, uint64_t max_bytes, bool is_sink)
{
    for (const rp_afrds_range& range : ranges) {
        if (range.bytes == 0 || range.bytes > max_bytes || range.addr + range.bytes < range.addr)
            return RP_E_INVALID;
        max_bytes -= range.bytes;
    }
    RP_TRY(file_.system().pin(this, ranges.data(), static_cast<uint32_t>(ranges.size()), is_sink, &pages_, &pin_));
    unpin_ = file_.system().unpin;
    return RP_OK;
}

void Loan::unpin()
{
    if (unpin_ != nullptr)
        std::exchange(unpin_, nullptr)(pin_);
    rp_task_cancel(file_.loop(), &recall_);
}

void Loan::recall()
{
    is_recalled_.store(true);
    rp_loop_post(file_.loop(), &recall_);
}

rp_status Offer::make(File& file, const abi::RegionArgs& args, Offer*& offer)
{
    if (args.memory.bytes > abi::max_rdma_bytes)
        return RP_E_TOO_BIG;
    RP_TRY(make_loan(file, (args.flags & abi::flag_use_once) != 0, offer));
    const rp_status status = offer->pin({&args.memory, 1}, abi::max_rdma_bytes, true);
    if (status != RP_OK) {
        call_on(file.loop(), [offer] {
            offer->release();
            return RP_OK;
        });
    }
    return status;
}

Offer::Offer(File& file, bool is_for_one_use)
    : Loan{file, method<&Offer::on_recall>, this}, is_for_one_use_{is_for_one_use}
{
}

bool Offer::is_known_as(uint64_t cookie) const
{
    return region_ != nullptr && region_->cookie() == cookie;
}

bool Offer::is_spent() const
{
    return is_for_one_use_ && !is_released_ && region_ != nullptr && region_->is_released();
}

// The socket API has no way to ask for less access than all.
rp_status Offer::region(Region*& region)
{
    if (is_released_ || is_spent())
        return RP_E_INVALID;
    if (region_ == nullptr) {
        const rp_rds_region_options options{.size = sizeof options,
                                            .flags = RP_RDS_READ | RP_RDS_WRITE | RP_RDS_ATOMIC |
                                                     flag_if(is_for_one_use_, RP_RDS_USE_ONCE),
                                            .done = method<&Offer::on_done>,
                                            .context = this,
                                            .pages = &pages_};
        rp_rds_region* made = nullptr;
        RP_TRY(Region::make(*file_.socket(), &options, made));
        region_ = static_cast<Region*>(made);
    }
    region = region_;
    return region_->is_released() ? RP_E_AGAIN : RP_OK;
}

void Offer::release()
{
    is_released_ = true;
    if (region_ != nullptr)
        return region_->release(RP_OK);
    unpin();
    file_.retire(*this);
}

// Until the file lists it, it is still its maker's, who looks.
void Offer::on_recall()
{
    if (handle_ != 0)
        release();
}

void Offer::on_done(rp_status status)
{
    region_ = nullptr;
    File& file = file_;
    const bool is_lost = status != RP_OK && !is_released_;
    const bool is_over = is_released_ || is_for_one_use_;
    if (is_over)
        unpin();
    file.on_region_ended(is_lost);
    if (is_over)
        file.retire(*this);
}

rp_status Operation::make(File& file, const rp_afrds_control& control, bool reports_errors, Operation*& operation)
{
    const bool is_atomic = control.type >= abi::fetch_add && control.type <= abi::masked_compare_swap &&
                           file.system().abi == RP_AFRDS_LINUX;
    if (control.type != abi::rdma_args && !is_atomic)
        return RP_E_INVALID;
    RP_TRY(make_loan(file, reports_errors, operation));
    const rp_status status = is_atomic ? operation->load_atomic(control) : operation->load_transfer(control);
    if (status != RP_OK)
        std::exchange(operation, nullptr)->discard();
    return status;
}

Operation::Operation(File& file, bool reports_errors)
    : Loan{file, method<&Operation::on_recall>, this}, reports_errors_{reports_errors}
{
}

void Operation::discard()
{
    call_on(file_.loop(), [this] {
        unpin();
        file_.retire(*this, false);
        return RP_OK;
    });
}

void Operation::load_common(uint64_t cookie, uint64_t offset, uint64_t flags, uint64_t token)
{
    transfer_ = {.size = sizeof transfer_,
                 .flags = flag_if((flags & abi::flag_fence) != 0, RP_RDS_FENCE) |
                          flag_if((flags & abi::flag_silent) != 0, RP_RDS_SILENT),
                 .cookie = cookie,
                 .offset = offset,
                 .done = method<&Operation::on_done>,
                 .context = this,
                 .pages = &pages_};
    notice_.token = token;
    reports_success_ = (flags & abi::flag_notify) != 0;
}

rp_status Operation::load_transfer(const rp_afrds_control& control)
{
    abi::TransferArgs args;
    RP_TRY(abi::load(control.data, control.bytes, args));
    if (args.remote.bytes > abi::max_rdma_bytes || args.range_count > abi::max_ranges)
        return RP_E_TOO_BIG;
    if (args.range_count == 0)
        return RP_E_INVALID;
    const bool is_write = (args.flags & abi::flag_write) != 0;
    load_common(args.cookie, args.remote.addr, args.flags, args.token);
    transfer_.flags |= is_write ? RP_RDS_WRITE : RP_RDS_READ;

    Array<rp_afrds_range> ranges;
    RP_TRY(ranges.allocate(file_.loop(), args.range_count));
    if (!file_.system().copy_in(ranges.data(), args.ranges_addr, ranges.size() * sizeof(rp_afrds_range)))
        return RP_E_BAD_ADDRESS;
    return pin({ranges.data(), ranges.size()}, args.remote.bytes, !is_write);
}

// No provider has masked atomics, so a mask must be one that changes nothing.
rp_status Operation::load_atomic(const rp_afrds_control& control)
{
    abi::AtomicArgs args;
    RP_TRY(abi::load(control.data, control.bytes, args));
    if ((control.type == abi::masked_fetch_add && args.operands[1] != 0) ||
        (control.type == abi::masked_compare_swap && (args.operands[2] & args.operands[3]) != UINT64_MAX))
        return RP_E_UNSUPPORTED;
    if (args.local_addr % sizeof(uint64_t) != 0)
        return RP_E_BAD_ADDRESS;
    load_common(args.cookie, args.remote_addr, args.flags, args.token);
    if (control.type == abi::fetch_add || control.type == abi::masked_fetch_add) {
        transfer_.flags |= RP_RDS_FETCH_ADD;
        transfer_.operand = args.operands[0];
    } else {
        transfer_.flags |= RP_RDS_COMPARE_SWAP;
        transfer_.compare = args.operands[0];
        transfer_.operand = args.operands[1];
    }
    const rp_afrds_range result{args.local_addr, sizeof(uint64_t)};
    return pin({&result, 1}, sizeof(uint64_t), true);
}

rp_status Operation::transfer(const rp_rds_transfer*& transfer) const
{
    transfer = &transfer_;
    return is_recalled() ? RP_E_BAD_ADDRESS : RP_OK;
}

void Operation::on_recall()
{
    if (file_.socket() != nullptr)
        file_.socket()->cancel_transfer(this);
}

void Operation::on_done(rp_status status)
{
    unpin();
    notice_.outcome = outcome_of(status);
    file_.retire(*this, reports_success_ || (reports_errors_ && status != RP_OK));
}

} // namespace rp::rds
