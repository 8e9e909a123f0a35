include(scenarios.cmake)
target_link_options(test_threads PRIVATE LINKER:--wrap=pthread_create)
