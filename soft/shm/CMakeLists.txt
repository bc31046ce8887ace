# SPDX-License-Identifier: MIT OR GPL-2.0-only
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

# The model stands alone, since linux/run has it without the rest of the library.
file(GLOB model_sources CONFIGURE_DEPENDS *.cc)
file(GLOB provider_sources CONFIGURE_DEPENDS provider/*.cc)
add_library(shm_model OBJECT ${model_sources})
add_library(shm_provider OBJECT ${provider_sources})
foreach(target shm_model shm_provider)
  target_compile_options(${target} PRIVATE -fno-exceptions)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    target_compile_options(${target} PRIVATE -mprfchw) # prefetches for writing; older CPUs ignore them
  endif()
  target_link_libraries(${target} PUBLIC rdmaport_internal)
  rdmaport_unify(${target})
  target_sources(rdmaport PRIVATE $<TARGET_OBJECTS:${target}>)
endforeach()
# The fences order two processes, or two mappings, and ThreadSanitizer follows neither.
if(RDMAPORT_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(shm_model PRIVATE -Wno-tsan)
endif()
target_compile_definitions(rdmaport PRIVATE RP_HAVE_SHM)
