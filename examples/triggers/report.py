"""Run a command, and ask the worker to mend it if it fails: python report.py make test"""

import subprocess
import sys

from postman import Office

command = sys.argv[1:] or sys.exit(__doc__)
done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
if done.returncode:
    body = f"Mend `{' '.join(command)}`, which exited {done.returncode}\n\n{done.stdout[-4000:]}"
    with Office.open() as office:
        receipt = office.inject("worker", body, source="checks", reply_required=True, due=3600)
    print("asked the worker:", *receipt.ids)
sys.exit(done.returncode)
