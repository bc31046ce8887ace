# SPDX-License-Identifier: MIT OR GPL-2.0-only
file(GLOB contract_sources CONFIGURE_DEPENDS *.cc ${PROJECT_SOURCE_DIR}/echo/*.cc)
add_library(contract_suites OBJECT ${contract_sources})
target_compile_options(contract_suites PRIVATE -fno-exceptions -fno-rtti -O1)
target_link_libraries(contract_suites PUBLIC rdmaport_internal)
rdmaport_unify(contract_suites)
rdmaport_kernel_subset(contract_suites EXPORTS "contract_*" "echo_*" SOURCES ${contract_sources})

add_executable(rdmaport-contract process/main.cc)
target_link_libraries(rdmaport-contract PRIVATE contract_suites rdmaport)

rdmaport_test(contract_test process/contract_test.cc)
target_link_libraries(contract_test PRIVATE contract_suites)
rdmaport_threaded(contract_test)
