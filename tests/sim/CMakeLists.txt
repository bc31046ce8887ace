# SPDX-License-Identifier: MIT OR GPL-2.0-only
file(GLOB sim_test_sources CONFIGURE_DEPENDS *.cc)
rdmaport_test(sim_test ${sim_test_sources})
target_link_libraries(sim_test PRIVATE contract_suites)
# The contract cases make their own loops, and contract_test.cc has them made on a simulated host.
target_link_options(sim_test PRIVATE LINKER:--wrap=rp_loop_create)
