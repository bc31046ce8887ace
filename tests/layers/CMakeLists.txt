# SPDX-License-Identifier: MIT OR GPL-2.0-only
# cmake/CheckLayers.cmake on tiny trees. Each planted fault must stop it, with the message that names the fault.

# layers_say(NAME MESSAGE [FILE TEXT]...). An empty MESSAGE means that the tree is sound.
function(layers_say name message)
  set(tree ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(REMOVE_RECURSE ${tree})
  foreach(at RANGE 3 ${ARGC} 2)
    math(EXPR before "${at} - 1")
    file(WRITE ${tree}/${ARGV${before}} "${ARGV${at}}\n")
  endforeach()
  add_test(NAME layers_${name} COMMAND ${CMAKE_COMMAND} -DROOT=${tree} -P ${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake)
  if(message)
    set_tests_properties(layers_${name} PROPERTIES PASS_REGULAR_EXPRESSION "CMake Error.*${message}")
  endif()
endfunction()

layers_say(pass_a_sound_tree ""
  core/util/list.h "// RPC may be mentioned.\nconst char* text = \"rds\";"
  rpcib/link.cc [[#include "core/util/list.h"]]
  os/posix/all.h "void low(void);\nvoid high(void);"
  os/posix/low.c "#include \"all.h\"\nstatic void same(void) {}\n/* for high() */\nvoid low(void)\n{\n    same();\n}"
  os/posix/high.c "#include \"all.h\"\nstatic void same(void) {}\nvoid high(void)\n{\n    low();\n    same();\n}")

layers_say(refuse_an_upward_include "core/loop/loop.cc includes cma/id.h"
  cma/id.h "" core/loop/loop.cc [[#include "cma/id.h"]])
layers_say(refuse_a_relative_include "os/posix/env.c includes core/util/list.h"
  core/util/list.h "" os/posix/env.c [[#include "../../core/util/list.h"]])
layers_say(refuse_a_protocol_in_the_core "p9/session.cc includes core/loop/loop.h"
  core/loop/loop.h "" p9/session.cc [[#include <core/loop/loop.h>]])
layers_say(refuse_a_protocol_in_another "rdsv3/peer.cc includes rpcib/link.h"
  rpcib/link.h "" rdsv3/peer.cc [[#include "rpcib/link.h"]])
layers_say(refuse_a_provider_that_knows_a_protocol "soft/sim/host.cc includes include/rdmaport/rds.h, a protocol"
  include/rdmaport/rds.h "" soft/sim/host.cc [[#include "rdmaport/rds.h"]])
layers_say(refuse_a_core_that_names_a_protocol "core/loop/loop.h names a protocol: rpc_calls"
  core/loop/loop.h "int count_rpc_calls;")
layers_say(refuse_a_folder_with_no_layer "soft/new/device.c is in no layer" soft/new/device.c "")

layers_say(refuse_a_circle_of_headers "a circle:.*core/loop/b.h includes core/loop/a.h"
  core/loop/a.h [[#include "core/loop/b.h"]] core/loop/b.h [[#include "core/loop/a.h"]])
layers_say(refuse_a_circle_of_classes "a circle:.*cma/b.cc includes cma/a.h"
  cma/a.h "" cma/b.h "" cma/a.cc [[#include "cma/b.h"]] cma/b.cc [[#include "cma/a.h"]])
layers_say(refuse_a_circle_of_calls "a circle:.*os/posix/b.c names first of os/posix/a.c"
  os/posix/a.c "struct pair*\nfirst(int count)\n{\n    return second();\n}"
  os/posix/b.c "struct pair* second(void)\n{\n    return first(1);\n}")
layers_say(refuse_a_circle_through_a_table "a circle:.*os/posix/b.c names table of os/posix/a.c"
  os/posix/a.c "const struct ops table[] = {{.run = second}};"
  os/posix/b.c "void second(void)\n{\n    use(table);\n}")
layers_say(refuse_a_circle_through_an_inline "a circle:.*os/posix/all.h names first of os/posix/a.c"
  os/posix/all.h "static inline void helper(void) { first(); }"
  os/posix/a.c "#include \"os/posix/all.h\"\nvoid first(void) {}")
