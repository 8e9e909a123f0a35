target_sources(test_names PRIVATE workspace.c)
target_compile_definitions(test_names PRIVATE LLAMA="${PROJECT_SOURCE_DIR}/tests/fixtures/llama-v1.hk")
