# Finds links in Markdown files whose target file is missing, reading eight pages at a time.
#   flux flow run broken-links.flux --arg folder=docs
op missing-targets(page: String) -> List<String>
  description "The relative links of a page that lead nowhere."
  folder = regex_extract(page, pattern: "^(.*/)?")
  links = regex_extract(read(page), pattern: "\\]\\(([^)#:/][^)#:]*)[)#]", group: 1, all: true)
  each link in dedupe(links) -> flat missing
    when path_exists(folder + link)
      []
    else
      [link]
  return missing

flow broken-links(folder: String)
  each page in glob(path: folder, pattern: "*.md"), parallel: 8 -> pages
    { page, missing: missing-targets(page) }
  return filter(pages, by: "missing")
