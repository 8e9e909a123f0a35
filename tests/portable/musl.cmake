# Builds against musl, with Debian's musl-tools.
set(CMAKE_C_COMPILER musl-gcc)

# The programs load Debian's libzstd, from a folder that has none of glibc's libraries.
file(GLOB zstd /usr/lib/*/libzstd.so.1)
list(GET zstd 0 zstd)
file(CREATE_LINK ${zstd} ${CMAKE_BINARY_DIR}/libzstd.so.1 SYMBOLIC)
set(CMAKE_BUILD_RPATH ${CMAKE_BINARY_DIR})
set(CMAKE_EXE_LINKER_FLAGS_INIT "-rdynamic \"${CMAKE_CURRENT_LIST_DIR}/fprintf_chk.c\"")
