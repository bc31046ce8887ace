# SPDX-License-Identifier: MIT OR GPL-2.0-only
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
if(NOT RDMAPORT_SANITIZE)
  add_test(NAME docs COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_docs.py)
  set_tests_properties(docs PROPERTIES ENVIRONMENT "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
endif()
