flow main(opener: String)
  regex_match("a", "(")                              #! not a valid RE2 pattern
  regex_extract("a", pattern: "a{2}[")               #! not a valid RE2 pattern
  filter(["a"], where: "regex_match(it, '{it})')")   #! not a valid RE2 pattern
  regex_match("a", "{opener}a)")
  regex_extract("(", "(a){2}")
