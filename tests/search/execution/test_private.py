"""Names the parts of Ray that taskpick uses although they are not public."""

import pkgutil
import re

import pytest
from ray.tune.experiment import Trial

from taskpick.search.execution import private


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.node.Node.start_api_server",
        "ray._private.node.Node.start_monitor",
        "ray._private.node.Node.start_log_monitor",
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
        "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV",
    ],
)
def test_what_is_switched_off_is_still_there(name):
    assert name in (*private.SWITCHED_OFF, *private.SET_FALSE)
    assert pkgutil.resolve_name(name) is not None


def test_the_token_can_be_read_again():
    assert callable(private.AuthenticationTokenLoader.instance().reset_cache)


def test_a_trial_tells_its_actor():
    trial = Trial("anything", stub=True)
    assert private.actor_of(trial) is None
    trial.temporary_state.ray_actor = "an actor"
    assert private.actor_of(trial) == "an actor"


def test_no_other_module_uses_a_private_name(project):
    sources = [path for top in ("search", "trainers") for path in (project / top).rglob("*.py")]
    users = [path.name for path in sources if re.search(r"\bray\._[a-z]", path.read_text())]
    assert users == ["private.py"]
