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
