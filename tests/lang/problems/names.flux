flow main(a: Any, a: Any)            #! parameter 'a' is already declared
flow main                            #! flow 'main' is already declared on line 1
op read                              #! already an operation
  1
op len                               #! already a pure function
  1
agent main
