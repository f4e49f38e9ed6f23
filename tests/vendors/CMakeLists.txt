anyrdma_add_python_tests(vendors test_vendors.py LABELS apps nosan)
