# SPDX-License-Identifier: MIT OR GPL-2.0-only
cmake_minimum_required(VERSION 3.25)
project(rdmaport VERSION 0.1.0 LANGUAGES C CXX)

option(RDMAPORT_TESTS "Build the tests (needs CppUTest)" ${PROJECT_IS_TOP_LEVEL})
option(RDMAPORT_TOOLS "Build the rdmaport command and the examples" ${PROJECT_IS_TOP_LEVEL})
set(RDMAPORT_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize= (address,undefined or thread)")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Boost 1.81 REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Unity.cmake)

# Both kernels build without strict aliasing, and the API's opaque fields rely on that.
add_compile_options(-Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers -fno-strict-aliasing)
# g++ takes a source file that is included in a unit for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
if(RDMAPORT_SANITIZE)
  add_compile_options(-fsanitize=${RDMAPORT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1)
  add_link_options(-fsanitize=${RDMAPORT_SANITIZE})
endif()

# Everything inside the project includes from the root; users see include/ alone.
add_library(rdmaport_internal INTERFACE)
target_include_directories(rdmaport_internal INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(rdmaport_internal INTERFACE BOOST_DISABLE_ASSERTS)
target_link_libraries(rdmaport_internal INTERFACE Boost::headers)

# Shared code: the same sources in a process and in both kernels.
file(GLOB RDMAPORT_SHARED_SOURCES CONFIGURE_DEPENDS core/*.cc cma/*.cc rpcib/*.cc rdsv3/*.cc p9/*.cc)
add_library(rdmaport_shared_code OBJECT ${RDMAPORT_SHARED_SOURCES})
target_compile_options(rdmaport_shared_code PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(rdmaport_shared_code PUBLIC rdmaport_internal)
rdmaport_unify(rdmaport_shared_code)

# The library for processes. Each provider's folder adds its sources to it.
file(GLOB posix_sources CONFIGURE_DEPENDS os/posix/*.c)
add_library(rdmaport STATIC ${posix_sources} $<TARGET_OBJECTS:rdmaport_shared_code>)
add_library(rdmaport::rdmaport ALIAS rdmaport)
target_include_directories(rdmaport PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rdmaport PRIVATE rdmaport_internal Threads::Threads)

if(RDMAPORT_TESTS)
  enable_testing()
endif()
include(cmake/KernelSubset.cmake)
add_subdirectory(iwarp)
add_subdirectory(linux/verbs)
add_subdirectory(linux/kernel)
add_subdirectory(illumos)
if(RDMAPORT_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(RDMAPORT_TESTS)
  add_subdirectory(tests)
endif()
