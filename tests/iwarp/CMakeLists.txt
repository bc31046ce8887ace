# SPDX-License-Identifier: MIT OR GPL-2.0-only
add_library(iwarp_script STATIC peer.cc script.cc)
target_compile_options(iwarp_script PRIVATE -O1)
target_link_libraries(iwarp_script PUBLIC test_main)

rdmaport_test(iwarp_engine_test atomics_test.cc crc_test.cc stream_test.cc)
target_link_libraries(iwarp_engine_test PRIVATE iwarp_script)

rdmaport_test(iwarp_socket_test closing_test.cc handshake_test.cc listener_test.cc liveness_test.cc
  polling_test.cc transfer_test.cc)
target_link_libraries(iwarp_socket_test PRIVATE iwarp_script)

rdmaport_test(iwarp_offender offender.cc ../contract/target.cc)
target_link_libraries(iwarp_offender PRIVATE iwarp_script)
