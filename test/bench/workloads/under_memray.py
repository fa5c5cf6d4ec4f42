"""Usage: under_memray.py SITE_PACKAGES CAPTURE JOB. Runs a job under memray, with native stacks."""
import runpy
import sys
sys.path.append(sys.argv[1])
import memray
with memray.Tracker(destination=memray.FileDestination(sys.argv[2], overwrite=True), native_traces=True, follow_fork=True):
    runpy.run_path(sys.argv[3], run_name="__main__")
