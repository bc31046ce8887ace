# SPDX-License-Identifier: MIT OR GPL-2.0-only
# cmake -DNM=nm -DOBJECT=FILE -DIMPORTS=REGEX -P CheckSymbols.cmake
# Fails on an undefined symbol that neither IMPORTS nor both kernels supply, and on a mutable global.
set(supplied "mem(cpy|move|set|cmp)|__stack_chk_(fail|guard)|__x86_(indirect|return)_thunk.*")

execute_process(COMMAND ${NM} --demangle --format=sysv ${OBJECT} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]*\\|(\\*UND\\*|\\.t?data|\\.t?bss)[^\n]*" rows "${table}")
foreach(row IN LISTS rows)
  string(REGEX REPLACE " *\\|.*" "" symbol "${row}")
  if(NOT row MATCHES "UND\\*$")
    string(APPEND faults "\n  mutable global: ${symbol}")
  elseif(NOT symbol MATCHES "^(${IMPORTS}|${supplied})$")
    string(APPEND faults "\n  undefined symbol outside the seam: ${symbol}")
  endif()
endforeach()
if(faults)
  message(FATAL_ERROR "A kernel could not load ${OBJECT}:${faults}")
endif()
