# One folder for each kind of test.
add_subdirectory(cli)
add_subdirectory(kit)
add_subdirectory(cm)
add_subdirectory(fuzz)
add_subdirectory(verbs)
add_subdirectory(wire)
