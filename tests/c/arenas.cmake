target_sources(${test} PRIVATE arenas.c)
target_link_options(${test} PRIVATE
  LINKER:--wrap=wb_arena_alloc,--wrap=wb_arena_copy,--wrap=wb_arena_printf)
