"""docker-compose.yml, as it is committed."""

from pathlib import Path

import pytest
import yaml

from nearproof.tools.compose.file import compose_file
from nearproof.tools.compose.plan import all_tasks

TEXT = (Path(__file__).parents[2] / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]


def mounts(service):
    """Each target, and whether it is writable."""
    found = {}
    for volume in SERVICES[service]["volumes"]:
        if isinstance(volume, str):
            found[volume.split(":")[1]] = not volume.endswith(":ro")
        else:
            found[volume["target"]] = not volume["read_only"]
    return found


def test_the_file_is_not_stale():
    assert compose_file(all_tasks()) == TEXT, "run `make compose-file`"


def test_the_first_service_mounts_only_what_a_checkout_has():
    """An engine that makes a missing folder also changes its owner, which a shared one refuses."""
    sources = [volume.split(":")[0] for volume in SERVICES["setup"]["volumes"]]
    assert [source for source in sources if "/" in source] == ["./runs", "./docker-compose.yml"]
    assert (Path(__file__).parents[2] / "runs/.gitkeep").exists()


def test_no_service_has_the_engines_socket_or_a_network():
    assert "docker.sock" not in TEXT
    assert {service["network_mode"] for service in SERVICES.values()} == {"none"}


@pytest.mark.parametrize(
    ("service", "read_only", "writable"),
    [
        ("laion-task2-build", "submission dataset", "index"),
        ("laion-task2-search", "submission dataset index", ""),
        ("laion-task3-search", "submission index", ""),
        ("bigann-filter-build", "submission dataset tags", "index"),
        ("bigann-ood-search", "submission dataset index", ""),
        ("multilingual-verify", "submission", ""),
    ],
)
def test_a_stage_has_only_its_own_mounts(service, read_only, writable):
    expected = {f"/mnt/{name}": False for name in ["control", *read_only.split()]}
    expected |= {f"/mnt/{name}": True for name in ["scratch", *writable.split()]}
    assert mounts(service) == expected


def test_every_service_waits_for_the_earlier_tasks_by_few_paths():
    """Compose walks each path, in every command."""

    def reached(service):
        waited_for = SERVICES[service].get("depends_on", ())
        return [service, *(name for each in waited_for for name in reached(each))]

    own = {name for name in SERVICES if name.startswith("bigann-ood")}
    assert own <= set(reached("bigann-ood"))
    assert all({"sift1m", "bigann-filter"} <= set(reached(name)) for name in own)
    assert max(len(reached(name)) for name in SERVICES) < 20_000


def test_a_bare_up_runs_the_five_core_tasks():
    waited_for = SERVICES["summary"]["depends_on"].keys() - {"setup"}
    assert waited_for == {"laion-task1", "laion-task2", "laion-task3", "multilingual", "sift1m"}
    always = {name for name, service in SERVICES.items() if not service.get("profiles")}
    assert all(name.startswith((*waited_for, "setup", "summary")) for name in always)


@pytest.mark.parametrize(
    ("profile", "task"), [("editions", "sisap26-task2"), ("bigann", "bigann-ood")]
)
def test_the_other_tasks_are_in_profiles_that_nothing_else_waits_for(profile, task):
    optional = {name for name, service in SERVICES.items() if service.get("profiles") == [profile]}
    assert optional == {name for name in SERVICES if name.startswith((task[:6], profile))}
    assert task in SERVICES[f"{profile}-summary"]["depends_on"]
    for name in SERVICES.keys() - optional:
        assert not optional & set(SERVICES[name].get("depends_on", ())), name
