"""The state folder. A sandboxed agent can write here, so no link inside it is ever followed."""

from __future__ import annotations

import errno
import os
import sys

from postman.errors import MachineFault

ON_MAC = sys.platform == "darwin"
FULL_SYNC = "PRAGMA fullfsync = ON"  # has SQLite sync as `sync_file` does; for each connection that writes
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CREATE_RETRIES = 5


class StateFolder:
    def __init__(self, path: str) -> None:
        self.path = path

    def create(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)
        # `--home` may name a folder that holds a person's own files, and those are not ours to hide.
        if self.path.endswith("/.postman") or not os.listdir(self.path):
            if not os.path.lexists(self.join(".gitignore")):
                self.write(".gitignore", b"*\n")
            if os.lstat(self.path).st_uid == os.getuid():
                os.chmod(self.path, 0o700)
        for name in ("bell", "locks", "mail", "post"):
            os.close(self.directory(name, create=True))

    def join(self, name: str) -> str:
        return f"{self.path}/{name}"

    def directory(self, name: str, create: bool = False) -> int:
        """A descriptor of that subfolder, for `dir_fd`."""
        parent = self._open(self.path, _DIRECTORY, None, name)
        for part in filter(None, name.split("/")):
            try:
                child = self._descend(parent, part, create, name)
            finally:
                os.close(parent)
            parent = child
        return parent

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        inside, _, base = name.rpartition("/")
        parent = self.directory(inside, create=bool(flags & os.O_CREAT))
        try:
            return self._open(base, flags | os.O_NOFOLLOW | os.O_NONBLOCK, parent, name)
        finally:
            os.close(parent)

    def read_each(self, inside: str, names: list[str], most: int) -> list[bytes]:
        """Return the start of each of these files of one subfolder; nothing for one that cannot be read."""
        try:
            parent = self.directory(inside)
        except (OSError, MachineFault):
            return [b""] * len(names)
        try:
            return [_start_of(name, parent, most) for name in names]
        finally:
            os.close(parent)

    def write(self, name: str, data: bytes, sync: bool = False) -> None:
        """Write a file, which appears whole or not at all."""
        inside, _, base = name.rpartition("/")
        parent = self.directory(inside, create=True)
        aside = f".{os.urandom(8).hex()}.tmp"
        try:
            file = os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            try:
                while data:
                    data = data[os.write(file, data) :]
                if sync:
                    sync_file(file)
            finally:
                os.close(file)
            os.rename(aside, base, src_dir_fd=parent, dst_dir_fd=parent)
            if sync:
                sync_file(parent)
        except OSError as error:
            self.remove(f"{inside}/{aside}")
            error.filename = self.join(name)
            raise
        finally:
            os.close(parent)

    def remove(self, name: str) -> None:
        inside, _, base = name.rpartition("/")
        try:
            parent = self.directory(inside)
            try:
                os.unlink(base, dir_fd=parent)
            finally:
                os.close(parent)
        except FileNotFoundError:
            pass

    def ring(self) -> None:
        """Tell the daemon and waiting commands to look at the store."""
        bell = self.open("bell/ring", os.O_WRONLY | os.O_CREAT)
        try:
            os.write(bell, b"!")
        finally:
            os.close(bell)

    def _descend(self, parent: int, part: str, create: bool, name: str) -> int:
        try:
            return self._open(part, _DIRECTORY, parent, name)
        except FileNotFoundError:
            if not create:
                raise
        try:
            os.mkdir(part, 0o700, dir_fd=parent)
        except FileExistsError:
            pass
        return self._open(part, _DIRECTORY, parent, name)

    def _open(self, part: str, flags: int, parent: int | None, name: str) -> int:
        if part == "..":
            raise MachineFault("unsafe_path", f"{self.join(name)} leads out of the state folder")
        try:
            return open_file(part, flags, dir_fd=parent)
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                raise link_refused(self.join(name)) from None
            error.filename = self.join(name)
            raise


def _start_of(name: str, parent: int, most: int) -> bytes:
    try:
        file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            return os.pread(file, most, 0)
        finally:
            os.close(file)
    except OSError:
        return b""


def open_file(path: str, flags: int, mode: int = 0o600, dir_fd: int | None = None) -> int:
    """`os.open`, for a file that others may be creating too: on macOS the losers can get ENOENT."""
    for _ in range(_CREATE_RETRIES if flags & os.O_CREAT else 0):
        try:
            return os.open(path, flags, mode, dir_fd=dir_fd)
        except FileNotFoundError:
            pass
    return os.open(path, flags, mode, dir_fd=dir_fd)


def sync_file(descriptor: int) -> None:
    """Make a file or folder outlast a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    import fcntl

    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError:
            pass  # not every file system has it
    os.fsync(descriptor)


def sync_folder(path: str) -> None:
    """Make the names in a folder outlast a power cut, where its permissions and file system allow."""
    try:
        descriptor = os.open(path or ".", os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP):
            raise


def as_listed(path: str) -> str:
    """Return an absolute path with each name as its folder lists it. Links are not resolved.

    A Mac's disk opens a name in any letter case and Unicode form, so two unequal paths can be one file.
    """
    if not ON_MAC:
        return path
    folder, name = os.path.split(path)
    if not name:
        return path
    folder = as_listed(folder)
    try:
        names = os.listdir(folder)
    except OSError:
        names = []
    if name not in names and os.path.lexists(path):
        name = next((each for each in names if _folded(each) == _folded(name)), name)
    return os.path.join(folder, name)


def real_path(path: str) -> str:
    """Return the one path by which a file is compared or hashed."""
    return as_listed(os.path.realpath(path))


def _folded(name: str) -> str:
    from unicodedata import normalize

    return normalize("NFD", name).casefold()


def link_refused(path: str) -> MachineFault:
    return MachineFault(
        "unsafe_path", f"{path} is, or lies behind, a link; postman follows none here. Remove it"
    )
