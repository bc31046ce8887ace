# SPDX-License-Identifier: MIT OR GPL-2.0-only
include(${CMAKE_CURRENT_LIST_DIR}/rdmaport-targets.cmake)
if(NOT TARGET rdmaport::rdmaport)
  add_library(rdmaport::rdmaport ALIAS rdmaport::shared)
endif()
