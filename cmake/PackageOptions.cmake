# CPack reads this once for each kind of package.

# Lets the install scripts see the real prefix, and not the staging folder.
if(CPACK_GENERATOR STREQUAL DEB)
  set(CPACK_SET_DESTDIR ON)
  set(CPACK_INSTALL_PREFIX /usr)
endif()
