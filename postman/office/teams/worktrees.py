"""A git worktree and branch of its own for a member. Nothing here ever deletes one.

git runs only in the project: a worktree's `.git` file is its agent's to rewrite.
"""

from __future__ import annotations

import fcntl
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from postman.errors import BadInput, MachineFault
from postman.store.address import MAIN, Address
from postman.store.folder import StateFolder, link_refused
from postman.text import one_line


class Worktree(NamedTuple):
    path: Path
    branch: str
    project: Path  # the project's own folder within it, which need not be the repository's top
    writable: list[str]  # what a commit writes to; not hooks or config, which git would run
    new: bool


def ensure(folder: StateFolder, project: Path, member: Address) -> Worktree:
    """The member's worktree, made from HEAD the first time and reused after that."""
    name = "+".join(
        [*[member.team] * (member.team != MAIN), member.node, *[str(member.member)] * bool(member.member)]
    )
    path, branch = Path(folder.path, "worktrees", name), f"postman/{name}"
    try:
        asked = _git(project, "rev-parse", "--git-common-dir", "--show-prefix", "--verify", "HEAD")
    except MachineFault as fault:
        raise BadInput(
            "no_repository",
            f"{member.node} has `worktree: true`, which needs a git repository with a commit ({fault})",
        ) from None
    common_dir, inside, _ = asked.split("\n")
    common = (project / common_dir).resolve()
    os.close(folder.directory("worktrees", create=True))
    if path.is_symlink():
        raise link_refused(str(path))
    with open(folder.open("locks/worktrees", os.O_RDWR | os.O_CREAT)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two `git worktree add` at once trip over each other
        if new := not (path / ".git").exists():
            _add(project, path, branch)
    shared = [common / part for part in ("objects", "refs/heads/postman", "logs/refs/heads/postman")]
    for each in shared:  # `git gc` removes them when empty, and a sandbox opens only what exists
        each.mkdir(parents=True, exist_ok=True)
    writable = [*shared, _private_dir(common, path), *common.glob("reftable"), path]
    return Worktree(path, branch, path / inside, [str(each) for each in writable], new)


def set_up(worktree: Worktree, command: str, done: Path, environ: Mapping[str, str]) -> None:
    """Run `worktree_setup` until it has succeeded once in this worktree; the file `done` says that it has."""
    if worktree.new:
        done.unlink(missing_ok=True)
    if not command or done.exists():
        return
    code = subprocess.call(
        command,
        shell=True,
        cwd=worktree.project,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=sys.__stderr__,
    )
    if code:
        raise MachineFault(
            "setup_failed",
            f"worktree_setup (`{one_line(command, 60)}`) exited {code} in {worktree.path}; "
            "mend it and run `postman up` again",
        )
    done.touch()


def _add(project: Path, path: Path, branch: str) -> None:
    if (
        f"worktree {path.resolve()}" in _git(project, "worktree", "list", "--porcelain").split("\n")
        and not path.exists()
    ):
        _git(project, "worktree", "remove", str(path))  # only git's note of a folder that someone deleted
    if _git(project, "branch", "--list", branch):
        _git(project, "worktree", "add", str(path), branch)
    else:
        _git(project, "worktree", "add", "-b", branch, str(path), "HEAD")


def _private_dir(common: Path, path: Path) -> Path:
    for note in common.glob("worktrees/*/gitdir"):
        if (note.parent / os.fsdecode(note.read_bytes()).strip()).resolve() == path.resolve() / ".git":
            return note.parent
    raise MachineFault(
        "stray_worktree", f"git does not know the worktree {path}; run `git worktree repair {path}`"
    )


def _git(project: Path, *words: str) -> str:
    try:
        done = subprocess.run(["git", *words], cwd=project, capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise MachineFault("no_git", "git is not installed") from None
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise MachineFault("git_failed", f"git {words[0]}: {one_line(cause)}")
    return os.fsdecode(done.stdout).rstrip("\n")
