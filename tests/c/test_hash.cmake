# The test hides optional instructions, to reach the code for processors without them.
target_link_options(test_hash PRIVATE -Wl,--wrap=wb_cpu_has)
