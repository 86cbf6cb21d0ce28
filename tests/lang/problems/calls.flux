flow main(n: Number, path: String)
  raed(path)                         #! unknown operation 'raed'; did you mean 'read'?
  n-len(path)                        #! put spaces around the '-'
  main(n, path)                      #! declare it as an 'op'
  read(pth: "a")                     #! unknown argument 'pth' for 'read'; did you mean 'path'?
  read(path, path: "a")              #! given twice
  write(path)                        #! missing argument 'content' for 'write'
  now(1)                             #! too many arguments for 'now'
  len(path, n)                       #! too many arguments for 'len'
  write("a", "b")                    #! needs a name #! needs a name
  read(path, extra: [nothing])       #! unknown argument 'extra' #! unbound symbol 'nothing'
  do read path
  greet(who: path)
  pipe -> size
    read(path)
    write(path)
    len()
    now()                            #! no required parameter left
  read(path: size, limit: null)
op greet(who: String, times?: Number) -> String
  return who
