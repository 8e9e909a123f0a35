# An ordinary native build, but for one instruction that Bochs gets wrong: see include/immintrin.h.
set(CMAKE_C_FLAGS_INIT "-isystem \"${CMAKE_CURRENT_LIST_DIR}/include\"")
