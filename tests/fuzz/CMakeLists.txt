# SPDX-License-Identifier: MIT OR GPL-2.0-only
set(targets rig.cc rig_provider.cc block.cc iwarp.cc nfs.cc p9.cc private_data.cc rds.cc rpc.cc)
list(APPEND targets bridge.cc ../../tools/bridge/framing.cc ../../tools/bridge/rpc_calls.cc)
if(RDMAPORT_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzzer ${targets} libfuzzer.cc)
  # The product's coverage steers the search, not that of the checks.
  target_compile_options(fuzzer PRIVATE -fno-sanitize=fuzzer-no-link)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzzer PRIVATE block_protocol rdmaport rdmaport_internal)
  rdmaport_unify(fuzzer)
else()
  rdmaport_test(fuzz_test ${targets} outage_test.cc quick_test.cc)
  target_link_libraries(fuzz_test PRIVATE block_protocol)
endif()
