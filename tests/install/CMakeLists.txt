anyrdma_add_python_tests(install test_install.py TIMEOUT 600 LABELS uninstrumented)
