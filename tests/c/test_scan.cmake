target_link_options(test_scan PRIVATE LINKER:--wrap=madvise,--wrap=mmap,--wrap=getrusage)
