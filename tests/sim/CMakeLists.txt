# SPDX-License-Identifier: MIT OR GPL-2.0-only
file(GLOB sim_test_sources CONFIGURE_DEPENDS *.cc)
rdmaport_test(sim_test ${sim_test_sources})
target_link_libraries(sim_test PRIVATE contract_suites)
# The contract cases make their own loops, and contract_test.cc has them made on a simulated host.
target_link_options(sim_test PRIVATE LINKER:--wrap=rp_loop_create)

if(TARGET rdmaport_command AND NOT CMAKE_CROSSCOMPILING)
  find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
  add_test(NAME sim_command COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_sim.py)
  set_tests_properties(sim_command PROPERTIES TIMEOUT 900 ENVIRONMENT
    "RDMAPORT=$<TARGET_FILE:rdmaport_command>;DEPOSITS=$<TARGET_FILE:deposits>")
endif()
