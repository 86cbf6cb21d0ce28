# Counts the lines of Python under a folder.
#   flux flow run line-counts.flux --arg folder=src
flow line-counts(folder: String)
  files = glob(path: folder, pattern: "*.py")
  lines = 0
  each file in files
    lines = lines + file_stat(file).line_count
  return { files: len(files), lines }
