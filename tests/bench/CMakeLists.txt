# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The arithmetic behind the benchmarks' figures, and the one target that needs no clock. Nothing here is timed.
if(RDMAPORT_SANITIZE)
  return()
endif()
rdmaport_test(histogram_test histogram_test.cc)
rdmaport_test(allocation_test allocation_test.cc ${PROJECT_SOURCE_DIR}/bench/echoes.cc)
target_link_libraries(allocation_test PRIVATE block_protocol)
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
add_test(NAME bench_driver COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_driver.py)
set_tests_properties(bench_driver PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench)
