include(simulator.cmake)
target_sources(${test} PRIVATE workspace.c)
target_link_options(${test} PRIVATE LINKER:--wrap=wb_unix_seconds)
