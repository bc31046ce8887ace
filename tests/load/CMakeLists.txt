# SPDX-License-Identifier: MIT OR GPL-2.0-only
rdmaport_test(allocation_test allocation_test.cc echoes.cc)

# For bench/instructions.py and bench/growth.py.
add_executable(rdmaport-load EXCLUDE_FROM_ALL main.cc echoes.cc)
target_link_libraries(rdmaport-load PRIVATE rdmaport rdmaport_internal)
rdmaport_unify(rdmaport-load)
