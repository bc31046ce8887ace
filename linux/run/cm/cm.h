// SPDX-License-Identifier: MIT OR GPL-2.0-only
// /dev/infiniband/rdma_cm: the commands of <rdma/rdma_user_cm.h>, on the fabric's ports and connections.
//
// commands.cc checks each command and finds its id. The id (id.h) does the work, and queues events (events.h) on the
// descriptor that it belongs to. All of it runs under the lock, in the program's write() or in a callback of the
// node's.
#pragma once

#include "linux/run/file.h"

namespace rp::run {

std::shared_ptr<EventFile> make_cm_file();
// Once is_device_removed() says so. Not from a callback of the node's.
void cm_remove_device();
// In a child of fork: the ids that there are stay the parent's.
void cm_forget();

} // namespace rp::run
