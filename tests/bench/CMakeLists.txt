anyrdma_add_python_tests(bench test_bench.py TIMEOUT 600 LABELS nosan)
