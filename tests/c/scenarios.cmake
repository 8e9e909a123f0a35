target_sources(${test} PRIVATE scenarios.c workspace.c)
target_link_options(${test} PRIVATE LINKER:--wrap=wb_unix_seconds)
target_compile_definitions(${test} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures/")
