format_version: 1
authors: [the nearproof authors]
entries:
  - git+file:///repositories/first@1111111111111111111111111111111111111111
  - source: git+file:///repositories/first@2222222222222222222222222222222222222222
    glue: glue
    tasks: [nearest]
