# One folder for each kind of test.
add_subdirectory(cli)
