// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A program's pinned memory: an Offer is its side of a Region, and an Operation its side of a Transfer.
// Each is made on the program's thread, and given back on the loop, once no device can touch it.
#pragma once

#include "core/util/containers.h"
#include "rdmaport/rds.h"
#include "rdsv3/afrds_abi.h"

#include <atomic>

struct rp_afrds_loan {};

namespace rp::rds {

class File;
class Region;

class Loan : public rp_afrds_loan, Pinned {
public:
    // Any context.
    void recall();
    bool is_recalled() const { return is_recalled_.load(); }

protected:
    Loan(File& file, rp_callback* on_recall, void* context);
    [[nodiscard]] rp_status pin(std::span<const rp_afrds_range> ranges, uint64_t max_bytes, bool is_sink);
    void unpin();

    File& file_;
    rp_pages pages_{};

private:
    void (*unpin_)(void*) = nullptr; // null unless pinned; the host may go first
    void* pin_ = nullptr;
    rp_task recall_;
    std::atomic<bool> is_recalled_{false};
};

// It gets a region when it is offered. Unless it is for one use, it outlives that region's connection.
class Offer : public Loan, public TreeHook<> {
    uint64_t handle_ = 0; // 0 until the file lists it

public:
    using Index = Tree<Offer, &Offer::handle_>;

    [[nodiscard]] static rp_status make(File& file, const abi::RegionArgs& args, Offer*& offer);
    Offer(File& file, bool is_for_one_use);

    // The rest is on the loop.
    uint64_t handle() const { return handle_; }
    void set_handle(uint64_t handle) { handle_ = handle; }
    bool is_known_as(uint64_t cookie) const;
    // Its one use is over.
    bool is_spent() const;
    // Finds or makes it. RP_E_AGAIN while the last is ending.
    [[nodiscard]] rp_status region(Region*& region);
    // Retires it, now or when its region has ended.
    void release();

private:
    void on_recall();
    void on_done(rp_status status);

    Region* region_ = nullptr;
    const bool is_for_one_use_;
    bool is_released_ = false;
};

class Operation : public Loan, public ListHook<> {
public:
    [[nodiscard]] static rp_status make(File& file, const rp_afrds_control& control, bool reports_errors,
                                        Operation*& operation);
    Operation(File& file, bool reports_errors);
    // Its datagram has something to say, which RDS_RDMA_SILENT does not suppress.
    void break_silence() { transfer_.flags &= ~uint32_t{RP_RDS_SILENT}; }
    // On the program's thread, if its datagram was not queued.
    void discard();

    // On the loop.
    [[nodiscard]] rp_status transfer(const rp_rds_transfer*& transfer) const;
    const abi::Notice& notice() const { return notice_; }

private:
    rp_status load_transfer(const rp_afrds_control& control);
    rp_status load_atomic(const rp_afrds_control& control);
    void load_common(uint64_t cookie, uint64_t offset, uint64_t flags, uint64_t token);
    void on_recall();
    void on_done(rp_status status);

    rp_rds_transfer transfer_{};
    abi::Notice notice_{};
    const bool reports_errors_;
    bool reports_success_ = false;
};

} // namespace rp::rds
