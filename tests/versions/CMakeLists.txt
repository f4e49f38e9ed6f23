add_library(later_preload SHARED later.c $<TARGET_OBJECTS:anyrdma_preload>)
foreach(property LINK_LIBRARIES LINK_OPTIONS)
  get_target_property(value anyrdma_preload ${property})
  set_target_properties(later_preload PROPERTIES ${property} "${value}")
endforeach()
set_target_properties(later_preload PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(later_preload anyrdma_preload)

anyrdma_add_python_tests(versions test_versions.py LABELS nosan)
