name: c-exact
dockerfile: Dockerfile
build_command: [/exact, build, "{dataset}", "{index}"]
search_command: [/exact, search, "{index}", "{queries}", "{results}", "{k}", "{size}"]
