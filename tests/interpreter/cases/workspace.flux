flow read-counts-lines
  read(path: "a.txt", offset: 1, limit: 5)  #=> "two\n"

flow read-many
  read_many(["a.txt", "docs/b.md"])  #=> "==> a.txt <==\none\ntwo\n\n==> docs/b.md <==\n# B\n"

flow read-a-folder
  read("docs")  #=> "b.md\n"

flow read-a-binary-file
  write(path: "x.bin", content: "a\u0000b")
  read("x.bin")  #! is a binary file

flow glob-at-any-depth
  [glob("*.md"), glob(pattern: "*", path: "docs"), glob("*.rs")]  #=> [["docs/b.md"], ["docs/b.md"], []]

flow grep
  grep(pattern: "^t", glob: "*.txt")  #=> [{"path": "a.txt", "line": 2, "text": "two"}]

flow grep-literal-and-bounded
  [grep(pattern: ".", literal: true), len(grep(pattern: ".", max_results: 2))]  #=> [[], 2]

flow file-stat
  s = file_stat("a.txt")
  [s.path, s.size_bytes, s.line_count, s.mtime_unix > 0]  #=> ["a.txt", 8, 2, true]

flow write-append-edit-patch
  write(path: "new/c.txt", content: "a\r\nb\r\n")
  append(path: "new/c.txt", content: "a\r\n")
  edit(path: "new/c.txt", old_string: "a\n", new_string: "x\n", replace_all: true)
  patch(path: "new/c.txt", edits: [{ old_string: "b", new_string: "y" }])
  read("new/c.txt")  #=> "x\r\ny\r\nx\r\n"

flow an-edit-needs-one-match
  edit(path: "a.txt", old_string: "o", new_string: "0")  #! 2

flow move-and-delete
  move(from: "a.txt", to: "docs/a.txt")
  delete("docs/b.md")
  [glob("*"), path_exists("a.txt")]  #=> [["docs/a.txt"], false]

flow the-machine
  [now().unix > 0, len(now().utc), path_exists(cwd()), sys_info().cpus > 0]  #=> [true, 20, true, true]

flow outside-the-workspace
  read("../home/config.toml")  #! outside the workspace

flow wrong-argument-at-run-time
  read(path: "a.txt", offset: 0 - 1)  #! read: offset: -1
