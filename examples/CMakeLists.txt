# SPDX-License-Identifier: MIT OR GPL-2.0-only
add_executable(adder adder.c adder_process.c)
target_link_libraries(adder PRIVATE rdmaport::rdmaport)
add_executable(loopback_example loopback/loopback.c)
target_link_libraries(loopback_example PRIVATE rdmaport::shared)

if(RDMAPORT_TESTS)
  add_test(NAME example_loopback COMMAND loopback_example)
  add_test(NAME example_adder COMMAND adder 127.0.0.1 iwarp)
  add_test(NAME example_adder_names_a_failure COMMAND adder 203.0.113.1 iwarp)
  set_tests_properties(example_adder_names_a_failure PROPERTIES PASS_REGULAR_EXPRESSION "address")
  set_tests_properties(example_adder example_adder_names_a_failure example_loopback PROPERTIES TIMEOUT 120)
endif()
