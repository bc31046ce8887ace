# SPDX-License-Identifier: MIT OR GPL-2.0-only
set(RDMAPORT_KDIR /lib/modules/${CMAKE_HOST_SYSTEM_VERSION}/build CACHE PATH "Linux headers for the kernel modules")

# kbuild compiles everything again, with the kernel's flags. Neither target is part of `all`.
list(JOIN CMAKE_CXX_COMPILER_LAUNCHER " " launcher)
set(kbuild make -C ${CMAKE_CURRENT_SOURCE_DIR} KDIR=${RDMAPORT_KDIR} O=${PROJECT_BINARY_DIR}/kernel
           "CXX=${launcher} ${CMAKE_CXX_COMPILER}")
add_custom_target(kernel_module COMMAND ${kbuild} modules USES_TERMINAL VERBATIM)
add_custom_target(kernel_tests COMMAND ${kbuild} tests USES_TERMINAL VERBATIM)
add_dependencies(kernel_tests kernel_module)
