# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Parsing the C++ library's and Boost's headers takes most of a build, so a folder's C++ is one translation unit.
# That is six times faster, and asks that names private to a file differ within its folder.
option(RDMAPORT_UNITY "Compile each folder's C++ as one translation unit" ON)

# Call it in the directory that made the target, once that has all its sources.
function(rdmaport_unify target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source ${sources})
    get_filename_component(folder ${source} ABSOLUTE)
    get_filename_component(folder ${folder} DIRECTORY)
    # The core's sub-folders are one unit, so that the data path is inlined across them. So are the small commands.
    if(folder MATCHES "/(core/[a-z]+|tools/(bench|common|demo|info|ping|serve))$")
      get_filename_component(folder ${folder} DIRECTORY)
    endif()
    get_filename_component(folder ${folder} NAME)
    # clang's analyzer looks into included sources only if the unit's name has this word.
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_UnifiedSource)
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RDMAPORT_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
