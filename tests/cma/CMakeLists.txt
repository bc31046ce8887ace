# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(cma_test scripted_provider.cc states_test.cc lifecycle_test.cc queue_pair_test.cc datagram_test.cc
  hardship_test.cc keys_test.cc)
rdmaport_threaded(cma_test)
rdmaport_test(dial_test dial_test.cc)
target_link_libraries(dial_test PRIVATE rdmaport_echo)
rdmaport_threaded(dial_test)
