include(scenarios.cmake)
include(simulator.cmake)
target_link_options(test_api PRIVATE
  LINKER:--wrap=wb_arena_alloc,--wrap=wb_arena_copy,--wrap=wb_arena_printf)
