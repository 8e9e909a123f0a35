/* Defines what the linker's --wrap=name puts in a function's place, and declares the real one. */
#ifndef WB_TESTS_WRAP_H
#define WB_TESTS_WRAP_H

#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

#endif
