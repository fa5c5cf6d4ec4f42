"""Runs Numba's tests of the CUDA driver, sums them up, and lists those that did not pass."""
import contextlib
import sys
import unittest

# Some of the tests start a process, which imports this file.
if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        result = unittest.TextTestRunner(verbosity=2).run(unittest.TestLoader().discover("numba.cuda.tests.cudadrv"))
    failed = sorted({test.id().split()[0] for test, _ in [*result.errors, *result.failures]})
    passed = result.testsRun - len(failed) - len(result.skipped)
    print(f"{passed} tests pass, {len(failed)} fail, {len(result.skipped)} are skipped", *failed, sep="\n")
    sys.exit(passed < 100)
