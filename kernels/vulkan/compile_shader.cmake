# cmake -DGLSLC=... -DROOT=... -DSOURCE=... -DOUTPUT=... -P compile_shader.cmake
# Compiles a shader to the words of an array's initializer.
#
# glslc marks the sums and products of a `precise` value NoContraction, but not its calls of fma,
# which a driver could then split or regroup differently in two shaders. So this script marks every
# fma.

set(glslc ${GLSLC} -Werror)
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
  ${glslc} -I${ROOT} -S -MD -MT ${OUTPUT} -MF ${OUTPUT}.d ${SOURCE} -o ${OUTPUT}.spvasm)

file(READ ${OUTPUT}.spvasm text)
string(REGEX MATCHALL "%[0-9]+ = OpExtInst [^ ]+ [^ ]+ Fma " calls "${text}")
list(TRANSFORM calls REPLACE "^(%[0-9]+) .*" "OpDecorate \\1 NoContraction\n")
string(FIND "${text}" "OpDecorate" decorations)
string(SUBSTRING "${text}" 0 ${decorations} before)
string(SUBSTRING "${text}" ${decorations} -1 after)
file(WRITE ${OUTPUT}.spvasm "${before}" ${calls} "${after}")

execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${glslc} -mfmt=c ${OUTPUT}.spvasm -o ${OUTPUT})
