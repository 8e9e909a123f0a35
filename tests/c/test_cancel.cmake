include(scenarios.cmake)
