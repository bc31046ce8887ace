// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/tables.h"

namespace rp::run {

using shm::Fault;

Fault Tables::check(const KeyUse& use, uint64_t& address) const
{
    using enum KeyRecord::State;
    const KeyRecord& record = record_of(use.key);
    if (record.state == unused)
        return Fault::unknown_key;
    if (record.key != use.key)
        return use.key != 0 && use.key == record.former_key ? Fault::invalidated_key : Fault::unknown_key;
    if (record.state == ended)
        return Fault::deregistered_key;
    if (record.state == unbound_window)
        return Fault::invalidated_key;
    if (record.domain != use.domain || (record.qp_number != 0 && record.qp_number != use.qp_number))
        return Fault::foreign_key;
    if ((record.access & use.access) != use.access || (record.state == window && use.access <= local_write))
        return Fault::key_access;
    const uint64_t offset = use.first - record.first;
    if (offset > record.bytes || use.bytes > record.bytes - offset)
        return Fault::out_of_bounds;
    address = record.address + offset;
    return Fault::none;
}

} // namespace rp::run
