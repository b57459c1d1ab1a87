import re

import pytest

from nearproof.errors import InputError
from nearproof.runs.kind import load_task
from nearproof.spec.submission import load_submission
from nearproof.spec.task import find_task
from nearproof.spec.units import parse_duration, parse_size

CLEAN = "name: café\nentry: index.py:Mine\nsettings: {lists: 64, ridge: 1e-3}\n"


def load(tmp_path, text):
    (tmp_path / "index.py").touch()
    (tmp_path / "submission.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_submission(tmp_path)[0]


@pytest.mark.parametrize("text", ["32g", "32G", "32 GB", "32 GiB", "32Gi", " 32768m", 2**35])
def test_every_spelling_of_a_size_is_binary(text):
    assert parse_size(text) == 34_359_738_368


@pytest.mark.parametrize("text", [32, "32", "lots", "-2g", "1,5g", "", "0g", True])
def test_a_size_that_could_mean_something_else_is_refused(text):
    with pytest.raises(InputError, match="like 512m"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90s", 90), ("12 H", 43_200), ("1h30m", 5400), ("2 min", 120), ("500ms", 0.5)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["0", "-5s", "soon", "1h30", "1,5h", ""])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(InputError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n# mine\n{CLEAN}probes:\n".encode(),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, saved):
    submission = load(tmp_path, saved)
    assert (submission.name, submission.file, submission.class_name) == ("café", "index.py", "Mine")
    assert submission.settings == {"lists": 64, "ridge": 0.001}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
FAULTS = {
    "unknown key 'probs': did you mean 'probes'?": CLEAN + "probs: []",
    "unknown key 'entyr': did you mean 'entry'?": "name: a\nentyr: index.py",
    "line 4: 'name' is given twice": CLEAN + "name: b",
    "line 4: 'visit:64' needs a space after its colon": CLEAN + "probes: [{visit:64}]",
    "'030' would be read as octal, 24": CLEAN + "probes: [{visit: 030}]",
    "a colon in unquoted text": "name: mine: the second",
    "the file has tabs": CLEAN + "probes:\n\t- {}",
    "36 probes": CLEAN + "probes: {a: [1, 2, 3, 4, 5, 6], b: [1, 2, 3, 4, 5, 6]}",
    "no value for 'a'": CLEAN + "probes: {a: []}",
    "min is 9, which is above max": CLEAN + "parameters: {ef: {min: 9, max: 2}}",
    "either entry or command": CLEAN + "command: [x]",
    "either command, or both": "name: c\nbuild_command: [x]",
    "a list of arguments": "name: c\ncommand: ./search --fast",
    "none of the placeholders": "name: c\ncommand: [x, '--in={data}']",
    "only the search has": "name: c\nbuild_command: [x, '{queries}']\nsearch_command: [x]",
    "an absolute path": "name: c\ncommand: [x]\nmounts: {results: out}",
    "the sandbox itself needs": "name: c\ncommand: [x]\nmounts: {results: /.nearproof/lib}",
    "two things at": "name: c\ncommand: [x]\nmounts: {results: /out, index: /out/}",
    "31 probes, and at most 30": CLEAN + "probes:\n" + "- {}\n" * 31,
    "once its aliases expand": BOMB,
    "aliases expand": "a: &a [*a]",
    "nested more than 20 deep": "a: " + "[" * 100_000,
    "larger than 256 KiB": "#" * 300_000,
    "save it as UTF-8": CLEAN.encode("cp1252"),
    "outside the submission's folder": "name: a\nentry: ../index.py",
    "'other.py', which does not exist": "name: a\nentry: other.py:Mine",
    "does not fit its !!tag": "name: !!bool x",
    "a value does not fit": "name: !!timestamp x",
    "not fit its": "name: !!map [a]",
    "too large": 'name: "\\UFFFFFFFF"',
    "expected lines of `key: value`": "",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_manifest_gets_a_message_that_names_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, FAULTS[message])


@pytest.mark.parametrize(
    ("name", "cpus", "gib", "hours", "gate", "sees_dataset"),
    [
        ("laion-task1", None, None, 12, 0.8, True),
        ("laion-task2", 8, 32, 24, 0.8, True),
        ("laion-task3", None, 64, 12, 0.4, False),
    ],
)
def test_laion_tasks_carry_the_published_rules(name, cpus, gib, hours, gate, sees_dataset):
    task = load_task(name)
    assert (task.metric, task.k, task.official_rows) == ("ip", 30, 102_144_212)
    assert (task.limits.cpus, task.limits.memory_bytes) == (cpus, gib and gib * 2**30)
    assert task.limits.build_timeout_s == hours * 3600
    assert (task.scoring.recall_gate, task.dataset_in_search) == (gate, sees_dataset)


def edited_task(tmp_path, old, new):
    path = tmp_path / "mine.yaml"
    path.write_text(find_task("laion-task2").read_text().replace(old, new))
    return load_task(str(path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory:", "memroy:", "'limits.memroy': did you mean 'memory'"),
        ("24h", "1:30", "'1:30' would be read as 90: write a time like 1h30m"),
        ("24h", "", "'limits.build_timeout' has no value"),
        ("name: laion-task2", "name: My Task", "'My Task' should be lower-case letters"),
        ("rule: fastest_at_gate", "", "scoring: the key 'rule' is missing"),
    ],
)
def test_a_mistake_in_a_users_task_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        edited_task(tmp_path, old, new)


@pytest.mark.parametrize(("typed", "seconds"), [("1:30:00", 5400), ("07", 7), ("1_800", 1800)])
def test_a_number_that_has_one_reading_is_taken(tmp_path, typed, seconds):
    assert edited_task(tmp_path, "24h", typed).limits.build_timeout_s == seconds


def test_an_unknown_task_lists_the_known_ones():
    with pytest.raises(InputError, match=r"laion-task1.*sift1m"):
        load_task("sift")
