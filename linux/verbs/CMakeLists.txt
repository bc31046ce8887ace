# SPDX-License-Identifier: MIT OR GPL-2.0-only
option(RDMAPORT_VERBS "Build the rdma-core provider, if libibverbs and librdmacm are found" ON)
if(NOT RDMAPORT_VERBS)
  return()
endif()

find_library(IBVERBS_LIBRARY ibverbs)
find_library(RDMACM_LIBRARY rdmacm)
find_path(RDMACM_INCLUDE_DIR rdma/rdma_cma.h)
if(NOT (IBVERBS_LIBRARY AND RDMACM_LIBRARY AND RDMACM_INCLUDE_DIR))
  message(STATUS "Building without the verbs provider: it needs libibverbs-dev and librdmacm-dev")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c ../common/*.c)
target_sources(rdmaport PRIVATE ${sources})
target_compile_definitions(rdmaport PRIVATE RP_HAVE_VERBS)
target_include_directories(rdmaport SYSTEM PRIVATE ${RDMACM_INCLUDE_DIR})
target_link_libraries(rdmaport PRIVATE ${RDMACM_LIBRARY} ${IBVERBS_LIBRARY})
