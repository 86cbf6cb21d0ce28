flow main
  x = 1 +                            #! expected an expression
  now() -> moment                    #! binds a block's result
  write(path: x, content: moment)
  nothing                            #! unbound symbol 'nothing'
flow stray
  else                               #! must follow the block of a 'when'
    return 1
  now()
trigger t
  on "startup                        #! unterminated string
  agent helper
agent helper
op broken
  risk "low                          #! unterminated string
  now()
flow headers
  while true                         #! there is no 'while' statement
    now()
  retry 2 backoff linear delay 5000 -> $r junk  #! expected an option
    now()
  each x in [r] -> flat all junk     #! expected an option
    x
  all
