import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "triggers"


@pytest.fixture(autouse=True)
def example(project):
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    assert project.json("check")["problems"] == []


def test_the_cron_job_asks_the_worker(project):
    project("cron", "run", "dependencies")
    letter = project.office("worker").pop()
    assert (letter.sender, letter.reply_required) == ("cron/dependencies", True)


def test_the_git_hook_sends_each_commit_to_the_reviewer_once(project):
    commit = "git -c user.name=A -c user.email=a@example.com commit -qm 'Add $things'"
    steps = f"git init -q; cp post-commit .git/hooks/; git add report.py; {commit}; ./post-commit"
    subprocess.run(["sh", "-ec", steps], check=True, capture_output=True)
    letter = project.office("reviewer").pop()
    assert (letter.sender, letter.remaining) == ("inject/git", 0)
    assert letter.subject.endswith(": Add $things") and "report.py" in letter.body


def test_the_drop_file_asks_the_worker(project):
    project.start_daemon()
    shutil.copy("request.md", project.home / "post")
    letter = until(project.office("worker").pop)
    assert (letter.sender, letter.reply_required) == ("human", True)


def test_the_python_script_reports_only_a_failure(project):
    for code in (0, 3):
        command = [sys.executable, "report.py", "sh", "-c", f"echo broken; exit {code}"]
        assert subprocess.run(command, capture_output=True).returncode == code
    letter = project.office("worker").pop()
    assert (letter.sender, letter.remaining) == ("inject/checks", 0) and letter.body.endswith("broken\n")
