# cmake -DGLSLC=... -DOPTIONS=... -DSOURCE=... -DOUTPUT=... -P compile_shader.cmake
# Compiles a shader to the words of an array's initializer.
#
# glslc marks the sums and products of a `precise` value NoContraction, but not its calls of fma,
# which a driver could then split or regroup differently in two shaders. So this script marks every
# fma.
#
# With cooperative matrices, glslc also makes each access to shared memory coherent by itself, and
# Mesa then waits for every one. fragments.glsl leaves that to the barriers, so this script removes
# those marks.

set(glslc ${GLSLC} -Werror --target-env=vulkan1.1)
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
  ${glslc} ${OPTIONS} -S -MD -MT ${OUTPUT} -MF ${OUTPUT}.d ${SOURCE} -o ${OUTPUT}.spvasm)

file(READ ${OUTPUT}.spvasm text)
string(REGEX REPLACE "MakePointer[A-Za-z]+\\|NonPrivatePointer %[a-z0-9_]+" "NonPrivatePointer"
       text "${text}")
string(REGEX MATCHALL "%[0-9]+ = OpExtInst [^ ]+ [^ ]+ Fma " calls "${text}")
list(TRANSFORM calls REPLACE "^(%[0-9]+) .*" "OpDecorate \\1 NoContraction\n")
string(FIND "${text}" "OpDecorate" decorations)
string(SUBSTRING "${text}" 0 ${decorations} before)
string(SUBSTRING "${text}" ${decorations} -1 after)
file(WRITE ${OUTPUT}.spvasm "${before}" ${calls} "${after}")

execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${glslc} -mfmt=c ${OUTPUT}.spvasm -o ${OUTPUT})

file(READ ${OUTPUT} words)
# Whatever the target, glslc's assembler writes version 1.0 after the magic number. The code is 1.3.
string(REPLACE "{0x07230203,0x00010000," "{0x07230203,0x00010300," words "${words}")
file(WRITE ${OUTPUT} "${words}")
