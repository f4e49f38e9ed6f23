# The objects serve the library, and also the tests, which need its inner parts.
add_library(ar_kit OBJECT
  arena.c blame.c common.c connection.c connection_calls.c connection_state.c domain.c
  domain_calls.c fork.c handshake.c listener.c pairing.c pool.c port.c scm.c scm_state.c tcp.c)
include(channel/sources.cmake)
target_compile_options(ar_kit PRIVATE -fno-semantic-interposition)
target_link_libraries(ar_kit PUBLIC ibverbs Threads::Threads)

add_library(anyrdma SHARED $<TARGET_OBJECTS:ar_kit>)
set_target_properties(anyrdma PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libanyrdma.map)
target_link_libraries(anyrdma PRIVATE ibverbs Threads::Threads)
target_link_options(anyrdma PRIVATE LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libanyrdma.map)
