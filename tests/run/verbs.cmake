# SPDX-License-Identifier: MIT OR GPL-2.0-only
if(TARGET run_device AND NOT CMAKE_CROSSCOMPILING)
  rdmaport_test(run_gate_test gate_test.cc ${PROJECT_SOURCE_DIR}/linux/run/gate.cc)
endif()

# test_verbs.py and test_faults.py run it.
if(TARGET rdmaport_run AND RDMAPORT_VERBS_LIBRARIES)
  add_executable(run_verbs_test faults_test.cc findings_test.cc queues_test.cc)
  target_compile_options(run_verbs_test PRIVATE -O0)
  target_link_libraries(run_verbs_test PRIVATE test_main ${RDMAPORT_VERBS_LIBRARIES})
  rdmaport_unify(run_verbs_test)
endif()
