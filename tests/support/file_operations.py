"""Does random things to small trees of files, and prints all that it sees of them.

file_operations.py FOLDER   takes each tree in the folder. A tree's name is its seed.
"""

import errno
import os
import random
import shutil
import stat
import sys
from pathlib import Path

NAMES = ["a", "b", "c"]
OPERATIONS_PER_TREE = 40


def plant(tree):
    for folder in "a/a", "a/b", "b":
        (tree / folder).mkdir(parents=True)
    for file in "c", "a/c", "a/a/a", "a/a/b", "b/c":
        (tree / file).write_text(file)
    (tree / "b/a").symlink_to("../a/a")
    (tree / "b/b").symlink_to(tree / "c")


def snapshot(path):
    """All that a tree holds: names, contents and the targets of links."""
    if os.path.islink(path):
        return "link", os.readlink(path)
    if os.path.isdir(path):
        return {name: snapshot(os.path.join(path, name)) for name in sorted(os.listdir(path))}
    return Path(path).read_bytes()


def write(path, mode):
    with open(path, mode) as file:
        file.write(mode)


def through_a_descriptor(folder, name):
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.close(os.open(name, os.O_CREAT | os.O_WRONLY, dir_fd=descriptor))
        return sorted(os.listdir(descriptor))
    finally:
        os.close(descriptor)


def peek(folder):
    """Abandons a listing."""
    with os.scandir(folder) as found:
        return next(found, None) is None


def from_inside(folder, name, tree):
    os.chdir(folder)
    try:
        seen = os.getcwd(), sorted(os.listdir("..")) if os.getcwd() != tree else None
        write(name, "a")
        return seen, sorted(os.listdir())
    finally:
        os.chdir(tree)


def operate(chance, tree):
    def path():
        names = chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3]))
        return os.path.join(*([tree] if chance.random() < 0.3 else []), *names)

    one, other, name = path(), path(), chance.choice(NAMES)
    operations = {
        "write": lambda: write(one, chance.choice(["w", "a", "x", "r+"])),
        "read": lambda: Path(one).read_bytes(),
        "stat": lambda: stat.S_IFMT(os.stat(one).st_mode),
        "lstat": lambda: stat.S_IFMT(os.lstat(one).st_mode),
        "access": lambda: os.access(one, os.R_OK | os.W_OK),
        "walk": lambda: sorted((f, sorted(d), sorted(n)) for f, d, n in os.walk(one)),
        "peek": lambda: peek(one),
        "mkdir": lambda: os.mkdir(one),
        "makedirs": lambda: os.makedirs(one, exist_ok=True),
        "rmdir": lambda: os.rmdir(one),
        "unlink": lambda: os.unlink(one),
        "rmtree": lambda: shutil.rmtree(one),
        "rename": lambda: os.rename(one, other),
        "symlink": lambda: os.symlink(os.path.join(tree, other), one),
        "link": lambda: os.link(one, other),
        "readlink": lambda: os.readlink(one),
        "realpath": lambda: os.path.realpath(one),
        "truncate": lambda: os.truncate(one, 2),
        "touch": lambda: Path(one).touch(),
        "copy": lambda: shutil.copy2(one, other),
        "descriptor": lambda: through_a_descriptor(one, name),
        "chdir": lambda: from_inside(one, name, tree),
    }
    chosen = chance.choice(list(operations))
    try:
        result = operations[chosen]()
    except OSError as error:
        result = errno.errorcode.get(error.errno, "error")
    print(os.path.basename(tree), chosen, one, other, result)


if __name__ == "__main__":
    for tree in sorted(map(str, Path(sys.argv[1]).iterdir())):
        os.chdir(tree)
        chance = random.Random(os.path.basename(tree))
        for _ in range(OPERATIONS_PER_TREE):
            operate(chance, tree)
        print(snapshot(tree))
