# SPDX-License-Identifier: MIT OR GPL-2.0-only
add_library(block_protocol OBJECT initiator.c target.c ramdisk.c blocking.c)
target_include_directories(block_protocol PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_executable(block process.c)
target_link_libraries(block PRIVATE block_protocol rdmaport::rdmaport)

if(RDMAPORT_TESTS)
  add_test(NAME example_block COMMAND block 127.0.0.1 iwarp)
  set_tests_properties(example_block PROPERTIES TIMEOUT 120)
  if(TARGET shm_model)
    add_test(NAME example_block_shm COMMAND block 127.0.0.1 shm)
    set_tests_properties(example_block_shm PROPERTIES TIMEOUT 120)
  endif()
endif()
