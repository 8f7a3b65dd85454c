import json
import subprocess
import sys

CHILD = """
import os, stat
from hmr_common.children import run_child
run_child(lambda ask, tell: tell(order=ask(), piped=stat.S_ISFIFO(os.fstat(0).st_mode)))
"""


def test_orders_do_not_come_through_the_standard_input_that_libraries_see():
    with subprocess.Popen([sys.executable, "-c", CHILD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(b'{"go": 1}\n')
        child.stdin.flush()
        assert json.loads(child.stdout.readline()) == {"order": {"go": 1}, "piped": False}
