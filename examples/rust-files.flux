# Lists the Rust files under some folders, with their sizes.
#   flux flow run rust-files.flux --arg 'dirs=["src"]'
flow rust-files(dirs: List<String>)
  each dir in dirs -> flat files
    glob(path: dir, pattern: "*.rs")
  each f in files -> stats
    file_stat(f)
  return { files, stats }
