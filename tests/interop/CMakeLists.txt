# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Its peers are rdma-core's example programs, so only the lab runs it (lab/scenarios/cma-interop.sh).
add_executable(interop_peer main.cc peer.cc)
target_link_libraries(interop_peer PRIVATE rdmaport rdmaport_internal)
rdmaport_kernel_subset(interop_peer SOURCES peer.cc)
