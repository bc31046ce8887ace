# SPDX-License-Identifier: MIT OR GPL-2.0-only
option(RDMAPORT_COVERAGE "Count the lines and branches of shared code that run (./run coverage)" OFF)
if(RDMAPORT_COVERAGE)
  target_compile_options(rdmaport_shared_code PRIVATE -O0 --coverage -fprofile-update=atomic)
endif()
