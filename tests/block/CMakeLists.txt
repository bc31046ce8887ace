# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(block_test block_test.cc)
target_link_libraries(block_test PRIVATE block_protocol)
