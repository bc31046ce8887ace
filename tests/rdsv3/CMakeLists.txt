# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(rds_test socket_test.cc recovery_test.cc rdma_test.cc scripted_peer.cc wire_test.cc)
