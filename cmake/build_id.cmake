# cmake -DROOT=... -DTOOLS=... -DOUTPUT=... -P build_id.cmake
# Writes a header with a hash of the compilers and of every source that can change an answer. It
# covers the GPU modules' sources too, which a hash of the executable would miss.

file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/cmake/* ${ROOT}/engine/* ${ROOT}/kernels/*)
set(contents "${TOOLS}")
foreach(file IN LISTS files)
  file(SHA256 ${ROOT}/${file} hash)
  string(APPEND contents " ${file} ${hash}")
endforeach()
string(SHA256 id "${contents}")

# This leaves a file that would not change alone, so nothing is then compiled again.
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#pragma once

namespace reprise {
inline constexpr char kBuildId[] = "@id@";
}  // namespace reprise
]])
