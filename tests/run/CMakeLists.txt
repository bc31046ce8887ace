# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libibverbs's macro ibv_reg_mr mixes two enumerations.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-enum-enum-conversion>)
file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part ${parts})
  include(${part})
endforeach()

# The library is not built with sanitizers, and an emulator does not follow exec.
if(NOT TARGET rdmaport_command OR NOT TARGET rdmaport_run OR CMAKE_CROSSCOMPILING)
  return()
endif()
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

# It needs a device: test_device.py gives it ours, and lab/scenarios/run-device.sh gives it rxe.
if(RDMAPORT_VERBS_LIBRARIES)
  add_executable(device_test cm_test.cc process_test.cc)
  target_compile_options(device_test PRIVATE -O0)
  target_link_libraries(device_test PRIVATE test_main ${RDMAPORT_VERBS_LIBRARIES})
  rdmaport_unify(device_test)
endif()

# Each test_NAME.py is the test run_NAME. One whose every case was skipped exits with 77.
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  string(REGEX REPLACE "^test_" "run_" name ${name})
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -B ${script})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77 ENVIRONMENT
    "RDMAPORT=$<TARGET_FILE:rdmaport_command>;CC=${CMAKE_C_COMPILER}")
endforeach()
