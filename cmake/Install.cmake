# What is installed besides each folder's own programs, and the packages made of it all.
# Every path is relative to another, so that an installation can be moved.

include(CMakePackageConfigHelpers)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/anyrdma)

add_executable(anyrdma::cli ALIAS anyrdma_cli)
set_target_properties(anyrdma_cli PROPERTIES EXPORT_NAME cli)
install(TARGETS anyrdma_cli EXPORT anyrdma)

add_library(anyrdma::anyrdma ALIAS anyrdma)
target_include_directories(anyrdma INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(anyrdma INTERFACE ibverbs)
install(TARGETS anyrdma EXPORT anyrdma INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/anyrdma TYPE INCLUDE)

install(EXPORT anyrdma NAMESPACE anyrdma:: FILE anyrdma-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(anyrdma-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/anyrdma-config-version.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
                                        ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(run_path "")
configure_file(packaging/anyrdma.pc.in pkgconfig/system/anyrdma.pc @ONLY)
set(run_path " -Wl,-rpath,\${libdir}")
configure_file(packaging/anyrdma.pc.in pkgconfig/private/anyrdma.pc @ONLY)
configure_file(cmake/InstallPkgConfig.cmake.in InstallPkgConfig.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/InstallPkgConfig.cmake)

install(FILES packaging/completion.bash RENAME anyrdma
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES LICENSE RENAME copyright TYPE DOC)
install(FILES README.md SECURITY.md TYPE DOC OPTIONAL)
install(DIRECTORY docs examples TYPE DOC)
install(FILES packaging/anyrdma-proxy.service packaging/proxy.conf
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

# The man pages come from the help of the command itself, which a cross build cannot run.
if(NOT CMAKE_CROSSCOMPILING)
  install(CODE "
    get_filename_component(folder \"${CMAKE_INSTALL_MANDIR}/man1\" ABSOLUTE
                           BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
    execute_process(COMMAND \"${PROJECT_SOURCE_DIR}/packaging/make-man-pages.sh\"
                            \"$<TARGET_FILE:anyrdma_cli>\" \"\$ENV{DESTDIR}\${folder}\"
                    COMMAND_ERROR_IS_FATAL ANY)")
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_CONTACT "the anyrdma authors")
  set(CPACK_PACKAGE_DESCRIPTION
      "Runs unmodified libibverbs and librdmacm programs with no adapter, kernel\n"
      "module or root, and comes with a kit for writing such programs.")
  string(REPLACE ";" "" CPACK_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
  set(CPACK_PACKAGE_FILE_NAME anyrdma-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/PackageOptions.cmake)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION net)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libhwloc15) # loaded with dlopen
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libibverbs-dev, perftest")
  include(CPack)
endif()
