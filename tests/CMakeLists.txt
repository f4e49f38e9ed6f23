# One folder for each kind of test.
add_subdirectory(cli)
add_subdirectory(verbs)
