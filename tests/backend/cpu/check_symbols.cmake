# cmake -DNM=... -DOBJECT=... -DPATH_NAME=... -P check_symbols.cmake
#
# Fails if the kernels of one instruction set define a function that other objects may define too.
# The linker could keep that copy, and a processor without those instructions would then run it.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECT}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "expected functions in ${OBJECT}, and found none")
endif()
list(FILTER functions EXCLUDE REGEX "7reprise3cpu[0-9]+${PATH_NAME}")
if(functions)
  message(FATAL_ERROR "compiled for ${PATH_NAME} but outside its namespace:${functions}")
endif()
