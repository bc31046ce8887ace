# SPDX-License-Identifier: MIT OR GPL-2.0-only
# A script: folds ARCHIVE into the object OUTPUT, in which only the API is global. It needs LINKER, NM and OBJCOPY.
function(tool)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE said COMMAND_ERROR_IS_FATAL ANY)
  set(said "${said}" PARENT_SCOPE)
endfunction()

set(open ${OUTPUT}.open)
tool(${LINKER} -r -o ${open} --whole-archive ${ARCHIVE})

# g++ makes the statics of inline functions "unique", and objcopy can make those local only by way of weak.
tool(${NM} --defined-only ${open})
string(REGEX MATCHALL " u [^\n]+" unique "${said}")
list(TRANSFORM unique REPLACE "^ u " "--weaken-symbol=")
tool(${OBJCOPY} ${unique} ${open})

# Without its group, an inline function of ours is never discarded in favour of the user's copy.
# All the USDT probes of a program must name one base, its own and ours alike, so that weak symbol stays.
tool(${OBJCOPY} --remove-section=.group --wildcard --keep-global-symbol=rp_* --keep-global-symbol=_.stapsdt.base
     ${open} ${OUTPUT})
