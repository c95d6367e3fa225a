"""The backend that runs a model when the user names none."""

from zoo._contract.specs import BackendSpec
from zoo._defaults import DEFAULT_BACKEND
from zoo._errors import Unavailable, UsageError
from zoo._host.targets import Choice, check_requirements, choose
from zoo._model import Model


def backend_for(model: Model, named: str | None = None) -> Choice[BackendSpec]:
    """The named backend, else the one that the model was tuned for, else the default."""
    if named or model.backend is None:
        return choose(BackendSpec, named or DEFAULT_BACKEND)
    try:
        choice = choose(BackendSpec, model.backend)
        check_requirements(choice.spec)
    except UsageError:
        cause = Unavailable("no plugin provides it", "install its plugin")
        raise missing_backend(model, cause) from None
    except Unavailable as error:
        raise missing_backend(model, error) from None
    return choice


def missing_backend(model: Model, cause: Unavailable) -> Unavailable:
    """A store can be moved to a machine that lacks what a model was tuned for."""
    ways = [cause.hint, f"`zoo tune {model.parent or model.name}` tunes it for this machine"]
    return Unavailable(
        f"{model.name} was tuned for {model.backend}, which is unavailable here: {cause.message}",
        "; or ".join(filter(None, [*ways, "name another with --backend"])),
    )
