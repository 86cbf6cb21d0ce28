flow main(n: Number, word?: String, claim: Object) -> Number
  read(n)                            #! 'path' of 'read' must be String, not Number
  read(n > 1)                        #! not Bool
  read(path: word, limit: n / 2)
  read(path: claim, limit: 1.5)      #! must be whole Number, but it is the Number 1.5
  read(n + claim)
  size: Number = read("a" + n)       #! 'size' must be Number, not String
  names: List<String> = ["a", 1]     #! an item of 'names' must be String
  parse(n, as: "int")                #! one of i64
  x = 1
  read(x)                            #! not Number
  when n
    x = "a"
  read(x)
  y = 1
  repeat 2
    when n
      read(y)
    y = "a"
  try
    z = "a"
    now()
    z = 1
  catch problem
    read(z)
    count: Number = problem          #! not String
  return "done"                      #! the result of 'main' must be Number
flow operands(n: Number, s: String, xs: List<Any>, any: Any, maybe?: Number)
  [n + s, s + xs, any + xs, s < "b", any < n, maybe * 2, xs == n, -any]
  (s - 1) + xs                       #! '-' takes two Numbers, not String and Number
  xs + xs                            #! or a String on either side
  n < s                              #! two Numbers or two Strings
  any * true                         #! not Any and Bool
  x = -s                             #! the operand of '-' must be Number
  { a: 1, n, a: 2 }                  #! field 'a' is given twice
  each item in s                     #! must be List, not String
    item
  each item in any, parallel: s      #! 'parallel' must be Number
    item
  repeat xs                          #! must be Number, not List
    memo size = len(xs)
