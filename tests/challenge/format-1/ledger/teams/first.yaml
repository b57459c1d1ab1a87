format_version: 1
authors:
- the nearproof authors
receipts:
- task: nearest
  number: 1
  entry:
    source: git+file:///repositories/first@1111111111111111111111111111111111111111
  commit: '1111111111111111111111111111111111111111'
  received: '2026-12-31T10:26:17.858647Z'
- task: nearest
  number: 2
  entry:
    source: git+file:///repositories/first@2222222222222222222222222222222222222222
    glue: 5e4abcd8127e3ab1d0724bc97241b4ec
  commit: '2222222222222222222222222222222222222222'
  received: '2026-12-31T10:26:17.858647Z'
