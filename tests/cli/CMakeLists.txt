# SPDX-License-Identifier: MIT OR GPL-2.0-only
if(NOT TARGET rdmaport_command)
  return()
endif()
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

set(command $<TARGET_FILE:rdmaport_command>)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  file(GENERATE OUTPUT emulated-rdmaport CONTENT "#!/bin/sh\nexec ${emulator} '${command}' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  set(command ${CMAKE_CURRENT_BINARY_DIR}/emulated-rdmaport)
endif()

# Each test_NAME.py is the test cli_NAME. One whose every case was skipped exits with 77.
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  string(REGEX REPLACE "^test_" "cli_" name ${name})
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -B ${script})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77 ENVIRONMENT
    "RDMAPORT=${command};RDMAPORT_SANITIZE=${RDMAPORT_SANITIZE}")
endforeach()

add_dependencies(threaded_tests rdmaport_command)
set_property(TEST cli_bridge_threads APPEND PROPERTY LABELS threaded)
