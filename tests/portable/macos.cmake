# Cross-compiles for macOS with zig, which brings the system's headers and its list of symbols.
# Set ZIG to the program, and CMAKE_SYSTEM_PROCESSOR to aarch64 or x86_64.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG CMAKE_SYSTEM_PROCESSOR)
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 20)
set(CMAKE_C_COMPILER ${ZIG} cc -target ${CMAKE_SYSTEM_PROCESSOR}-macos.11.0)
set(CMAKE_C_ARCHIVE_CREATE "${ZIG} ar qcs <TARGET> <OBJECTS>")
set(CMAKE_C_ARCHIVE_FINISH "")
set(CMAKE_INSTALL_NAME_TOOL false) # CMake insists on one, though only installing uses it
# Without optimisation, zig would add debugging information and a sanitizer.
set(CMAKE_C_FLAGS_INIT "-g0 -fno-sanitize=undefined")
# zig makes no bundles. A dynamic library loads in the same way.
set(CMAKE_MODULE_LINKER_FLAGS_INIT -shared)

# Debian's luaconf.h includes this, for the sake of a path.
file(WRITE ${CMAKE_BINARY_DIR}/include/lua5.4-deb-multiarch.h "")
include_directories(SYSTEM ${CMAKE_BINARY_DIR}/include)

# zig has the header of the system's libiconv, but not its list of symbols.
file(WRITE ${CMAKE_BINARY_DIR}/system/libiconv.tbd [[
--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: '/usr/lib/libiconv.2.dylib'
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ _iconv, _iconv_close, _iconv_open ]
...
]])
link_directories(${CMAKE_BINARY_DIR}/system)
