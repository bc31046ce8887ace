# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(owned_test owned_test.cc)

# It installs this build, and compiles programs against it with no flag of ours.
if(RDMAPORT_INSTALL AND RDMAPORT_TOOLS AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT RDMAPORT_SANITIZE
   AND NOT CMAKE_CROSSCOMPILING)
  find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
  add_test(NAME install COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_install.py -v)
  set_tests_properties(install PROPERTIES TIMEOUT 900 RESOURCE_LOCK build_tree ENVIRONMENT
    "RDMAPORT_BUILD=${PROJECT_BINARY_DIR};CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
endif()
