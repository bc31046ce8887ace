# SPDX-License-Identifier: MIT OR GPL-2.0-only
find_package(PkgConfig REQUIRED)
pkg_check_modules(CppUTest REQUIRED IMPORTED_TARGET cpputest)

# CppUTest's main, for any back end. Its leak detector is not thread safe, so LeakSanitizer does that job.
add_library(test_main STATIC support/main.cc)
target_compile_definitions(test_main PUBLIC CPPUTEST_MEM_LEAK_DETECTION_DISABLED)
# CHECK_EQUAL compares its first argument with itself, which clang dislikes of a string literal.
target_compile_options(test_main PUBLIC "$<$<CXX_COMPILER_ID:Clang>:-Wno-string-compare;-Wno-deprecated-array-compare>")
target_link_libraries(test_main PUBLIC rdmaport_internal PkgConfig::CppUTest Threads::Threads)

# rdmaport_test(NAME SOURCES...): a CppUTest program on the process library.
function(rdmaport_test name)
  add_executable(${name} ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE test_main rdmaport)
  rdmaport_unify(${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

# rdmaport_threaded(NAME): the test and program NAME also runs under TSan.
add_custom_target(threaded_tests)
function(rdmaport_threaded name)
  add_dependencies(threaded_tests ${name})
  set_property(TEST ${name} APPEND PROPERTY LABELS threaded)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
