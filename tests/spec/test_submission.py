from nearproof.spec.submission import fill, load_entry


def load(folder, text):
    for name in ("index.py", "Dockerfile"):
        (folder / name).touch()
    (folder / "submission.yaml").write_text(f"name: mine\n{text}")
    return load_entry(folder)[0]


def test_a_grid_is_every_combination_with_the_last_key_changing_fastest(tmp_path):
    submission = load(tmp_path, "entry: index.py\nprobes: {ef: [9, 3], deep: true, mode: [a, b]}")
    points = [tuple(probe.values()) for probe in submission.probes]
    assert points == [(9, True, "a"), (9, True, "b"), (3, True, "a"), (3, True, "b")]


def test_a_parameter_is_whole_only_if_both_its_ends_are(tmp_path):
    text = "entry: index.py\nparameters: {ef: {min: 1, max: 9}, p: {min: 1, max: 9.0}, m: [a]}"
    declared = load(tmp_path, text).parameters
    assert (declared["ef"].is_whole, declared["p"].is_whole, declared["m"]) == (True, False, ["a"])


def test_placeholders_need_no_quotes_and_a_shells_variables_are_left_alone(tmp_path):
    program = load(tmp_path, "command: [run, {dataset}, 8, '--k={k}', '${k} ${HOME}']")
    words = [fill(word, {"dataset": "/{k}.h5", "k": "30"}) for word in program.command]
    assert words == ["run", "/{k}.h5", "8", "--k=30", "${k} ${HOME}"]
