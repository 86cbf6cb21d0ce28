MESSY = "flow main\n    $x = 1\n"
TIDY = "flow main\n  x = 1\n"


def test_fmt_rewrites_and_names_only_the_files_that_change(project):
    messy, tidy = project.write("flows/a.flux", MESSY), project.write("flows/b.flux", TIDY)
    project.write("flows/c.flux", "\ufeff" + TIDY)
    messy.chmod(0o751)
    inode = tidy.stat().st_ino
    done = project.flux("flow", "fmt", "flows")
    assert (done.returncode, done.stdout) == (0, "")
    assert done.stderr == "formatted flows/a.flux\nformatted flows/c.flux\n"
    assert project.files() == {f"flows/{name}.flux": TIDY.encode() for name in "abc"}
    assert (messy.stat().st_mode & 0o777, tidy.stat().st_ino) == (0o751, inode)


def test_fmt_writes_through_a_link(project):
    link = project.root / "link.flux"
    link.symlink_to(project.write("real/a.flux", MESSY))
    assert project.flux("flow", "fmt", "link.flux").returncode == 0
    assert link.is_symlink()
    assert project.read("real/a.flux") == TIDY


def test_check_lists_what_would_change_and_changes_nothing(project):
    project.write("a.flux", MESSY)
    project.write("b.flux", TIDY)
    done = project.flux("flow", "fmt", "--check", ".")
    assert (done.returncode, done.stderr) == (1, "would format a.flux\n")
    assert project.read("a.flux") == MESSY
    assert project.flux("flow", "fmt", "--check", "b.flux").returncode == 0


def test_bad_files_are_left_alone_and_stop_no_other(project):
    project.write("a.flux", "flow main\n    x = (\n")
    project.write("b.flux", b"\xff")
    project.write("c.flux", MESSY)
    before = project.files()
    done = project.flux("flow", "fmt", "a.flux", "b.flux", "missing.flux", "c.flux")
    assert done.returncode == 2
    for cause in ("a.flux:2:", "b.flux is not UTF-8", "cannot read missing.flux"):
        assert cause in done.stderr
    assert project.files() == before | {"c.flux": TIDY.encode()}
