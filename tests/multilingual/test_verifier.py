"""The rules on what zeroes a query and what zeroes the task, and the audits."""

import itertools
from dataclasses import replace

import h5py
import numpy as np
import pytest
from docker.models.containers import ContainerCollection

from nearproof.kinds.multilingual.guest.transform import Frozen, fingerprint
from nearproof.sandbox.clock import Spent
from nearproof.sandbox.engines.docker import DockerRunner
from nearproof.sandbox.session import Stage
from nearproof.spec.limits import Overrides

QUERIES = 40


def answered(job):
    with h5py.File(job.out / job.record.probes[0].file) as file:
        return file["knns"][:].all(axis=1)


def failed_checks(job):
    return {name for name, holds in job.record.audit["checks"].items() if not holds}


def assert_zeroed(job, status, words):
    assert (job.record.status, job.record.reward, job.record.exit_status) == (status, 0, 1)
    assert words in job.record.reason


@pytest.mark.docker
@pytest.mark.parametrize(
    ("body", "loss"),
    [("if marked: time.sleep(0.7)", "late"), ("if marked: out *= np.nan", "invalid")],
)
def test_a_slow_or_nan_answer_costs_that_query_only(run, transform, docker_runner, body, loss):
    job = run(transform(body), docker_runner, {"query_timeout": "0.5s"} if loss == "late" else {})
    assert job.record.details["lost_queries"] == {loss: 1}
    assert answered(job).tolist() == [False] + [True] * (QUERIES - 1)
    assert job.record.audit["integrity"] == "passed"


@pytest.mark.docker
def test_a_hang_costs_every_later_query(run, transform, docker_runner, leftover_containers):
    rules = {"query_timeout": "3s", "hang_timeout": "3s"}
    job = run(transform("if marked: time.sleep(1e6)"), docker_runner, rules)
    lost = job.record.details["lost_queries"]
    assert lost == {"unanswered": QUERIES - answered(job).sum()}
    assert 1 < lost["unanswered"] < QUERIES and not answered(job)[0]
    assert 0 < job.record.quality < 1 - lost["unanswered"] / QUERIES / 2
    assert "First unanswered query: The transform gave no answer for 3 s." in job.record.notes
    assert not leftover_containers()


@pytest.mark.docker
def test_depending_on_the_batch_fails_the_audit(run, transform, docker_runner):
    job = run(transform("out += 0.1 * vectors.mean(axis=0)"), docker_runner)
    assert_zeroed(job, "violation", "the rest of the batch")
    assert failed_checks(job) == {"batch", "history"}
    assert job.record.quality > 0.5


@pytest.mark.docker
def test_learning_fails_the_audit(run, transform, docker_runner):
    body = "out -= state['mean']; state['mean'] += 0.01 * vectors.mean(axis=0)"
    job = run(transform(body, "return {'mean': np.zeros(96)}"), docker_runner)
    assert_zeroed(job, "violation", "Outputs depend on")
    assert failed_checks(job) >= {"history", "state"}


@pytest.mark.docker
def test_a_folder_with_a_symlink_is_not_run(run, transform, docker_runner):
    folder = transform()
    (folder / "weights").mkdir()
    (folder / "weights/.link").symlink_to("../transform.py")
    job = run(folder, docker_runner)
    assert_zeroed(job, "violation", "weights/.link is a symlink")
    assert (job.record.audit["integrity"], job.record.stages) == ("failed", [])


@pytest.mark.docker
def test_too_much_memory_on_one_query_zeroes_the_task(run, transform, docker_runner):
    folder = transform("if marked: np.ones(1 << 27)")
    job = run(folder, docker_runner, overrides=Overrides(memory_bytes=256 << 20))
    assert_zeroed(job, "out_of_memory", "256 MiB")


@pytest.mark.docker
def test_the_container_holds_the_submission_and_no_data(run, transform, docker_runner):
    load = """
        assert not os.access(folder, os.W_OK) and os.access(".", os.W_OK)
        print([name for *_, names in os.walk("/mnt") for name in names if name != "socket"])
    """
    job = run(transform(load=load), docker_runner)
    assert (job.out / "logs/verify.log").read_text() == "['transform.py']\n"
    assert job.record.stages[0].limits["pids"].found == 512


@pytest.mark.docker
def test_a_gpu_is_asked_for_where_the_host_has_one(run, transform, docker_runner, monkeypatch):
    asked = []

    def create(*_, **options):
        asked.extend(options["device_requests"])
        raise KeyboardInterrupt

    host = replace(docker_runner.host(), gpus=True)
    monkeypatch.setattr(DockerRunner, "host", lambda _: host)
    monkeypatch.setattr(ContainerCollection, "create", create)
    run(transform(), docker_runner)
    assert [(device.count, device.capabilities) for device in asked] == [(1, [["gpu"]])]


@pytest.mark.parametrize(
    ("body", "loss"),
    [
        ("if marked: raise KeyError(1)", "error"),
        ("if marked: out = out * 0", "invalid"),
        ("if marked: out = out[0]", "invalid"),
        ("if marked: out = out.astype(float) * 1e60", "invalid"),
    ],
)
def test_an_error_or_a_bad_vector_costs_that_query_only(run, transform, body, loss):
    job = run(transform(body))
    assert job.record.details["lost_queries"] == {loss: 1}
    assert answered(job).sum() == QUERIES - 1


def test_an_exit_costs_every_later_query(run, transform):
    job = run(transform("if marked: os._exit(0)"))
    assert 1 < job.record.details["lost_queries"]["unanswered"] == QUERIES - answered(job).sum()


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        ({"load": "raise OSError('no weights')"}, "crashed", "no weights"),
        ({"body": "vectors *= 2"}, "crashed", "read-only"),
        ({"body": "out[-1] = np.inf"}, "invalid_output", "not finite"),
    ],
)
def test_a_failed_preparation_zeroes_the_task(run, transform, code, status, words):
    assert_zeroed(run(transform(**code)), status, words)


def test_a_slow_preparation_zeroes_the_task(run, transform):
    job = run(transform(load="time.sleep(60)"), overrides=Overrides(timeout_s=1))
    assert_zeroed(job, "timeout", "1 s")


@pytest.mark.parametrize(
    ("code", "check"),
    [
        ({"body": "state.append(len(out))", "load": "return []"}, "state"),
        ({"body": "import ctypes; ctypes.memset(vectors.ctypes.data, 0, 4)"}, "inputs"),
        ({"load": "open(folder + '/notes', 'w').close()"}, "folder"),
        ({"body": "out += state", "load": "return np.random.rand(96)"}, "history"),
        ({"body": "out += np.random.rand(96)"}, "repetition"),
        ({"body": "out[0] *= -1"}, "order"),
    ],
)
def test_each_check_of_the_audit_can_fail(run, transform, code, check):
    job = run(transform(**code))
    assert (job.record.status, job.record.reward) == ("violation", 0)
    assert next(name for name, holds in job.record.audit["checks"].items() if not holds) == check


def test_an_audit_that_breaks_gives_no_credit(run, transform):
    job = run(transform("assert len(vectors) != 7"))
    assert_zeroed(job, "violation", "The integrity audit broke")
    assert job.record.audit["integrity"] == "broken"


def test_an_open_npz_a_lazy_cache_tiny_outputs_and_small_noise_pass_the_audit(run, transform):
    load = "return np.load(folder + '/w.npz'), {}"
    body = """
        for code in languages: state[1].setdefault(code, state[0]["scale"])
        out = (out + 1e-4 * np.random.rand(96)) * state[1][languages[0]]
    """
    folder = transform(body, load)
    np.savez(folder / "w.npz", scale=1e-30)
    job = run(folder)
    assert job.record.audit["integrity"] == "passed" and job.record.quality > 0.5


class Tensor:
    """What the stage relies on of a torch tensor that is on a GPU and needs gradients."""

    def __init__(self, values, steps=()):
        self._values, self._steps = values, steps

    def detach(self):
        return Tensor(self._values, (*self._steps, "detach"))

    def cpu(self):
        return Tensor(self._values, (*self._steps, "cpu"))

    def numpy(self):
        assert set(self._steps) == {"detach", "cpu"}
        return self._values


def test_a_tensor_is_accepted_without_torch(tmp_path, monkeypatch):
    module = type("Module", (), {"load": print, "transform": lambda x, *_: Tensor(2 * x)})
    monkeypatch.setattr(
        "nearproof.kinds.multilingual.guest.transform.import_file", lambda _: module
    )
    frozen = Frozen()
    frozen.load(str(tmp_path))
    assert frozen.transform(np.float32([[1, 2]]), ["en"]).arrays["vectors"].tolist() == [[2, 4]]


def test_the_fingerprint_sees_into_tensors_slots_closures_and_cycles():
    weights = np.zeros(3)

    class Slotted:
        __slots__ = ("unset", "value")

    holder = Slotted()
    holder.value = [holder, {"w": Tensor(weights[::2])}]
    for state in (holder, lambda: weights):
        before = fingerprint(state)
        assert fingerprint(state) == before
        weights[2] += 1
        assert fingerprint(state) != before


def test_the_links_of_a_virtual_environment_beside_the_transform_are_no_violation(run, transform):
    folder = transform()
    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/python").symlink_to("python3")
    job = run(folder)
    assert job.record.audit["integrity"] == "passed"
    assert [path.name for path in (job.out / "submitted").iterdir()] == ["transform.py"]


@pytest.mark.parametrize(("slow_times", "status"), [(1, "ok"), (3, "interrupted")])
def test_a_query_that_the_machine_made_late_is_asked_again(
    run, transform, monkeypatch, slow_times, status
):
    lost = itertools.count(step=10)
    monkeypatch.setattr(Stage, "spent", lambda _: Spent(lost_s=next(lost)))
    counting = "os.environ['N'] = os.environ.get('N', '') + 'x'"
    body = f"if marked: {counting}; time.sleep(0.4 * (len(os.environ['N']) <= {slow_times}))"
    job = run(transform(body), rules={"query_timeout": "0.3s"})
    assert (job.record.machine_fault, job.record.reward is None) == (status != "ok",) * 2
    assert status != "ok" or job.record.details["lost_queries"] == {}
