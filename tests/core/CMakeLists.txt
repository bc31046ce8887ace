# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(core_test address_test.cc context_test.cc entry_test.cc fork_test.cc loop_test.cc protocol_test.cc
  pages_test.cc sized_test.cc spin_test.cc waiting_test.cc xdr_test.cc)
rdmaport_threaded(core_test)

# Each planted fault must stop the kernel-subset check, with the message that names it.
function(subset_refuses fault message)
  set(name subset_refuses_${fault})
  rdmaport_kernel_subset(${name} ON_DEMAND SOURCES planted/${fault}.cc)
  foreach(kernel linux illumos)
    add_test(NAME ${name}_${kernel} COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target ${name}_${kernel})
    set_tests_properties(${name}_${kernel} PROPERTIES PASS_REGULAR_EXPRESSION ${message} RESOURCE_LOCK build_tree)
  endforeach()
endfunction()

if(RDMAPORT_KERNEL_SUBSET_POSSIBLE)
  subset_refuses(library_call "outside the seam: malloc")
  subset_refuses(static_constructor "static constructors are not allowed")
  subset_refuses(large_frame "frame size of [0-9]+ bytes is larger than 1024")
  subset_refuses(mutable_global "mutable global: calls")
endif()
