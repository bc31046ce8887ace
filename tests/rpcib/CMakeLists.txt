# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(rpcib_test
  ends.cc raw_peer.cc
  calls_test.cc client_wire_test.cc closing_test.cc mistakes_test.cc nfs_test.cc pages_test.cc recovery_test.cc
  reply_cache_test.cc resources_test.cc server_limits_test.cc server_wire_test.cc)
