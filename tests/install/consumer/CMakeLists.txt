# Somebody else's project. It fetches anyrdma if given REPOSITORY, and else finds it installed.
cmake_minimum_required(VERSION 3.21)
project(consumer C)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(anyrdma GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(anyrdma)
else()
  find_package(anyrdma 0.1 REQUIRED)
endif()

add_executable(consumer consumer.c)
target_link_libraries(consumer PRIVATE anyrdma::anyrdma)

enable_testing()
add_test(NAME consumer COMMAND anyrdma::cli run -- $<TARGET_FILE:consumer>)
