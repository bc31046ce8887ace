// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the rdma_cm device needs of the verbs device. Under the lock, which flushes the node before it is dropped.
#pragma once

#include "linux/run/settings.h"
#include "soft/shm/node.h"

namespace rp::run {

// Both are there from before the first file is opened until the process ends. A child of fork gets new ones.
shm::Node& node();
const Settings& settings();

// By the fault of that name. It does not come back.
bool is_device_removed();

// Both do nothing unless the number is that of a queue pair of this process. See shm::QueuePair::pin.
void pin_queue_pair(uint32_t qp_number, shm::Link& link);
// Puts it in the error state. Not from a callback of the queue pair's own.
void stop_queue_pair(uint32_t qp_number);

} // namespace rp::run
