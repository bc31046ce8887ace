# SPDX-License-Identifier: MIT OR GPL-2.0-only
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT RDMAPORT_SANITIZE)
  add_test(NAME module_mismatch COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mismatch)
  set_tests_properties(module_mismatch PROPERTIES SKIP_RETURN_CODE 77)
endif()
